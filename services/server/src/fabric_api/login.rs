//! Logging in with a token's name and secret, as the Terraform provider does and as the SDKs do.

use gpuledger_engine::Principal;
use gpuledger_schema::{Code, Refusal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::sessions::{CALL_SECONDS, Session, Use, random_id};
use super::{Handled, Sessions};
use crate::app::hash;
use crate::http::reply;
use crate::{App, Call, Dialect};

/// Anybody may send one, so it is kept small.
const BODY_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
struct Credentials {
    username: String,
    password: String,
}

#[derive(Deserialize)]
struct Renewal {
    refresh_token: String,
}

/// Takes a session token or a secret, with `Bearer` or bare.
pub(super) fn authenticate(app: &App, header: &str) -> Result<Principal, Refusal> {
    match token_in(header) {
        token if Sessions::is_session_token(token) => {
            app.authenticate_hash(&app.sessions.open(token, Use::Call, app.ledger.now())?.token)
        }
        secret => app.authenticate(secret),
    }
}

fn token_in(header: &str) -> &str {
    Dialect::bearer(header).unwrap_or(header)
}

pub(super) async fn provider_login(mut call: Call) -> Handled {
    let session = log_in(&mut call).await?;
    pair(&call.app, &session)
}

pub(super) async fn provider_refresh(mut call: Call) -> Handled {
    let Renewal { refresh_token } = body(&mut call, "refresh_token").await?;
    pair(&call.app, &renew(&call.app, &refresh_token)?)
}

pub(super) async fn provider_logout(mut call: Call) -> Handled {
    let Renewal { refresh_token } = body(&mut call, "refresh_token").await?;
    log_out(&call.app, &refresh_token)
}

pub(super) async fn sdk_login(mut call: Call) -> Handled {
    let session = log_in(&mut call).await?;
    single(&call.app, &session)
}

pub(super) async fn sdk_refresh(call: Call) -> Handled {
    single(&call.app, &renew(&call.app, own_token(&call)?)?)
}

pub(super) async fn sdk_logout(call: Call) -> Handled {
    log_out(&call.app, own_token(&call)?)
}

fn own_token(call: &Call) -> Result<&str, Refusal> {
    Ok(token_in(call.header("authorization")?.unwrap_or_default()))
}

/// A parser's own message could repeat a secret.
async fn body<T: DeserializeOwned>(call: &mut Call, fields: &str) -> Result<T, Refusal> {
    serde_json::from_slice(&call.bytes(BODY_BYTES).await?)
        .map_err(|_| Code::InvalidCommand.because(format!("send a JSON object with {fields}, as text")))
}

async fn log_in(call: &mut Call) -> Result<Session, Refusal> {
    let Credentials { username, password } = body(call, "username and password").await?;
    let token = hash(&password);
    match call.app.authenticate_hash(&token) {
        Ok(caller) if *caller.name == username => {
            Ok(Session { name: caller.name.clone(), token, id: random_id() })
        }
        _ => Err(Code::Unauthorized.because("give a token's name as username, and its secret as password")),
    }
}

fn renew(app: &App, token: &str) -> Result<Session, Refusal> {
    let session = app.sessions.open(token, Use::Renew, app.ledger.now())?;
    app.authenticate_hash(&session.token).map(|_| session)
}

fn log_out(app: &App, token: &str) -> Handled {
    app.sessions.end(token);
    Ok(reply::json(&json!({"status": "success", "message": "logged out"})))
}

fn pair(app: &App, session: &Session) -> Handled {
    let [access, refresh] =
        [Use::Call, Use::Renew].map(|purpose| app.sessions.issue(session, purpose, app.ledger.now()));
    private(
        json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": CALL_SECONDS}),
    )
}

fn single(app: &App, session: &Session) -> Handled {
    let token = app.sessions.issue(session, Use::Both, app.ledger.now());
    private(json!({"data": {"message": "logged in", "token": token, "isPwdResetNeeded": false}}))
}

fn private(body: Value) -> Handled {
    Ok(reply::uncached(reply::json(&body)))
}
