//! The least HTTP that will do, since the load generator shares its cores with what it measures.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) const TOKEN: &str = "a-token-for-one-benchmark-on-loopback";

pub(crate) struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Connection {
    pub(crate) async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::with_capacity(4096) })
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<&[u8]> {
        self.request("GET", path, b"").await
    }

    /// Sends a command or a batch, none of which may be refused.
    pub(crate) async fn command(&mut self, body: &Value) -> Result<Value> {
        let reply: Value =
            serde_json::from_slice(self.request("POST", "/v1/commands", body.to_string().as_bytes()).await?)?;
        let refused = reply.as_array().into_iter().flatten().find(|answer| answer["outcome"] == "refused");
        ensure!(refused.is_none(), "a command was refused: {refused:?}");
        Ok(reply)
    }

    /// The body of a reply that reports success.
    pub(crate) async fn request(&mut self, method: &str, path: &str, body: &[u8]) -> Result<&[u8]> {
        self.request_with(method, path, TOKEN, "", body).await
    }

    /// Follows a stream until it has given an event.
    pub(crate) async fn first_event(mut self, path: &str) -> Result<()> {
        self.send("GET", path, TOKEN, "accept: text/event-stream\r\n", b"").await?;
        while memchr::memmem::find(&self.buffer, b"\ndata:").is_none() {
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "{path} gave no event");
        }
        Ok(())
    }

    async fn send(
        &mut self,
        method: &str,
        path: &str,
        token: &str,
        headers: &str,
        body: &[u8],
    ) -> Result<()> {
        let Self { stream, buffer } = self;
        buffer.clear();
        write!(
            buffer,
            "{method} {path} HTTP/1.1\r\nhost: bench\r\n{headers}authorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        )?;
        buffer.extend_from_slice(body);
        stream.write_all(buffer).await?;
        buffer.clear();
        Ok(())
    }

    /// Each of the `headers` ends its own line.
    pub(crate) async fn request_with(
        &mut self,
        method: &str,
        path: &str,
        token: &str,
        headers: &str,
        body: &[u8],
    ) -> Result<&[u8]> {
        self.send(method, path, token, headers, body).await?;
        let Self { stream, buffer } = self;
        let (status, start, length) = loop {
            ensure!(stream.read_buf(buffer).await? > 0, "the server closed the connection");
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut reply = httparse::Response::new(&mut headers);
            if let httparse::Status::Complete(start) = reply.parse(buffer)? {
                let length =
                    reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
                let length: usize =
                    str::from_utf8(length.context("the reply has no length")?.value)?.parse()?;
                break (reply.code.unwrap_or(0), start, length);
            }
        };
        buffer.reserve((start + length).saturating_sub(buffer.len()));
        while buffer.len() < start + length {
            ensure!(stream.read_buf(buffer).await? > 0, "the server closed the connection");
        }
        ensure!(status < 300, "{method} {path} gave {status}: {}", String::from_utf8_lossy(&buffer[start..]));
        Ok(&buffer[start..])
    }
}
