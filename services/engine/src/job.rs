//! What a caller asks of the writer.

use std::collections::VecDeque;
use std::ops::Deref;

use gpuledger_domain::State;
use gpuledger_schema::{Answer, Caller, Checked, Code, Command, Digest, Name, NewToken, Refusal, TokenView};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

/// A caller, with the token that it showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    caller: Caller,
    token: Option<Digest>,
}

impl Principal {
    /// A caller whose credentials are not kept in the log.
    pub const fn trusted(caller: Caller) -> Self {
        Self { caller, token: None }
    }

    pub(crate) fn of_token(state: &State, hash: &Digest) -> Option<Self> {
        Some(Self { caller: state.authenticate(hash)?.clone(), token: Some(*hash) })
    }

    /// Refuses a caller whose token has been revoked since it was shown.
    pub fn check(&self, state: &State) -> Result<(), Refusal> {
        match &self.token {
            Some(hash) if state.authenticate(hash) != Some(&self.caller) => {
                Err(Code::Unauthorized.because("the token was revoked; ask an admin for a new one"))
            }
            _ => Ok(()),
        }
    }
}

impl Deref for Principal {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

pub(crate) enum Request {
    Commands(VecDeque<Result<Checked, Refusal>>),
    CreateToken(NewToken, Digest),
    RevokeToken(Name),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    Answers(Vec<Answer>),
    Token(TokenView),
    Revoked,
}

/// Dropping it unused tells the caller that the outcome is unknown.
pub(crate) type Reply = oneshot::Sender<Result<Response, Refusal>>;

pub(crate) struct Job {
    pub(crate) principal: Principal,
    /// Commands leave it as they are decided.
    pub(crate) request: Request,
    pub(crate) answers: Vec<Answer>,
    pub(crate) reply: Reply,
    /// About as much memory as it takes.
    pub(crate) bytes: usize,
}

impl Job {
    pub(crate) fn new(
        principal: Principal,
        request: Request,
        body_bytes: usize,
    ) -> (Self, oneshot::Receiver<Result<Response, Refusal>>) {
        let (reply, response) = oneshot::channel();
        let mut job = Self { principal, request, answers: Vec::new(), reply, bytes: body_bytes };
        job.answers.reserve_exact(job.steps());
        job.bytes += job.steps() * (size_of::<Checked>() + size_of::<Answer>());
        (job, response)
    }

    pub(crate) fn next_command(&self) -> Option<&Command> {
        let Request::Commands(commands) = &self.request else { return None };
        commands.front()?.as_deref().ok()
    }

    /// How many decisions are left in it.
    pub(crate) fn steps(&self) -> usize {
        match &self.request {
            Request::Commands(commands) => commands.len(),
            Request::CreateToken(..) | Request::RevokeToken(_) => 1,
        }
    }
}

pub(crate) fn outcome_unknown() -> Refusal {
    Code::Unavailable.because("the outcome is not known; retry with the same id to learn it")
}
