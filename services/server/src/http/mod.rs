//! The machinery of HTTP, which knows no particular route.

mod call;
mod listen;
mod openapi;
pub(crate) mod reply;
mod route;
mod router;

pub use call::Call;
pub(crate) use listen::Listener;
pub use listen::{Listen, Tls};
pub use openapi::documents;
pub(crate) use openapi::openapi;
pub use route::{Access, Dialect, Route};
