//! The machinery of HTTP, which serves a table of routes. Of those it singles out two: commands skip the
//! router, and the probe of life is answered even when there are too many connections.

mod call;
mod listen;
mod openapi;
pub(crate) mod reply;
mod route;
mod router;

pub(crate) use call::Call;
pub(crate) use listen::Listener;
pub use listen::{Listen, Tls};
pub use openapi::documents;
pub(crate) use openapi::openapi;
pub(crate) use route::Dialect;
pub use route::{Access, Route};
