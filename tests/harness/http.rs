//! The HTTP API.

use std::process::Command;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;

use super::{PATIENCE, Ran, Value, assert_has, gpuledger, install_tls_provider, json, run};

/// A caller of one ledger. Clones may go to other threads.
#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) url: String,
    pub(crate) token: String,
    /// Sends no token by itself.
    pub(crate) http: Client,
}

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    /// Null unless the text is JSON.
    pub(crate) json: Value,
}

/// Fails only if no whole answer arrives.
pub(crate) fn try_send(request: RequestBuilder) -> reqwest::Result<Response> {
    let response = request.send()?;
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text()?;
    Ok(Response { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
}

#[track_caller]
pub(crate) fn send(request: RequestBuilder) -> Response {
    try_send(request).unwrap()
}

impl Response {
    /// The body of a success.
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        self.json
    }

    /// The problem, which must have this code.
    #[track_caller]
    pub(crate) fn refused(self, code: &str) -> Value {
        assert_has(&self.json, json!({"outcome": "refused", "code": code, "status": self.status}));
        self.json
    }
}

impl Api {
    pub(crate) fn new(url: &str, token: &str) -> Self {
        install_tls_provider();
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Self { url: url.to_owned(), token: token.to_owned(), http }
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Response {
        send(self.request(Method::GET, path))
    }

    #[track_caller]
    pub(crate) fn post(&self, path: &str, body: &Value) -> Response {
        send(self.request(Method::POST, path).json(body))
    }

    /// Sends a command or a batch. Those that name no fabric go to `east`.
    pub(crate) fn try_command(&self, mut body: Value) -> reqwest::Result<Response> {
        let commands = match &mut body {
            Value::Array(batch) => batch.as_mut_slice(),
            single => std::slice::from_mut(single),
        };
        for command in commands.iter_mut().filter_map(Value::as_object_mut) {
            command.entry("fabric").or_insert("east".into());
        }
        try_send(self.request(Method::POST, "/v1/commands").json(&body))
    }

    #[track_caller]
    pub(crate) fn command(&self, body: Value) -> Response {
        self.try_command(body).unwrap()
    }

    /// The items of every page of a list. The path may have filters.
    #[track_caller]
    pub(crate) fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let paging = [("limit", Some("10000")), ("cursor", cursor.as_deref())];
            let mut page = send(self.request(Method::GET, path).query(&paging)).ok();
            items.append(page["items"].as_array_mut().expect("a list has items"));
            cursor = page["next"].as_str().map(str::to_owned);
            if cursor.is_none() {
                return items;
            }
        }
    }

    /// Every view of the fabric `east`, less what grows with the clock.
    #[track_caller]
    pub(crate) fn views(&self) -> Value {
        let names = ["tenants", "servers", "devices", "ports", "allocations", "findings", "sources"];
        let mut views =
            Value::from_iter(names.map(|name| (name, self.list(&format!("/v1/fabrics/east/{name}")))));
        for finding in views["findings"].as_array_mut().unwrap() {
            finding["gpuHours"].take();
        }
        views["fabric"] = self.get("/v1/fabrics/east").ok();
        views
    }

    /// Creates the fabric `east` with no grace, servers of 8 H100s from `hgx-01` on, and these tenants.
    #[track_caller]
    pub(crate) fn fleet(&self, planes: &[&str], servers: usize, tenants: &[&str]) {
        self.command(json!({"type": "createFabric", "planes": planes, "graceSeconds": 0})).ok();
        let server = |n| json!({"name": format!("hgx-{n:02}"), "gpus": 8, "model": "NVIDIA H100 80GB HBM3"});
        if servers > 0 {
            let servers: Value = (1..=servers).map(server).collect();
            self.command(json!({"type": "sync", "source": "cmdb", "servers": servers})).ok();
        }
        for tenant in tenants {
            self.command(json!({"type": "createTenant", "tenant": tenant})).ok();
        }
    }

    /// A command line that is aimed at this ledger.
    #[track_caller]
    pub(crate) fn cli_command(&self, arguments: &str) -> Command {
        let mut command = gpuledger(arguments);
        command.env("GPULEDGER_URL", &self.url).env("GPULEDGER_TOKEN", &self.token);
        command
    }

    #[track_caller]
    pub(crate) fn cli(&self, arguments: &str) -> Ran {
        run(&mut self.cli_command(arguments))
    }
}
