//! `Prefer: respond-async`. A command is decided within milliseconds, so an operation is over before its id is
//! given out. The id leads to the command's entry in the log, and nothing else is kept.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use gpuledger_domain::sent_by;
use gpuledger_schema::{
    Action, Answer, Code, CommandEntry, Decided, Digest, Entry, Outcome, Problem, Refusal, Reply, TenantName,
    id_key,
};
use gpuledger_store::Record;
use serde_json::{Value, json};
use strum::{Display, EnumString};

use super::changes::Change;
use super::sessions::random_id;
use super::{Failure, Handled};
use crate::http::reply;
use crate::{Call, Lane};

const REASON: &str = "Fabric API: ";
/// Starts the command id of a call without an `Idempotency-Key`.
const OWN_ID: &str = "fabric-api:";

#[derive(Clone, Copy, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
enum Kind {
    TenantCreate,
    TenantDelete,
    GpuAllocate,
    GpuDeallocate,
}

/// What a call asked for. The log keeps it as the command's reason.
pub(super) struct Operation {
    kind: Kind,
    pub tenant: TenantName,
}

impl Operation {
    pub(super) fn of(action: &Action) -> Self {
        let kind = match action {
            Action::CreateTenant(_) => Kind::TenantCreate,
            Action::DeleteTenant(_) => Kind::TenantDelete,
            Action::Release(_) => Kind::GpuDeallocate,
            _ => Kind::GpuAllocate,
        };
        Self { kind, tenant: action.tenant().expect("each call is about a tenant").clone() }
    }

    pub(super) fn reason(&self) -> String {
        format!("{REASON}{} {}", self.kind, self.tenant)
    }

    fn from_reason(reason: &str) -> Option<Self> {
        let (kind, tenant) = reason.strip_prefix(REASON)?.split_once(' ')?;
        Some(Self { kind: kind.parse().ok()?, tenant: tenant.parse().ok()? })
    }

    /// To this API's clients a tenant that exists is a conflict, even if it has the same settings.
    pub(super) fn judge(&self, outcome: Outcome) -> Result<(), Failure> {
        match (self.kind, outcome) {
            (Kind::TenantCreate, Outcome::Unchanged) => {
                Err(Code::AlreadyExists.because(format!("tenant {} exists", self.tenant)).into())
            }
            _ => Ok(()),
        }
    }
}

/// A conflict is a failed operation. Any other refusal is answered at once.
pub(super) async fn start(mut change: Change) -> Handled {
    change.command =
        change.command.or_id(format!("{OWN_ID}{}", random_id()).parse().expect("it is a valid id"));
    let app = change.call.app.clone();
    let head = app.ledger.store().head().number;
    let (seq, replayed) = match change.answer().await {
        Answer::Done(Reply { seq, replayed, .. })
        | Answer::Refused(Problem { status: 409, seq: Some(seq), replayed, .. }) => (seq, replayed),
        Answer::Refused(problem) => return Err(Failure::of_command(problem)),
    };
    let kind = change.operation.kind.to_string();
    let locate = move || {
        let Change { call, command, .. } = &change;
        let key = id_key(&command.fabric, call.caller().scope(), command.id.as_ref().expect("it has an id"));
        let store = call.app.ledger.store();
        let first = if replayed { store.number_of_seq(seq)?.max(1) } else { head };
        for number in first..=store.head().number {
            match entry_of(&*store.record(number)?, key) {
                Some(entry) if sent_by(call.caller(), entry) => return Ok(format!("op-{number}-{key}")),
                Some(_) => return Err(Code::IdReused.because("another token has used this Idempotency-Key")),
                None => {}
            }
        }
        Err(Code::Unavailable
            .because("this node has yet to see the command; retry with the same Idempotency-Key"))
    };
    let id = app.run(if replayed { Lane::Search } else { Lane::Page }, locate).await?;
    let data = json!({"operationId": id, "status": "PENDING", "operationType": kind});
    Ok((
        StatusCode::ACCEPTED,
        reply::json(&json!({"status": "success", "message": "recorded", "data": data})),
    )
        .into_response())
}

pub(super) async fn show(call: Call) -> Handled {
    let app = call.app.clone();
    let operation = app.run(Lane::Page, move || find(&call, &call.path::<String>("operation")?)).await?;
    Ok(reply::json(&operation))
}

fn find(call: &Call, id: &str) -> Result<Value, Refusal> {
    let unknown = || Code::NotFound.because("this token has started no such operation");
    let (number, key) = id.strip_prefix("op-").and_then(|rest| rest.split_once('-')).ok_or_else(unknown)?;
    let (number, key) = number.parse::<u64>().ok().zip(key.parse().ok()).ok_or_else(unknown)?;
    let (ledger, store) = (&call.app.ledger, call.app.ledger.store());
    if number > store.head().number && ledger.cluster().is_some() {
        return Err(Code::Unavailable.because("this node has yet to see the operation; retry shortly"));
    } else if !(1..=store.head().number).contains(&number) {
        return Err(unknown());
    }
    let record = store.record(number)?;
    let entry = entry_of(&record, key).filter(|entry| sent_by(call.caller(), entry)).ok_or_else(unknown)?;
    let operation = entry.reason.as_deref().and_then(Operation::from_reason).ok_or_else(unknown)?;
    let failure = match &entry.result {
        Decided::Applied => None,
        Decided::Unchanged { .. } => operation.judge(Outcome::Unchanged).err(),
        Decided::Refused(refusal) => Some(Failure::of_command((**refusal).clone().into())),
    };
    let (at, error) = (record.time(), failure.as_ref().map(Failure::message));
    let succeeded = if operation.kind == Kind::TenantCreate { 201 } else { 200 };
    Ok(json!({
        "id": id,
        "type": operation.kind.to_string(),
        "status": if failure.is_some() { "FAILED" } else { "SUCCESS" },
        "progress": 100,
        "tenantName": operation.tenant,
        "fabricName": entry.fabric,
        "createdAt": at,
        "updatedAt": at,
        "completedAt": at,
        "httpStatusCode": failure.as_ref().map_or(succeeded, Failure::status),
        "errorMessage": error,
        // The provider shows this one alone.
        "message": error.as_deref().unwrap_or("done"),
        "result": error.as_deref().unwrap_or("done"),
        "idempotencyKey": entry.receipt.as_ref().map(|receipt| &receipt.id).filter(|id| !id.starts_with(OWN_ID)),
    }))
}

fn entry_of(record: &Record, key: Digest) -> Option<&CommandEntry> {
    record.entries().iter().find_map(|entry| match entry {
        Entry::Command(entry) if entry.key() == Some(key) => Some(entry),
        _ => None,
    })
}
