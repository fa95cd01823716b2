//! Calls to a source's API: bounded in time and size, with verified TLS, and no credential in any error.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::HeaderValue;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Identity, Method, StatusCode, Url};

use crate::Settings;
use crate::input::{self, Progress};

/// How to prove who is asking. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Credentials {
    token: Option<Secret>,
    user: Option<String>,
    password: Option<Secret>,
}

#[derive(Clone)]
enum Secret {
    Given(String),
    /// Read anew for each listing, since short-lived tokens are replaced in their file.
    InFile(PathBuf),
}

impl Credentials {
    pub fn from_env() -> Self {
        let variable =
            |name: &str| env::var(format!("GPULEDGER_SOURCE_{name}")).ok().filter(|text| !text.is_empty());
        let secret = |name: &str| {
            let file = || variable(&format!("{name}_FILE")).map(|path| Secret::InFile(path.into()));
            variable(name).map(Secret::Given).or_else(file)
        };
        Self { token: secret("TOKEN"), user: variable("USER"), password: secret("PASSWORD") }
    }
}

impl Secret {
    fn reveal(&self) -> Result<String> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::InFile(path) => Ok(String::from_utf8(read(path)?)?.trim_end_matches(['\r', '\n']).into()),
        }
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| path.display().to_string())
}

/// An answer other than success. Callers look for it in an error to tell a missing route from an outage.
#[derive(Debug, thiserror::Error)]
#[error("it answered {status}{}", hint(*.status))]
pub(crate) struct Refused {
    pub(crate) status: StatusCode,
}

fn hint(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "; check the credentials (GPULEDGER_SOURCE_TOKEN, or _USER and _PASSWORD)",
        403 => "; the account needs read access there",
        300..=399 => "; redirects are not followed, so give the final URL",
        _ => "",
    }
}

pub(crate) fn too_slow() -> anyhow::Error {
    anyhow!("it did not answer in time (see --timeout)")
}

/// The status with which a call was refused, if it got that far.
pub(crate) fn status<T>(result: &Result<T>) -> Option<u16> {
    result.as_ref().err()?.downcast_ref::<Refused>().map(|refused| refused.status.as_u16())
}

/// A URL without its query, in which some servers take a credential.
pub(crate) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub(crate) struct Http {
    client: Client,
    timeout: Duration,
    /// As the user gave it.
    pub(crate) url: Url,
    pub(crate) token: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    /// The token from logging in.
    pub(crate) session: Option<String>,
}

impl Http {
    pub(crate) fn new(url: &Url, settings: &Settings) -> Result<Self> {
        // A redirect would take the credentials that travel in a body or a header of their own elsewhere.
        let mut client = Client::builder().redirect(Policy::none()).timeout(None);
        if let Some(path) = &settings.ca {
            let roots = Certificate::from_pem_bundle(&read(path)?).ok().filter(|roots| !roots.is_empty());
            client = client
                .tls_certs_only(roots.with_context(|| format!("{} has no PEM certificate", path.display()))?);
        } else if url.scheme() == "http" {
            // Plain HTTP must work on a machine that has no certificates at all.
            client = client.tls_certs_only([]);
        }
        if let Some(path) = &settings.client_cert {
            let identity = Identity::from_pem(&read(path)?);
            client =
                client
                    .identity(identity.with_context(|| {
                        format!("{} needs a PEM certificate and its key", path.display())
                    })?);
        }
        let Credentials { token, user, password } = &settings.credentials;
        Ok(Self {
            client: client.user_agent(concat!("gpuledger/", env!("CARGO_PKG_VERSION"))).build()?,
            timeout: settings.timeout,
            url: url.clone(),
            token: token.as_ref().map(Secret::reveal).transpose()?,
            user: user.clone(),
            password: password.as_ref().map(Secret::reveal).transpose()?,
            session: None,
        })
    }

    /// The given URL's path before the first segment that `ends` accepts, and then `more`, each escaped.
    pub(crate) fn url<'a>(
        &self,
        ends: impl Fn(&str) -> bool,
        more: impl IntoIterator<Item = &'a str>,
    ) -> Url {
        let mut url = self.url.clone();
        let root: Vec<_> = self.url.path().split('/').take_while(|segment| !ends(segment)).collect();
        url.set_path(&root.join("/"));
        url.set_query(None);
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(more);
        url
    }

    pub(crate) fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url).timeout(self.timeout).header("Accept", "application/json")
    }

    /// A GET with a bearer token or basic authentication.
    pub(crate) fn standard(&self, url: Url) -> RequestBuilder {
        let request = self.request(Method::GET, url);
        match (&self.token, &self.user) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(user)) => request.basic_auth(user, self.password.as_ref()),
            (None, None) => request,
        }
    }

    pub(crate) fn get_standard(&self, url: Url) -> Result<Response> {
        let place = shown(&url);
        self.send(self.standard(url)).context(place)
    }

    /// Streams a successful reply to `read`, and names the URL in any error.
    pub(crate) fn call<T>(
        &self,
        request: RequestBuilder,
        progress: Progress,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let request = request.build().map_err(reqwest::Error::without_url)?;
        let place = shown(request.url());
        let reply = self.send(RequestBuilder::from_parts(self.client.clone(), request));
        let result =
            reply.and_then(|reply| read(&mut input::decoded(reply.take(input::DOCUMENT_BYTES), progress)));
        result.map_err(|error| self.redact(error)).context(place)
    }

    /// The body of a refusal is not shown, since servers repeat in it what they were sent.
    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let reply = request.send().map_err(|error| match error.is_timeout() {
            true => too_slow(),
            false => error.without_url().into(),
        })?;
        let status = reply.status();
        if status.is_success() { Ok(reply) } else { Err(Refused { status }.into()) }
    }

    /// A parser's complaint quotes the reply, which may quote the request.
    fn redact(&self, error: anyhow::Error) -> anyhow::Error {
        let secrets = [&self.token, &self.password, &self.session]
            .into_iter()
            .flatten()
            .filter(|secret| !secret.is_empty());
        let text = format!("{error:#}");
        let redacted = secrets.fold(text.clone(), |text, secret| text.replace(secret, "***"));
        if redacted == text || error.is::<Refused>() { error } else { anyhow!(redacted) }
    }
}

/// A header value that the HTTP libraries will not log.
pub(crate) fn sensitive(text: &str) -> Result<HeaderValue> {
    let mut value =
        HeaderValue::from_str(text).context("the token has characters that a header cannot carry")?;
    value.set_sensitive(true);
    Ok(value)
}
