//! Tokens, and who a token says that its bearer is.

use axum::http::{Method, StatusCode};
use axum::response::Response;
use gpuledger_schema::{Caller, Name, NewToken, Page, Query, Refusal, TokenView};
use tracing::info;

use super::views::answer;
use crate::app::hash;
use crate::http::reply;
use crate::{Access, Call, Lane, Route, new_secret};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/v1/whoami", Access::Token, async |call: Call| {
            Ok(reply::json(&**call.caller()))
        })
        .named("whoami", "The name, role and scope of the caller's token")
        .replies::<Caller>(),
        Route::new(Method::GET, "/v1/tokens", Access::Administer, |call| {
            answer(call, Lane::Page, |it| it.state.tokens(it.query))
        })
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

async fn create(mut call: Call) -> Result<Response, Refusal> {
    let token: NewToken = call.json().await?;
    let secret = new_secret();
    let mut view = call.app.ledger.create_token(call.caller(), token, hash(&secret)).await?;
    info!(name = %view.name, role = %view.role, by = %call.caller().name, "created a token");
    view.secret = Some(secret);
    Ok(reply::uncached(reply::json(&view)))
}

async fn revoke(call: Call) -> Result<Response, Refusal> {
    let name: Name = call.path("name")?;
    call.app.ledger.revoke_token(call.caller(), name.clone()).await?;
    info!(%name, by = %call.caller().name, "revoked a token");
    Ok(Response::default())
}
