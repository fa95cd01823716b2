//! Finds a request's route.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request};
use axum::response::Response;
use axum::routing::on;
use gpuledger_schema::Code;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tracing::{Level, debug};

use super::{Route, reply};
use crate::{App, api};

pub(super) struct Router {
    app: Arc<App>,
    /// Nearly every request is a command, so those skip the search and its allocations.
    commands: Arc<Route>,
    others: TowerToHyperService<axum::Router>,
}

impl Router {
    pub(super) fn new(app: Arc<App>) -> Self {
        let routes: Vec<_> = crate::routes().into_iter().map(Arc::new).collect();
        let commands =
            routes.iter().find(|route| route.path == api::COMMANDS).expect("it is in the table").clone();
        let others = routes.into_iter().fold(axum::Router::new(), |router, route| {
            let (app, path) = (app.clone(), route.path.clone());
            let method = route.method.clone().try_into().expect("a route has a standard method");
            let handler = async move |parts: Result<RawPathParams, RawPathParamsRejection>,
                                      request: Request| {
                route.serve(app, parts.ok(), request).await
            };
            router.route(&path, on(method, handler))
        });
        let others = others.fallback(no_route).method_not_allowed_fallback(wrong_method);
        Self { app, commands, others: TowerToHyperService::new(others.with_state(())) }
    }

    pub(super) async fn serve(&self, request: Request) -> Response {
        let logged =
            tracing::enabled!(Level::DEBUG).then(|| format!("{} {}", request.method(), request.uri().path()));
        let response =
            if request.method() == self.commands.method && request.uri().path() == self.commands.path {
                self.commands.serve(self.app.clone(), None, request).await
            } else {
                let Ok(response) = Box::pin(self.others.call(request)).await;
                response
            };
        debug!(request = logged, status = response.status().as_u16(), "answered");
        response
    }
}

async fn no_route(request: Request) -> Response {
    let detail = format!("there is no route {:.200}; /openapi.json lists them", request.uri().path());
    reply::after_body(request.body().is_end_stream(), reply::refusal(Code::NotFound.because(detail)))
}

async fn wrong_method(request: Request) -> Response {
    let detail =
        format!("this route takes no {:.20}; the Allow header lists its methods", request.method().as_str());
    reply::after_body(request.body().is_end_stream(), reply::refusal(Code::MethodNotAllowed.because(detail)))
}
