//! The Fabric API's errors.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gpuledger_schema::{Code, Problem, Refusal};
use serde_json::json;

use crate::http::reply;

const HOW_TO_RELEASE: &str = ". Where it has holds, PATCH DELETE releases the servers of allotedGpus, and POST /gpus \
    DELETE the ports on other servers, which inventoryPorts or nmxc/inventory shows";

pub(super) struct Failure {
    code: &'static str,
    /// The ledger's own refusal, which gives the status and the headers.
    refusal: Refusal,
}

impl Failure {
    pub(super) fn invalid(code: &'static str, detail: impl Into<String>) -> Self {
        Self { code, refusal: Code::InvalidCommand.because(detail) }
    }

    pub(super) fn unsupported(detail: impl Into<String>) -> Self {
        Self::invalid("NOT_SUPPORTED", detail)
    }

    /// Of a command, which can fail to find nothing else but an attachment.
    pub(super) fn of_command(Problem { code, detail, .. }: Problem) -> Self {
        match code.because(detail) {
            refusal if code == Code::NotFound => Self { code: "SERVER_NOT_ALLOCATED_TO_TENANT", refusal },
            refusal => refusal.into(),
        }
    }

    pub(super) fn status(&self) -> u16 {
        if self.refusal.code == Code::IdReused { 409 } else { self.refusal.code.status() }
    }

    /// Clients often show nothing else, so it has the code too.
    pub(super) fn message(&self) -> String {
        format!("{}: {}", self.code, self.refusal.detail)
    }
}

impl From<Refusal> for Failure {
    fn from(mut refusal: Refusal) -> Self {
        if refusal.code == Code::StillHeld {
            refusal.detail += HOW_TO_RELEASE;
        }
        let code = match refusal.code {
            Code::InvalidCommand => "INVALID_REQUEST_BODY",
            Code::InvalidQuery => "BAD_REQUEST",
            Code::FabricNotFound => "INVALID_FABRIC",
            Code::StillHeld => "GPUS_ALLOCATED",
            same => same.into(),
        };
        Self { code, refusal }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let error = json!({"code": self.code, "detail": self.refusal.detail});
        let mut response =
            reply::json(&json!({"status": "error", "message": self.message(), "error": error}));
        *response.status_mut() = StatusCode::from_u16(self.status()).expect("a code has a valid status");
        reply::advise(&mut response, self.refusal.code);
        response
    }
}
