//! Listing a running cluster, page by page.

use std::collections::HashSet;
use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use reqwest::StatusCode;

use super::Cluster;
use crate::http::{self, Http, Refused};
use crate::input::Progress;
use crate::{Reading, Settings};

const PAGE_ITEMS: u32 = 500;
/// Far more than the 300 that the largest supported cluster needs.
const MOST_PAGES: usize = 20_000;
/// How often to start again when the server has forgotten the snapshot being listed.
const ATTEMPTS: usize = 3;
const DRA_VERSIONS: [&str; 4] = ["v1", "v1beta2", "v1beta1", "v1alpha3"];

/// Takes a page, and returns the token of the next.
type PageReader<'a> = &'a mut dyn FnMut(&mut dyn Read) -> Result<String>;
/// Fetches the page of a path that a token names.
type Fetch<'a> = &'a dyn Fn(&str, &str, PageReader) -> Result<String>;

/// An API server that needs no kubeconfig, such as `kubectl proxy`.
pub(crate) fn from_url(http: &Http, settings: &Settings, progress: Progress) -> Result<Reading> {
    read(settings, &|path, token, page| {
        let mut url = http.url(|segment| segment == "api", path.split('/').skip(1));
        url.query_pairs_mut().append_pair("limit", &PAGE_ITEMS.to_string());
        if !token.is_empty() {
            url.query_pairs_mut().append_pair("continue", token);
        }
        http.call(http.standard(url), progress, page)
    })
}

pub(crate) fn from_kubeconfig(settings: &Settings, progress: Progress) -> Result<Reading> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (client, server) = runtime.block_on(connect(settings))?;
    read(settings, &|path, token, page| {
        let continue_token = Some(token.to_owned()).filter(|token| !token.is_empty());
        let request = kube::core::Request::new(path)
            .list(&ListParams { continue_token, ..ListParams::default().limit(PAGE_ITEMS) })?;
        let reply = runtime
            .block_on(async { tokio::time::timeout(settings.timeout, client.request_text(request)).await });
        let result = match reply {
            Ok(Ok(text)) => {
                progress(text.len() as u64);
                page(&mut text.as_bytes())
            }
            Ok(Err(kube::Error::Api(status))) => {
                Err(Refused { status: StatusCode::from_u16(status.code)? }.into())
            }
            Ok(Err(error)) => Err(without_quotes(error.into())),
            Err(_) => Err(http::too_slow()),
        };
        result.with_context(|| format!("{server}{path}"))
    })
}

/// Returns the client and the server's address.
async fn connect(settings: &Settings) -> Result<(Client, String)> {
    let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
    let config = async {
        anyhow::Ok(match (&settings.kubeconfig, &settings.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    };
    let mut config = config.await.map_err(without_quotes).context("the kubeconfig cannot be used")?;
    ensure!(
        !config.accept_invalid_certs || settings.ca.is_some(),
        "the kubeconfig turns off TLS verification; give the cluster's CA with --source-ca"
    );
    if let Some(path) = &settings.ca {
        use rustls::pki_types::{CertificateDer, pem::PemObject};
        let pem = http::read(path)?;
        let roots = CertificateDer::pem_slice_iter(&pem).map(|root| root.map(|root| root.to_vec()));
        config.root_cert = Some(roots.collect::<Result<_, _>>().with_context(|| path.display().to_string())?);
        (config.root_cert_file, config.accept_invalid_certs) = (None, false);
    }
    let url = &config.cluster_url;
    let server =
        format!("{}{}", url.host().unwrap_or_default(), url.port().map_or_default(|port| format!(":{port}")));
    Ok((Client::try_from(config).map_err(|error| without_quotes(error.into()))?, server))
}

/// The library's errors go on to quote the kubeconfig, or what a login plugin printed, with any token there.
fn without_quotes(error: anyhow::Error) -> anyhow::Error {
    // A path is the one thing that it puts in both kinds of quotes.
    let text = format!("{error:#}").replace("'\"", "'").replace("\"'", "'");
    anyhow!("{}", text.split(['\n', '{', '"']).next().unwrap_or_default().trim_end())
}

fn read(settings: &Settings, fetch: Fetch) -> Result<Reading> {
    let mut attempt = 1;
    loop {
        let mut cluster = Cluster::new(&settings.accelerators);
        let listed = list_all(&mut cluster, fetch);
        // The token that comes with a 410 leads into another snapshot, so every page is dropped instead.
        if http::status(&listed) != Some(410) || attempt == ATTEMPTS {
            return listed.and_then(|()| cluster.translate());
        }
        attempt += 1;
    }
}

fn list_all(cluster: &mut Cluster, fetch: Fetch) -> Result<()> {
    list(cluster, "/api/v1/nodes", fetch)??;
    list(cluster, "/api/v1/pods", fetch)??;
    for resource in ["resourceslices", "resourceclaims", "devicetaintrules"] {
        for version in DRA_VERSIONS {
            let first_page = list(cluster, &format!("/apis/resource.k8s.io/{version}/{resource}"), fetch)?;
            match http::status(&first_page) {
                Some(404) => continue,
                Some(403) if resource == "devicetaintrules" => {}
                Some(403) => cluster
                    .draft
                    .warn_of("the account may not list these, so DRA devices were not read", resource),
                _ => first_page?,
            }
            break;
        }
    }
    Ok(())
}

/// The inner error is that of the first page, after which nothing has been added.
fn list(cluster: &mut Cluster, path: &str, fetch: Fetch) -> Result<Result<()>> {
    let mut page = |token: &str| fetch(path, token, &mut |reader| cluster.add_document(reader));
    let mut token = match page("") {
        Ok(token) => token,
        Err(error) => return Ok(Err(error)),
    };
    let mut seen = HashSet::new();
    // A page may be short or empty: only an empty token ends the list.
    while !token.is_empty() {
        ensure!(seen.insert(token.clone()) && seen.len() < MOST_PAGES, "{path}: its pages never end");
        token = page(&token)?;
    }
    Ok(Ok(()))
}
