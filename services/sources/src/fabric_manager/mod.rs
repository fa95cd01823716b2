//! Aviz's Fabric API: every counter of every tenant, and the units where it names them.

mod reclaim;
mod replies;
mod translate;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuledger_schema::{Counter, DeviceView, FabricName, GpuId, Guid, ServerName};
pub use reclaim::Reclaim;
use replies::{Failed, Replies, Reply};
use reqwest::Method;
use serde_json::{Value, json};

use crate::Reading;
use crate::http::{self, Http};
use crate::input::{self, Files, Progress};

/// A change is answered once the switches have it, which has been seen to take five minutes.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) fn from_files(files: &Files) -> Result<Reading> {
    let mut replies = Replies::default();
    files.each(|reader| replies.add(&input::text(reader)?))?;
    translate::translate(&replies)
}

/// A connection to one fabric of a Fabric Manager.
pub struct FabricManager {
    http: Http,
    fabric: String,
    /// Whether it is served under `/api/fm` and takes a bare token, or has no prefix and takes a bearer token.
    is_prefixed: bool,
    scalable_units: HashMap<ServerName, u32>,
    /// The port that each of its `gpuIds` stands for.
    ports: HashMap<(ServerName, GpuId), Guid>,
}

impl FabricManager {
    /// The URL may name the fabric, where it is not called as in the ledger.
    pub(crate) fn new(mut http: Http, fabric: &FabricName, earlier: Option<Self>) -> Self {
        let path = http.url.path();
        let fabric = path
            .split('/')
            .skip_while(|&segment| segment != "fabrics")
            .nth(1)
            .filter(|name| !name.is_empty())
            .unwrap_or(fabric)
            .to_owned();
        let given = path.contains("/api/fm");
        let (is_prefixed, session) =
            earlier.map_or((given, None), |earlier| (earlier.is_prefixed, earlier.http.session));
        http.session = session;
        Self { http, fabric, is_prefixed, scalable_units: HashMap::new(), ports: HashMap::new() }
    }

    pub(crate) fn read(&mut self, progress: Progress) -> Result<Reading> {
        let (mut replies, fabric) = (Replies::default(), self.fabric.clone());
        let mut get = |this: &mut Self, path: &[&str]| {
            this.call(Method::GET, path, None, progress, &mut |text| replies.add(text))
        };
        let tenants = ["fabrics", &fabric, "tenants"];
        let mut listed = get(self, &tenants);
        if !self.is_prefixed && matches!(http::status(&listed), Some(404 | 405)) {
            self.is_prefixed = true;
            let prefixed = get(self, &tenants);
            self.is_prefixed = prefixed.is_ok();
            listed = if http::status(&prefixed) == Some(404) { listed } else { prefixed };
        }
        listed?;
        let tenants = replies.tenants.as_deref().context("the reply has no `tenants`")?;
        let is_used = |counter| tenants.iter().any(|tenant| tenant.counter(counter) > Some(0));
        let routes: [(&[&str], bool); 4] = [
            (&["fabrics", &fabric, "inventoryPorts"], is_used(Counter::UfmAllocatedPorts)),
            (&["fabrics", &fabric, "nmxc", "inventory"], is_used(Counter::NmxcGpusAllocated)),
            (&["fabrics", &fabric, "gpuTenantMappings"], is_used(Counter::GpusAllocated)),
            (&["getAllGpusList", &fabric], false),
        ];
        for (path, is_needed) in routes {
            let read = self.call(Method::GET, path, None, progress, &mut |text| replies.add(text));
            // A fabric without the plane, or a version without the route, answers with some error. Where
            // tenants hold something there, a server's error is an outage instead.
            let is_absent = match (http::status(&read), &read) {
                (Some(401 | 408 | 429 | 502..=504), _) => false,
                (Some(400 | 404 | 405 | 409 | 422 | 501), _) => true,
                (Some(_), _) => !is_needed,
                (None, read) => !is_needed && read.as_ref().is_err_and(|error| error.is::<Failed>()),
            };
            if !is_absent {
                read?;
            }
        }
        let units = replies.rows.iter().filter_map(|row| row.gpu_hostname.clone().zip(row.su_id));
        self.scalable_units = units.collect();
        let reading = translate::translate(&replies)?;
        let ports = reading.fields.servers.iter().flatten().flat_map(|server| {
            let gpus = server.devices.iter().flatten();
            gpus.filter_map(|gpu| Some(((server.name.clone(), gpu.gpu_id?), gpu.port_guid?)))
        });
        self.ports = ports.collect();
        Ok(reading)
    }

    /// Whether it means the same ports by these slots as the ledger does, given the server's devices there.
    pub fn agrees_on_ports(&self, reclaim: &Reclaim, devices: &[DeviceView]) -> bool {
        reclaim.port_slots().iter().all(|&slot| {
            let ours =
                devices.iter().find(|device| device.gpu_id == Some(slot)).and_then(|gpu| gpu.port_guid);
            ours.as_ref() == self.ports.get(&(reclaim.server.clone(), slot))
        })
    }

    /// Makes Fabric Manager let go of exactly these units.
    pub fn reclaim(&mut self, reclaim: &Reclaim) -> Result<()> {
        let unit = self.scalable_units.get(&reclaim.server).copied().unwrap_or(0);
        let (method, route, body) = reclaim.call(unit);
        // No URL can have such a segment: it would lead to another route.
        ensure!(!matches!(&*reclaim.tenant, "." | ".."), "that is no tenant's name");
        let fabric = self.fabric.clone();
        let path = [&["fabrics", &fabric, "tenants", &reclaim.tenant], route].concat();
        self.call(method, &path, Some(&body), &|_| (), &mut |text| Reply::parse(text).map(drop))
    }

    /// Logs in when it must, and once more if the session has ended.
    fn call(
        &mut self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
        progress: Progress,
        read: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let had_session = self.http.session.is_some();
        if !had_session && self.http.token.is_none() && self.http.user.is_some() {
            self.http.session = Some(self.log_in()?);
        }
        let (prefix, scheme): (&[&str], _) =
            if self.is_prefixed { (&["api", "fm"], "") } else { (&[], "Bearer ") };
        let mut request = self.http.request(method.clone(), self.url(&[prefix, path].concat()));
        if let Some(token) = self.http.session.as_ref().or(self.http.token.as_ref()) {
            request = request.header("Authorization", http::sensitive(&format!("{scheme}{token}"))?);
        }
        if let Some(body) = body {
            request = request.json(body).timeout(CHANGE_TIMEOUT);
        }
        let result = self.http.call(request, progress, |reply| read(&input::text(reply)?));
        if had_session && http::status(&result) == Some(401) {
            self.http.session = None;
            return self.call(method, path, body, progress, read);
        }
        result
    }

    fn log_in(&self) -> Result<String> {
        let path: &[&str] = if self.is_prefixed { &["api", "user", "login"] } else { &["login"] };
        let body = json!({ "username": self.http.user, "password": self.http.password });
        self.http.call(self.http.request(Method::POST, self.url(path)).json(&body), &|_| (), |reply| {
            let reply: Value = serde_json::from_reader(reply).unwrap_or_default();
            let token = ["/access_token", "/data/token", "/data/access_token"]
                .iter()
                .find_map(|at| reply.pointer(at)?.as_str());
            Ok(token.context("the reply has no token")?.to_owned())
        })
    }

    fn url(&self, path: &[&str]) -> reqwest::Url {
        let has_prefix = self.http.url.path().contains("/api/fm");
        self.http.url(|segment| segment == if has_prefix { "api" } else { "fabrics" }, path.iter().copied())
    }
}
