//! The console's own files. They hold no data: the console calls the public API with its user's token.

use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Method};
use axum::response::Response;
use gpuledger_schema::{Code, Refusal};
use include_dir::{Dir, include_dir};

use crate::http::reply;
use crate::{Access, Call, Route};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console/app");

/// Nothing inline, nothing from elsewhere, no framing, and no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(crate) fn routes() -> Vec<Route> {
    let page = Route::new(Method::GET, "/", Access::Public, async |_| file("index.html"));
    let others = Route::new(Method::GET, "/console/{*file}", Access::Public, async |call: Call| {
        file(&call.path::<String>("file")?)
    });
    vec![page.takes_any(), others.takes_any()]
}

fn file(path: &str) -> Result<Response, Refusal> {
    let missing = || Code::NotFound.because(format!("the console has no file {path:.200}"));
    let file = FILES.get_file(path).ok_or_else(missing)?;
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(missing()),
    };
    let mut response = reply::content(media_type, file.contents());
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // After an upgrade, old modules must not meet new ones.
        (CACHE_CONTROL, "no-cache"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(response)
}
