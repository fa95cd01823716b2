//! An HTTP server on loopback that answers as a test tells it to, and as badly.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::harness::Value;

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    pub(super) query: String,
    headers: HashMap<String, String>,
    pub(super) body: Value,
}

impl Request {
    /// By its name in lower case; empty if it is missing.
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

#[derive(Clone)]
pub(super) enum Answer {
    Json(Value),
    /// With a body that repeats the request, credentials and all.
    Status(u16),
    /// Says nothing until the caller gives up.
    Hang,
    /// Sends half of the body, and no more until the caller gives up.
    Stall(Value),
    /// Sends half of the body, and hangs up.
    Cut(Value),
}

pub(super) struct Fake {
    pub(super) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Fake {
    pub(super) fn start(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::listen(None, answer)
    }

    /// Also returns its self-signed certificate.
    pub(super) fn start_tls(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> (Self, String) {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
        let provider = rustls::crypto::CryptoProvider::get_default().expect("the harness installs one");
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key);
        (Self::listen(Some(Arc::new(config.unwrap())), answer), identity.cert.pem())
    }

    fn listen(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let fake =
            Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = fake.requests.clone();
        let answer = Arc::new(move |request: Request| {
            requests.lock().unwrap().push(request.clone());
            answer(&request)
        });
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (answer, tls) = (answer.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &*answer)
                    }
                    None => serve(socket, &*answer),
                });
            }
        });
        fake
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(stream: impl Read + Write, answer: &dyn Fn(Request) -> Answer) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some((method, rest)) = head.first().and_then(|line| line.split_once(' ')) else { return Ok(()) };
    let target = rest.trim_end_matches(" HTTP/1.1");
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let request = Request { method: method.into(), path: path.into(), query: query.into(), headers, body };

    let answer = answer(request.clone());
    let mut send = |status: u16, body: String, parts: usize| {
        let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close", body.len());
        write!(stream.get_mut(), "{head}\r\n\r\n{}", &body[..body.len() / parts])
    };
    match &answer {
        Answer::Json(body) => send(200, body.to_string(), 1)?,
        Answer::Status(status) => send(*status, format!("{request:?}"), 1)?,
        Answer::Stall(body) | Answer::Cut(body) => send(200, body.to_string(), 2)?,
        Answer::Hang => {}
    }
    if matches!(answer, Answer::Hang | Answer::Stall(_)) {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}
