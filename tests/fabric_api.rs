//! The Fabric API, called as its Terraform provider and its SDKs call it.

mod access;
mod audit;
mod calls;
mod lifecycle;
mod rules;
mod subscriber;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;

use crate::harness::*;

const NS_ONLY: &[&str] = &["compute"];
const UFM: &[&str] = &["compute", "infiniband"];
const IB_ONLY: &[&str] = &["infiniband"];
const NMX_C: &[&str] = &["compute", "nvlink"];

/// A ledger with four servers and the tenant `acme`.
fn east(planes: &[&str]) -> (Ledger, Client) {
    let ledger = Ledger::start();
    ledger.fleet(planes, 4, &[]);
    let client = Client { api: ledger.api(), prefix: "" };
    client.create("acme", -1).ok();
    (ledger, client)
}

/// A client of the fabric `east`.
#[derive(Clone)]
struct Client {
    api: Api,
    prefix: &'static str,
}

impl Client {
    /// The same token, sent as the SDKs send it.
    fn sdk(&self) -> Self {
        Self { prefix: "/api/fm", ..self.clone() }
    }

    fn with_token(&self, token: &str) -> Self {
        Self { api: self.api.with_token(token), ..self.clone() }
    }

    fn at(&self, method: Method, path: &str) -> RequestBuilder {
        let scheme = if self.prefix.is_empty() { "Bearer " } else { "" };
        let request = self.api.http.request(method, format!("{}{}{path}", self.api.url, self.prefix));
        request.header("Authorization", format!("{scheme}{}", self.api.token))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.at(method, &format!("/fabrics/east{path}"))
    }

    fn get(&self, path: &str) -> Response {
        send(self.request(Method::GET, path))
    }

    fn call(&self, method: Method, path: &str, body: Value) -> Response {
        send(self.request(method, path).json(&body))
    }

    /// The provider says everything four times.
    fn create(&self, tenant: &str, quota: i64) -> Response {
        let mut body = json!({
            "tenantName": tenant, "description": " Team «1» ", "maxGpusAllowed": quota, "maxGPUsAllowed": quota
        });
        body["tenant"] = body.clone();
        self.call(Method::POST, "/tenants", body)
    }

    fn delete(&self, tenant: &str) -> Response {
        send(self.request(Method::DELETE, &format!("/tenants/{tenant}")))
    }

    /// Without `shared`, the servers are plain names.
    fn patch(&self, tenant: &str, operation: &str, servers: &[&str], shared: Option<bool>) -> Response {
        let entry = |name| shared.map_or(json!(name), |shared| json!({"serverName": name, "shared": shared}));
        let body = json!({"operation": operation, "servers": Value::from_iter(servers.iter().map(entry))});
        self.call(Method::PATCH, &format!("/tenants/{tenant}"), body)
    }

    /// Without `gpu_ids`, all of them.
    fn ports(&self, tenant: &str, operation: &str, servers: &[&str], gpu_ids: &[u16]) -> Response {
        let gpu_ids = Some(gpu_ids).filter(|ids| !ids.is_empty());
        let body =
            json!({"operation": operation, "serverNames": servers, "gpuIds": gpu_ids, "membership": "full"});
        self.call(Method::POST, &format!("/tenants/{tenant}/gpus"), body)
    }

    fn gpus(&self, tenant: &str, operation: &str, servers: &[(&str, &[&str])]) -> Response {
        let servers = Value::from_iter(servers.iter().map(|&(name, gpus)| (name, json!({"gpus": gpus}))));
        let body = json!({"operation": operation, "suid": {"0": servers}});
        self.call(Method::POST, &format!("/tenants/{tenant}/gpuAllocations"), body)
    }

    #[track_caller]
    fn tenant(&self, name: &str) -> Value {
        self.get(&format!("/tenants/{name}")).ok()["tenant"].take()
    }

    /// The counters above 0, then `allotedGpus`: `G8 P8 hgx-01`.
    #[track_caller]
    fn holds(&self, name: &str) -> String {
        let tenant = self.tenant(name);
        let counters = [("G", "gpusAllocated"), ("P", "ufmAllocatedPorts"), ("N", "nmxcGpusAllocated")];
        let counters = counters.map(|(letter, field)| (letter, tenant[field].as_u64().unwrap()));
        let words = counters
            .iter()
            .filter(|(_, value)| *value > 0)
            .map(|(letter, value)| format!("{letter}{value} "));
        (words.collect::<String>() + tenant["allotedGpus"].as_str().unwrap()).trim().to_owned()
    }

    fn available(&self) -> Value {
        self.get("/available_servers").ok()["availableGPUs"].take()
    }
}

/// Asserts the error envelope, and gives its message.
#[track_caller]
fn fails(response: Response, status: u16, code: &str) -> String {
    assert_eq!(response.status, status, "{}", response.text);
    assert_has(&response.json, json!({"status": "error", "error": {"code": code}}));
    let message = response.json["message"].as_str().unwrap();
    assert_eq!(message, format!("{code}: {}", response.json["error"]["detail"].as_str().unwrap()));
    message.to_owned()
}

/// Returns the secret.
fn new_token(admin: &Api, token: Value) -> String {
    admin.post("/v1/tokens", &token).ok()["secret"].as_str().unwrap().to_owned()
}
