//! Where the ledger is, and which token it may be shown.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, Url, redirect};

use super::Client;
use crate::parse;

const DEFAULT_URL: &str = "http://127.0.0.1:8089";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Where `serve` keeps a ledger by default. It is the same from every working folder, so clients find it.
pub(crate) fn default_data_dir() -> PathBuf {
    let shared = variable("XDG_DATA_HOME").map(PathBuf::from);
    shared.or_else(|| Some(env::home_dir()?.join(".local/share"))).unwrap_or_default().join("gpuledger")
}

#[derive(Args)]
pub(crate) struct Connection {
    /// The ledger to call [default: this machine's]
    #[arg(long, global = true, env = "GPULEDGER_URL", hide_env_values = true, value_parser = url)]
    url: Option<Url>,
    /// Read the token from a file instead of GPULEDGER_TOKEN
    #[arg(long, global = true, env = "GPULEDGER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Also trust the certificate authorities in this PEM file when calling the ledger
    #[arg(long, global = true, env = "GPULEDGER_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// How long to retry while the ledger is unavailable
    #[arg(long, global = true, env = "GPULEDGER_RETRY_FOR", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = parse::seconds)]
    retry_for: u32,
}

struct Token {
    secret: String,
    file: Option<PathBuf>,
}

impl Connection {
    pub(crate) fn open(&self) -> Result<Client> {
        let url = self.url.clone().map_or_else(local_url, Ok)?;
        let token = match (&self.token_file, variable("GPULEDGER_TOKEN")) {
            (Some(file), _) => read_token(file)?,
            (None, Some(secret)) => Token { secret, file: None },
            (None, None) => local_token(&url)?,
        };
        self.open_as(url, token)
    }

    /// The flags that another command needs, beyond the environment, to reach the same ledger.
    pub(crate) fn flags(&self) -> Vec<(&'static str, String)> {
        let typed_url = self.url.clone().filter(|given| {
            variable("GPULEDGER_URL").and_then(|text| url(&text).ok()).as_ref() != Some(given)
        });
        let typed_file = |file: &Option<PathBuf>, name| {
            file.as_ref()
                .map(|file| file.display().to_string())
                .filter(|file| variable(name).as_ref() != Some(file))
        };
        let flags = [
            ("url", typed_url.map(String::from)),
            ("token-file", typed_file(&self.token_file, "GPULEDGER_TOKEN_FILE")),
            ("ca-cert", typed_file(&self.ca_cert, "GPULEDGER_CA_CERT")),
        ];
        flags.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    fn open_as(&self, url: Url, token: Token) -> Result<Client> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.secret.trim()))
            .context("the token has a character that no token has")?;
        bearer.set_sensitive(true);
        let mut http = reqwest::Client::builder()
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .user_agent(concat!("gpuledger/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        if url.scheme() == "http" {
            // Loading the system's authorities is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        } else if let Some(file) = &self.ca_cert {
            let pem = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            let authorities = Certificate::from_pem_bundle(&pem)?;
            ensure!(!authorities.is_empty(), "{} holds no PEM certificate", file.display());
            http = http.tls_certs_merge(authorities);
        }
        let retry_for = Duration::from_secs(self.retry_for.into());
        Ok(Client { http: http.build()?, url, retry_for, token_file: token.file })
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("use a URL such as https://ledger.example.com:8089")?;
    ensure!(!url.authority().contains('@'), "the token goes in GPULEDGER_TOKEN, not in the URL");
    Ok(url)
}

fn local_file(name: &str) -> PathBuf {
    variable("GPULEDGER_DATA").map_or_else(default_data_dir, PathBuf::from).join(name)
}

/// Where this machine's ledger says that it listens.
fn local_url() -> Result<Url> {
    url(fs::read_to_string(local_file("url")).as_deref().unwrap_or(DEFAULT_URL).trim())
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}

/// The admin token of this machine's ledger, which goes to that ledger alone: even another loopback port
/// may be a tunnel to anywhere.
fn local_token(url: &Url) -> Result<Token> {
    let local = local_url()?;
    let is_ours = url.origin() == local.origin() || is_loopback(url) && url.port() == local.port();
    ensure!(is_ours, "set GPULEDGER_TOKEN to a token of the ledger at {url}");
    let file = local_file("admin.token");
    variable("GPULEDGER_ADMIN_TOKEN")
        .map_or_else(|| read_token(&file), |secret| Ok(Token { secret, file: None }))
        .context(
            "no token: set GPULEDGER_URL and GPULEDGER_TOKEN, or start a ledger here with `gpuledger serve`",
        )
}

fn read_token(file: &Path) -> Result<Token> {
    let secret = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Token { secret, file: Some(file.to_owned()) })
}
