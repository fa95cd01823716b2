//! The churn workload on Redis and PostgreSQL, each syncing before it replies.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::churn::SERVERS;
use crate::load::{self, Client, Run};
use crate::servers::{Server, free_address};

pub(crate) async fn postgres(clients: usize, duration: Duration) -> Result<Run> {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/postgres"));
    script.args([clients.to_string(), duration.as_secs().to_string(), free_address()?.port().to_string()]);
    let output = script.output().await?;
    ensure!(output.status.success(), "PostgreSQL failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(Run { per_second: str::from_utf8(&output.stdout)?.trim().parse()?, ..Run::default() })
}

/// Redis is driven by the same loop as gpuledger, so that neither gains from its load generator.
pub(crate) async fn redis(clients: usize, pipeline: usize, duration: Duration) -> Result<Run> {
    let server = Server::start(|address| {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        command.args([
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--auto-aof-rewrite-percentage",
            "0",
        ]);
        Ok(command)
    });
    let server = server.await?;
    let mut connections = Vec::new();
    for _ in 0..clients {
        let stream = TcpStream::connect(server.address).await?;
        stream.set_nodelay(true)?;
        let mut redis = Redis { stream, buffer: Vec::new(), script: String::new(), pipeline };
        redis.push(&["SCRIPT", "LOAD", include_str!("../peers/redis.lua")])?;
        redis.script = redis.send(1).await?.lines().nth(1).unwrap_or_default().to_owned();
        connections.push(redis);
    }
    Ok(load::run(connections, duration).await?.0)
}

struct Redis {
    stream: TcpStream,
    buffer: Vec<u8>,
    script: String,
    pipeline: usize,
}

impl Redis {
    fn push(&mut self, arguments: &[&str]) -> Result<()> {
        write!(self.buffer, "*{}\r\n", arguments.len())?;
        Ok(arguments
            .iter()
            .try_for_each(|argument| write!(self.buffer, "${}\r\n{argument}\r\n", argument.len()))?)
    }

    /// Sends what was pushed, and reads so many replies, each a string on two lines.
    async fn send(&mut self, replies: usize) -> Result<&str> {
        self.stream.write_all(&self.buffer).await?;
        self.buffer.clear();
        while memchr::memchr_iter(b'\n', &self.buffer).count() < 2 * replies {
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "Redis closed the connection");
            ensure!(self.buffer[0] == b'$', "Redis said {}", String::from_utf8_lossy(&self.buffer));
        }
        Ok(str::from_utf8(&self.buffer)?)
    }
}

impl Client for Redis {
    async fn exchange(&mut self) -> Result<usize> {
        let (script, pipeline) = (self.script.clone(), self.pipeline);
        self.buffer.clear();
        for _ in 0..pipeline {
            let (server, id) =
                (fastrand::usize(..SERVERS).to_string(), format!("{:032x}", fastrand::u128(..)));
            self.push(&["EVALSHA", &script, "0", &server, &id])?;
        }
        // The id of each new event has a dash, and no other reply does.
        let applied = memchr::memchr_iter(b'-', self.send(pipeline).await?.as_bytes()).count();
        ensure!(applied == pipeline, "Redis applied {applied} of {pipeline} commands");
        Ok(pipeline)
    }
}
