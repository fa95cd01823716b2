//! The status of a cluster.

use axum::http::Method;
use axum::response::Response;
use gpuledger_engine::ClusterStatus;
use gpuledger_schema::{Code, Refusal};

use crate::http::reply;
use crate::{Access, Call, Route};

pub(crate) fn routes() -> Vec<Route> {
    let route = Route::new(Method::GET, "/v1/cluster", Access::Monitor, status)
        .named("getCluster", "This node's view of its cluster")
        .replies::<ClusterStatus>();
    vec![route]
}

async fn status(call: Call) -> Result<Response, Refusal> {
    let alone =
        || Code::NotFound.because("this ledger runs alone; a node of a cluster is started with --cluster");
    Ok(reply::json(&call.app.ledger.cluster().ok_or_else(alone)?))
}
