//! One entry of the table of routes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::extract::{RawPathParams, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use futures_util::future::BoxFuture;
use gpuledger_domain::{Need, permit};
use gpuledger_engine::Principal;
use gpuledger_schema::{Code, Refusal};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use tracing::error;

use super::{Call, reply};
use crate::App;

/// What a caller needs before a route's handler runs. A route cannot be declared without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Public,
    /// Any valid token. The domain decides on each command that the handler submits.
    Token,
    /// To read the path's `{fabric}` or, without one, whichever fabrics it may see.
    Read,
    /// To see figures of the whole ledger.
    Monitor,
    Administer,
}

/// How a family of routes carries tokens and refusals.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    /// Who sent this `Authorization` header.
    pub(crate) authenticate: fn(&App, &str) -> Result<Principal, Refusal>,
    pub(crate) refuse: fn(Refusal) -> Response,
}

impl Dialect {
    pub(crate) const NATIVE: Self = Self {
        authenticate: |app, header| app.authenticate(Self::bearer(header).ok_or_else(no_token)?),
        refuse: reply::refusal,
    };

    pub(crate) fn bearer(header: &str) -> Option<&str> {
        let (scheme, secret) = header.split_once(' ')?;
        scheme.eq_ignore_ascii_case("Bearer").then(|| secret.trim())
    }
}

fn no_token() -> Refusal {
    Code::Unauthorized.because("send the header `Authorization: Bearer TOKEN`")
}

pub(super) type SchemaOf = fn(&mut SchemaGenerator) -> Schema;
type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Response, Refusal>> + Send + Sync>;

pub struct Route {
    pub method: Method,
    /// With `{name}` for each variable part.
    pub path: String,
    pub access: Access,
    handler: Handler,
    dialect: Dialect,
    /// The query parameters that it takes, each with the type that has it as a field. None allows any.
    pub(super) parameters: Option<Vec<(&'static str, SchemaOf)>>,
    pub(super) doc: Doc,
}

/// What the OpenAPI document says of a route.
#[derive(Default)]
pub(super) struct Doc {
    /// The operation's id and summary. A route without them is not listed.
    pub(super) title: Option<(&'static str, &'static str)>,
    pub(super) headers: Vec<(&'static str, &'static str, SchemaOf)>,
    pub(super) body: Option<SchemaOf>,
    pub(super) status: StatusCode,
    pub(super) replies: Vec<(&'static str, SchemaOf)>,
}

impl Route {
    pub(crate) fn new<F>(
        method: Method,
        path: impl Into<String>,
        access: Access,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response, Refusal>> + Send + 'static,
    {
        Self {
            method,
            path: path.into(),
            access,
            handler: Box::new(move |call| Box::pin(handler(call))),
            dialect: Dialect::NATIVE,
            parameters: Some(Vec::new()),
            doc: Doc::default(),
        }
    }

    /// Lists it in the OpenAPI document.
    pub(crate) fn named(mut self, operation: &'static str, summary: &'static str) -> Self {
        self.doc.title = Some((operation, summary));
        self
    }

    /// Accepts these fields of `T` as query parameters. All others are refused.
    pub(crate) fn takes<T: JsonSchema>(mut self, names: &[&'static str]) -> Self {
        let described = names.iter().map(|&name| (name, T::json_schema as SchemaOf));
        self.parameters.get_or_insert_default().extend(described);
        self
    }

    /// Leaves the query unchecked: for pages, and for the APIs of others.
    pub(crate) fn takes_any(mut self) -> Self {
        self.parameters = None;
        self
    }

    pub(crate) fn speaks(mut self, dialect: Dialect) -> Self {
        self.dialect = dialect;
        self
    }

    pub(crate) fn header<T: JsonSchema>(mut self, name: &'static str, meaning: &'static str) -> Self {
        self.doc.headers.push((name, meaning, SchemaGenerator::subschema_for::<T>));
        self
    }

    pub(crate) fn body<T: JsonSchema>(mut self) -> Self {
        self.doc.body = Some(SchemaGenerator::subschema_for::<T>);
        self
    }

    pub(crate) fn replies<T: JsonSchema>(mut self) -> Self {
        self.doc.replies.push((reply::JSON, SchemaGenerator::subschema_for::<T>));
        self
    }

    pub(crate) fn replies_as(mut self, media_type: &'static str) -> Self {
        self.doc.replies.push((media_type, SchemaGenerator::subschema_for::<String>));
        self
    }

    /// The status of a success, if not 200.
    pub(crate) fn status(mut self, status: StatusCode) -> Self {
        self.doc.status = status;
        self
    }

    pub(super) async fn serve(
        &self,
        app: Arc<App>,
        path: Option<RawPathParams>,
        request: Request,
    ) -> Response {
        let received = Arc::<AtomicBool>::default();
        let handled =
            async { self.admit(Call::new(app, path, request, received.clone())).map(&self.handler)?.await };
        let response = match handled.await {
            Ok(mut response) => {
                if response.status() == StatusCode::OK {
                    *response.status_mut() = self.doc.status;
                }
                response
            }
            Err(refusal) => {
                if refusal.code == Code::Damaged {
                    error!(route = self.path, refusal.detail, "a read failed");
                }
                (self.dialect.refuse)(refusal)
            }
        };
        reply::after_body(received.load(Relaxed), response)
    }

    fn admit(&self, mut call: Call) -> Result<Call, Refusal> {
        if self.access != Access::Public {
            let header = call.head.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
            call.principal = Some((self.dialect.authenticate)(&call.app, header.ok_or_else(no_token)?)?);
        }
        match self.access {
            Access::Public | Access::Token => {}
            Access::Read => {
                let fabric = self.path.contains("{fabric}").then(|| call.path("fabric")).transpose()?;
                permit(call.caller(), Need::Read(fabric.as_ref()))?;
            }
            Access::Monitor => permit(call.caller(), Need::Monitor)?,
            Access::Administer => permit(call.caller(), Need::Administer)?,
        }
        self.check_parameters(call.head.uri.query().unwrap_or_default())?;
        Ok(call)
    }

    /// A misspelt filter that was ignored would give a wrong answer that looks right.
    fn check_parameters(&self, query: &str) -> Result<(), Refusal> {
        let Some(parameters) = &self.parameters else { return Ok(()) };
        let names = parameters.iter().map(|&(name, _)| name);
        let mut given = form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name);
        let Some(unknown) = given.find(|given| !names.clone().any(|name| name == given)) else {
            return Ok(());
        };
        let taken = if parameters.is_empty() { "none".into() } else { names.collect::<Vec<_>>().join(", ") };
        Err(Code::InvalidQuery
            .because(format!("{unknown:.80}: no such parameter here; this route takes {taken}")))
    }
}
