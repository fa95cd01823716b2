//! Tokens, and who a token says that its bearer is.

use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;
use gpuledger_schema::{Caller, Code, Name, NewToken, Page, Query, Refusal, TokenView};
use tracing::info;

use super::views::{Viewing, answer};
use crate::app::{ADMIN, hash};
use crate::http::reply;
use crate::{Access, Call, Lane, Route, new_secret};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/v1/whoami", Access::Token, async |call: Call| {
            Ok(reply::json(&**call.caller()))
        })
        .named("whoami", "The name, role and scope of the caller's token")
        .replies::<Caller>(),
        Route::new(Method::GET, "/v1/tokens", Access::Administer, |call| answer(call, Lane::Page, list))
            .named("listTokens", "Tokens, without their secrets")
            .takes::<Query>(&["limit", "cursor"])
            .replies::<Page<TokenView>>(),
        Route::new(Method::POST, "/v1/tokens", Access::Administer, create)
            .named("createToken", "Make a token. Only this reply shows its secret")
            .body::<NewToken>()
            .status(StatusCode::CREATED)
            .replies::<TokenView>(),
        Route::new(Method::DELETE, "/v1/tokens/{name}", Access::Administer, revoke)
            .named("revokeToken", "End a token, and the event streams that it has open")
            .status(StatusCode::NO_CONTENT),
    ]
}

fn list(&Viewing { state, query, .. }: &Viewing) -> Result<Page<TokenView>, Refusal> {
    let (mut items, limit) = (state.tokens(), query.page_size()?);
    items.retain(|token| Some(token.name.as_str()) > query.cursor.as_deref());
    let next = (items.len() > limit).then(|| items[limit - 1].name.to_string());
    items.truncate(limit);
    Ok(Page { items, next, seq: state.seq(), epoch: state.epoch(), reasons: None })
}

async fn create(mut call: Call) -> Result<Response, Refusal> {
    let token: NewToken = call.json().await?;
    if matches!(token.name.as_str(), "." | "..") {
        return Err(Code::InvalidCommand.because("name: no URL could revoke this token; choose another"));
    }
    let secret = new_secret();
    let mut view = call.app.ledger.create_token(call.caller(), token, hash(&secret)).await?;
    info!(name = %view.name, role = %view.role, by = %call.caller().name, "created a token");
    view.secret = Some(secret);
    let mut response = reply::json(&view);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

async fn revoke(call: Call) -> Result<Response, Refusal> {
    let name: Name = call.path("name")?;
    if name == ADMIN {
        let way = "change GPULEDGER_ADMIN_TOKEN or delete admin.token, then restart";
        return Err(
            Code::Forbidden.because(format!("the first admin token is not in the log; to replace it, {way}"))
        );
    }
    call.app.ledger.revoke_token(call.caller(), name.clone()).await?;
    info!(%name, by = %call.caller().name, "revoked a token");
    Ok(Response::default())
}
