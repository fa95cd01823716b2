//! The views of the state, now or at a past moment.

use std::time::Duration;

use axum::http::Method;
use axum::response::Response;
use gpuledger_domain::{Reader, State};
use gpuledger_schema::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::http::reply;
use crate::intake::to_json;
use crate::position::Position;
use crate::{Access, App, Call, Lane, Route};

const FABRIC: &str = "/v1/fabrics/{fabric}";
const MOMENT: &[&str] = &["minSeq", "epoch", "at"];
const PAGING: &[&str] = &["limit", "cursor"];
/// How long a read waits for its `minSeq`.
const CATCH_UP: Duration = Duration::from_secs(10);

pub(super) fn routes() -> Vec<Route> {
    let of_fabric = |path: &str| format!("{FABRIC}{path}");
    vec![
        view("/v1/fabrics".into(), Lane::Page, |it| it.state.fabrics(it.now, it.call.caller(), it.query))
            .takes::<Query>(PAGING)
            .named("listFabrics", "The fabrics that the caller may see"),
        view(of_fabric(""), Lane::Page, |it| Ok(it.fabric()?.fabric())).named("getFabric", "One fabric"),
        list("/tenants", &[], |fabric, query| fabric.tenants(query)).named("listTenants", "Tenants"),
        Route::new(Method::GET, of_fabric("/tenants/{tenant}"), Access::Read, tenant)
            .takes::<Query>(MOMENT)
            .replies::<TenantView>()
            .named("getTenant", "One tenant, with every counter"),
        list("/servers", &["tenant", "label"], |fabric, query| fabric.servers(query))
            .named("listServers", "Servers"),
        view(of_fabric("/servers/{server}"), Lane::Inline, |it| {
            it.fabric()?.server(&it.call.path::<String>("server")?)
        })
        .named("getServer", "One server"),
        list("/devices", &["server", "tenant", "state", "health", "uuid"], |fabric, query| {
            fabric.devices(query)
        })
        .named("listDevices", "GPUs and other devices"),
        list("/ports", &["server", "tenant", "state", "plane", "guid"], |fabric, query| fabric.ports(query))
            .named("listPorts", "East-west ports"),
        list("/allocations", &["tenant"], |fabric, query| fabric.allocations(query))
            .named("listAllocations", "Current allocations"),
        Route::new(Method::GET, of_fabric("/allocations/{allocation}"), Access::Read, allocation)
            .takes::<Query>(MOMENT)
            .replies::<AllocationView>()
            .named("getAllocation", "One allocation, current or ended"),
        list("/findings", &["tenant", "kind", "state"], |fabric, query| fabric.findings(query))
            .named("listFindings", "Pending and open findings, worst first"),
        view(of_fabric("/findings/{finding}"), Lane::Page, |it| {
            it.fabric()?.finding(it.call.path("finding")?)
        })
        .named("getFinding", "One open finding"),
        list("/sources", &[], |fabric, query| fabric.sources(query))
            .named("listSources", "Sources and their age"),
        view(of_fabric("/instance-types"), Lane::Search, |it| it.fabric()?.instance_types(it.query))
            .takes::<Query>(PAGING)
            .named("listInstanceTypes", "Instance types, and how many of each could be granted"),
        Route::new(Method::POST, of_fabric("/candidates"), Access::Read, candidates)
            .takes::<Query>(MOMENT)
            .takes::<Query>(PAGING)
            .body::<Want>()
            .replies::<Page<CandidateView>>()
            .named("listCandidates", "The servers on which a shape fits, best first"),
    ]
}

/// The state as of the moment that a call asked for.
pub(crate) struct Viewing<'a> {
    pub(crate) call: &'a Call,
    pub(crate) query: &'a Query,
    pub(crate) state: &'a State,
    pub(crate) now: Time,
    /// The latest state, if that moment is past.
    present: Option<&'a State>,
}

impl Viewing<'_> {
    /// The path's `{fabric}`, as the caller may see it.
    pub(crate) fn fabric(&self) -> Result<Reader<'_>, Refusal> {
        let (caller, fabric) = (self.call.caller(), &self.call.path("fabric")?);
        match self.present {
            Some(present) => self.state.read_past(self.now, caller, fabric, present),
            None => self.state.read(self.now, caller, fabric),
        }
    }
}

