//! HTTP, NATS and access.

mod access;
mod disk;
mod http;
mod limits;
mod metrics;
mod nats;
mod pressure;
mod sse;
mod tls;

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;

use crate::harness::*;

const EAST: &str = "/v1/fabrics/east";
const MIB: usize = 1 << 20;

/// A ledger with the fabric `east`: four servers on compute and InfiniBand, and the tenants acme and bolt.
fn east(arguments: &str) -> Ledger {
    let ledger = Ledger::start_with(arguments);
    ledger.fleet(&["compute", "infiniband"], 4, &["acme", "bolt"]);
    ledger
}

fn assign(tenant: &str, server: &str) -> Value {
    json!({"type": "assign", "fabric": "east", "tenant": tenant, "servers": [server]})
}

fn release(tenant: &str) -> Value {
    json!({"type": "release", "fabric": "east", "tenant": tenant, "all": true})
}

/// `count` commands that each make one event.
fn churn(count: usize) -> Value {
    [assign("acme", "hgx-04"), release("acme")].into_iter().cycle().take(count).collect()
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

fn last_seq(api: &Api) -> u64 {
    api.get("/v1/fabrics").ok()["seq"].as_u64().unwrap()
}

/// A caller with a new token.
fn token(admin: &Api, token: Value) -> Api {
    admin.with_token(admin.post("/v1/tokens", &token).ok()["secret"].as_str().unwrap())
}

#[track_caller]
fn assert_grows_less_than(mebibytes: usize, ledger: &mut Ledger, during: impl FnOnce(&Ledger)) {
    let before = ledger.process().peak_memory();
    during(ledger);
    let grown = ledger.process().peak_memory().saturating_sub(before);
    println!("{}: memory grew by {grown} MiB", std::panic::Location::caller());
    assert!(grown < mebibytes, "memory must grow by less than {mebibytes} MiB");
}

/// An open stream of server-sent events. Each item is an id and its event.
struct Followed(Lines<BufReader<reqwest::blocking::Response>>);

impl Followed {
    fn request(api: &Api, query: &str) -> RequestBuilder {
        api.request(Method::GET, &format!("/v1/events?{query}")).header("accept", "text/event-stream")
    }

    fn open(request: RequestBuilder) -> Self {
        let response = request.send().unwrap().error_for_status().unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(BufReader::new(response).lines())
    }
}

impl Iterator for Followed {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let deadline = std::time::Instant::now() + PATIENCE;
        let mut field = |name| {
            self.0.find_map(|line| {
                assert!(std::time::Instant::now() < deadline, "the stream neither ends nor has an event");
                line.unwrap().strip_prefix(name).map(str::to_owned)
            })
        };
        Some((field("id: ")?, serde_json::from_str(&field("data: ")?).unwrap()))
    }
}

/// A connection for what a well-behaved client cannot send.
struct Raw(TcpStream);

impl Raw {
    fn open(ledger: &Ledger) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", ledger.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    /// Sends the head of a request.
    fn start(ledger: &Ledger, target: &str, header: &str) -> Self {
        let mut raw = Self::open(ledger);
        let token = &ledger.token;
        raw.send(format!(
            "{target} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {token}\r\n{header}\r\n\r\n"
        ));
        raw
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    fn is_answered(&self) -> bool {
        self.0.set_nonblocking(true).unwrap();
        let answered = self.0.peek(&mut [0]).is_ok();
        self.0.set_nonblocking(false).unwrap();
        answered
    }

    /// Waits for the status, and leaves the rest of the answer untaken.
    fn status(&mut self) -> u16 {
        let mut line = [0; "HTTP/1.1 200".len()];
        self.0.read_exact(&mut line).unwrap();
        str::from_utf8(&line[line.len() - 3..]).unwrap().parse().unwrap()
    }

    /// All that arrives until the server closes the connection.
    fn rest(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }
}

/// The value of a series, given as it is printed.
fn metric(api: &Api, series: &str) -> Option<f64> {
    let text = api.get("/metrics").text;
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
