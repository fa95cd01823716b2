//! The allocation part of Aviz's Fabric API, translated into commands and views.

mod changes;
mod failure;
mod inventory;
mod login;
mod operations;
mod requests;
mod sessions;
mod tenants;

use axum::http::Method;
use axum::response::{IntoResponse, Response};
use gpuledger_domain::Reader;
use gpuledger_schema::Refusal;
use serde::Serialize;

use self::failure::Failure;
pub(crate) use self::sessions::Sessions;
use crate::http::reply;
use crate::intake::to_json;
use crate::{Access, Call, Dialect, Lane, Route};

/// The Terraform provider uses none, and the SDKs the other.
const PREFIXES: [&str; 2] = ["", "/api/fm"];

const DIALECT: Dialect =
    Dialect { authenticate: login::authenticate, refuse: |refusal| Failure::from(refusal).into_response() };

type Handled = Result<Response, Failure>;

pub(crate) fn routes() -> Vec<Route> {
    let logins = [
        route(Method::POST, "/login", Access::Public, login::provider_login),
        route(Method::POST, "/refresh", Access::Public, login::provider_refresh),
        route(Method::POST, "/api/auth/logout", Access::Public, login::provider_logout),
        route(Method::POST, "/api/user/login", Access::Public, login::sdk_login),
        route(Method::POST, "/api/user/refresh", Access::Public, login::sdk_refresh),
        route(Method::POST, "/api/user/logout", Access::Public, login::sdk_logout),
    ];
    PREFIXES.into_iter().flat_map(under).chain(logins).collect()
}

/// Whoever may read a fabric gets as far as the domain, which decides on each command.
fn under(prefix: &str) -> Vec<Route> {
    let fabric = format!("{prefix}/fabrics/{{fabric}}");
    let tenant = format!("{fabric}/tenants/{{tenant}}");
    let mut routes = vec![
        route(Method::GET, format!("{prefix}/fabrics"), Access::Read, inventory::fabrics),
        route(Method::GET, format!("{fabric}/tenants"), Access::Read, tenants::list),
        route(Method::POST, format!("{fabric}/tenants"), Access::Read, changes::create_tenant),
        route(Method::GET, &tenant, Access::Read, tenants::one),
        route(Method::DELETE, &tenant, Access::Read, changes::delete_tenant),
        route(Method::PATCH, &tenant, Access::Read, changes::servers),
        route(Method::POST, format!("{tenant}/gpus"), Access::Read, changes::ports),
        route(Method::POST, format!("{tenant}/gpuAllocations"), Access::Read, changes::gpus),
        route(Method::GET, format!("{fabric}/available_servers"), Access::Read, inventory::available),
        route(Method::POST, format!("{fabric}/inventorySync"), Access::Read, inventory::sync),
        route(Method::GET, format!("{fabric}/inventoryPorts"), Access::Read, inventory::ports),
        route(Method::GET, format!("{fabric}/nmxc/inventory"), Access::Read, inventory::nvlink),
        route(Method::GET, format!("{fabric}/gpuTenantMappings"), Access::Read, inventory::mappings),
        route(Method::GET, format!("{prefix}/getAllGpusList/{{fabric}}"), Access::Read, inventory::gpus),
        route(Method::GET, format!("{prefix}/operations/{{operation}}"), Access::Read, operations::show),
    ];
    let methods = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    routes.extend(
        methods.map(|method| route(method, format!("{fabric}/{{*rest}}"), Access::Read, unsupported)),
    );
    routes
}

fn route<F>(method: Method, path: impl Into<String>, access: Access, handler: fn(Call) -> F) -> Route
where
    F: Future<Output = Handled> + Send + 'static,
{
    let answer = move |call| async move { Ok(handler(call).await.unwrap_or_else(Failure::into_response)) };
    Route::new(method, path, access, answer).takes_any().speaks(DIALECT)
}

async fn unsupported(call: Call) -> Handled {
    Err(Failure::unsupported(format!(
        "{} {:.200} is not served: gpuledger records grants and programs no switch, so network set-up such as \
         VPC peering and IP management belongs to your fabric manager",
        call.head.method,
        call.head.uri.path()
    )))
}

/// Answers with what `show` makes of the path's fabric, off the async threads.
async fn view<T: Serialize>(
    call: Call,
    show: impl FnOnce(&Call, &Reader) -> Result<T, Refusal> + Send + 'static,
) -> Handled {
    let app = call.app.clone();
    let json = app
        .run(Lane::Page, move || with_reader(&call, |reader| show(&call, reader)).map(|view| to_json(&view)));
    Ok(reply::bounded(&app, reply::JSON, json.await?)?)
}

fn with_reader<T>(call: &Call, read: impl FnOnce(&Reader) -> Result<T, Refusal>) -> Result<T, Refusal> {
    let (now, state) = (call.app.ledger.now(), call.app.ledger.state());
    read(&state.read(now, call.caller(), &call.path("fabric")?)?)
}