fn view<T: Serialize + JsonSchema + 'static>(
    path: String,
    lane: Lane,
    show: impl Fn(&Viewing) -> Result<T, Refusal> + Copy + Send + Sync + 'static,
) -> Route {
    let handler = move |call| answer(call, lane, show);
    Route::new(Method::GET, path, Access::Read, handler).takes::<Query>(MOMENT).replies::<T>()
}

fn list<T: Serialize + JsonSchema + 'static>(
    path: &str,
    filters: &[&'static str],
    page: fn(&Reader, &Query) -> Result<Page<T>, Refusal>,
) -> Route {
    let route = view(format!("{FABRIC}{path}"), Lane::Page, move |it| page(&it.fabric()?, it.query));
    route.takes::<Query>(PAGING).takes::<Query>(filters)
}

async fn candidates(mut call: Call) -> Result<Response, Refusal> {
    let want: Want = call.json().await?;
    want.check()?;
    answer(call, Lane::Search, move |it| it.fabric()?.candidates(&want, it.query)).await
}

async fn tenant(call: Call) -> Result<Response, Refusal> {
    /// About a tenth of a millisecond.
    const INLINE_SERVERS: usize = 256;
    let (fabric, name) = (call.path("fabric")?, call.path::<String>("tenant")?);
    let servers =
        |state: &State| Some(state.read(state.time(), call.caller(), &fabric).ok()?.tenant_servers(&name));
    let lane = if call.app.ledger.peek(servers) <= Some(INLINE_SERVERS) { Lane::Inline } else { Lane::Page };
    answer(call, lane, move |it| it.fabric()?.tenant(&name)).await
}

async fn allocation(call: Call) -> Result<Response, Refusal> {
    let (fabric, id) = (call.path("fabric")?, call.path("allocation")?);
    let current =
        |state: &State| Ok(state.read(state.time(), call.caller(), &fabric)?.allocation(id).is_some());
    let lane =
        if call.app.ledger.peek(current) == Ok::<_, Refusal>(true) { Lane::Page } else { Lane::Search };
    answer(call, lane, move |it| match it.fabric()?.allocation(id) {
        Some(current) => Ok(current),
        None => it
            .call
            .app
            .past
            .ended_allocation(it.call.caller(), &fabric, id, it.state.seq())?
            .ok_or_else(|| Code::NotFound.because(format!("there is no allocation {id} in {fabric}"))),
    })
    .await
}

/// Answers with what `show` makes of the state, honouring `minSeq`, `epoch` and `at`.
pub(crate) async fn answer<T: Serialize>(
    call: Call,
    lane: Lane,
    show: impl FnOnce(&Viewing) -> Result<T, Refusal> + Send + 'static,
) -> Result<Response, Refusal> {
    let (app, query) = (call.app.clone(), call.query::<Query>()?);
    catch_up(&app, query.epoch, query.min_seq).await?;
    if let Some(Moment::Time(time)) = query.at {
        app.ledger.complete_until(Some(time)).await?;
    }
    let lane = if query.at.is_some() { Lane::Search } else { lane };
    let json = app.run(lane, move || {
        let (ledger, call, query) = (&call.app.ledger, &call, &query);
        let show =
            |state: &State, now, present: Option<&State>| show(&Viewing { call, query, state, now, present });
        let shown = match (query.at, ledger.now()) {
            (Some(at), _) => {
                call.app.past.state_at(at).and_then(|(state, then)| show(&state, then, Some(&ledger.state())))
            }
            (None, now) if lane == Lane::Inline => ledger.peek(|state| show(state, now, None)),
            (None, now) => show(&ledger.state(), now, None),
        };
        shown.map(|view| to_json(&view))
    });
    reply::bounded(&app, reply::JSON, json.await?)
}

/// Waits until this node has applied `seq`, unless a restore discarded that position.
pub(crate) async fn catch_up(app: &App, epoch: Option<Epoch>, seq: Option<Seq>) -> Result<(), Refusal> {
    let Some(seq) = seq else { return Ok(()) };
    let check =
        || epoch.map_or(Ok(()), |epoch| app.ledger.peek(|state| Position { epoch, seq }.check(state)));
    check()?;
    app.stopping.run_until_cancelled(tokio::time::timeout(CATCH_UP, app.ledger.wait_for(seq))).await;
    match app.ledger.seq() {
        reached if reached >= seq => check(),
        reached => {
            Err(Code::Unavailable
                .because(format!("this node is at {reached}, not yet at {seq}; retry shortly")))
        }
    }
}
