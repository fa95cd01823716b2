//! Outside formats and APIs, each turned into a gpuledger sync command.
//!
//! Every source has two halves: one gathers documents from files or over HTTP, and a pure one translates
//! them. A read that fails anywhere gives no reading at all, since a partial list would say that the rest
//! is free.

mod draft;
mod fabric_manager;
pub mod hostlist;
mod http;
mod input;
mod json_stream;
mod kubernetes;
mod native;
mod nvidia_smi;
mod reading;
mod slurm;
mod spreadsheet;
mod table;
mod ufm;

#[cfg(test)]
mod fuzz;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use fabric_manager::{FabricManager, Reclaim};
use gpuledger_schema::{FabricName, Name, ServerName, Time};
pub use http::Credentials;
use http::Http;
pub use input::{Input, Progress};
pub use reading::Reading;
use strum::{Display, EnumString, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    Json,
    Csv,
    NvidiaSmi,
    Kubernetes,
    Slurm,
    FabricManager,
    Ufm,
}

/// What to read, and how.
#[derive(Clone)]
pub struct Settings {
    pub kind: Kind,
    pub fabric: FabricName,
    /// Files, or one URL. Kubernetes without any is read through a kubeconfig.
    pub inputs: Vec<Input>,
    /// The server that `nvidia-smi` ran on.
    pub server: Option<ServerName>,
    /// More Kubernetes resource names that count whole devices.
    pub accelerators: Vec<Name>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub credentials: Credentials,
    /// PEM certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// A PEM certificate and its key.
    pub client_cert: Option<PathBuf>,
    /// For each request, with its reply.
    pub timeout: Duration,
}

impl Settings {
    pub fn new(kind: Kind, fabric: FabricName, inputs: Vec<Input>) -> Self {
        Self {
            kind,
            fabric,
            inputs,
            server: None,
            accelerators: Vec::new(),
            kubeconfig: None,
            context: None,
            credentials: Credentials::default(),
            ca: None,
            client_cert: None,
            timeout: Duration::from_secs(60),
        }
    }
}

/// A source that can be read again and again. Reading blocks, and over HTTP it needs the program to
/// have installed a `rustls` provider.
pub struct Source {
    settings: Settings,
    /// Kept from one read to the next, so that polling does not log in each time.
    fabric_manager: Option<FabricManager>,
}

impl Source {
    /// Refuses settings that cannot work, without touching any input.
    pub fn new(settings: Settings) -> Result<Self> {
        let Settings { kind, inputs, .. } = &settings;
        let (is_kubernetes, is_smi) = (*kind == Kind::Kubernetes, *kind == Kind::NvidiaSmi);
        ensure!(is_kubernetes || !inputs.is_empty(), "--from {kind} needs a file, `-` or a URL");
        ensure!(
            inputs.len() < 2 || inputs.iter().all(|input| input.url().is_none()),
            "give files or one URL"
        );
        ensure!(inputs.iter().filter(|&input| *input == Input::Stdin).count() < 2, "give `-` only once");
        ensure!(
            !is_smi || (settings.server.is_some() && inputs.len() == 1),
            "nvidia-smi does not name its host: give --server NAME and that server's one file"
        );
        ensure!(is_smi || settings.server.is_none(), "--server goes with --from nvidia-smi");
        ensure!(
            is_kubernetes || settings.accelerators.is_empty(),
            "--accelerator goes with --from kubernetes"
        );
        ensure!(
            inputs.is_empty() || (settings.kubeconfig.is_none() && settings.context.is_none()),
            "--kubeconfig and --context go with --from kubernetes, in place of an input"
        );
        Ok(Self { settings, fabric_manager: None })
    }

    /// One reading for each file that stands alone, else one for all inputs together.
    pub fn read(&mut self, progress: Progress) -> Result<Vec<Reading>> {
        let inputs = self.settings.inputs.clone();
        match self.settings.kind {
            Kind::Json | Kind::Csv => {
                inputs.chunks(1).map(|input| self.read_together(input, progress)).collect()
            }
            _ => Ok(vec![self.read_together(&inputs, progress)?]),
        }
    }

    /// The Fabric Manager that was last read from a URL.
    pub fn fabric_manager(&mut self) -> Option<&mut FabricManager> {
        self.fabric_manager.as_mut()
    }

    fn read_together(&mut self, inputs: &[Input], progress: Progress) -> Result<Reading> {
        let settings = &self.settings;
        let began = inputs
            .iter()
            .map(|input| input.modified().unwrap_or_else(Time::now))
            .min()
            .unwrap_or_else(Time::now);
        let url = inputs.first().and_then(Input::url);
        let files = input::Files { inputs, settings, progress };
        let http = |url| Http::new(url, settings);
        let mut reading = match (settings.kind, url) {
            (Kind::Json, _) => files.only(|text, stem| native::translate(text, stem, &settings.fabric))?,
            (Kind::Csv, _) => files.only(spreadsheet::translate)?,
            (Kind::NvidiaSmi, _) => {
                let server = settings.server.as_ref().context("give --server")?;
                files.only(|text, _| nvidia_smi::translate(text, server))?
            }
            (Kind::Kubernetes, Some(url)) => kubernetes::from_url(&http(url)?, settings, progress)?,
            (Kind::Kubernetes, None) if inputs.is_empty() => kubernetes::from_kubeconfig(settings, progress)?,
            (Kind::Kubernetes, None) => kubernetes::from_files(&files)?,
            (Kind::Slurm, Some(url)) => slurm::from_url(&http(url)?, progress)?,
            (Kind::Slurm, None) => slurm::from_files(&files)?,
            (Kind::Ufm, Some(url)) => ufm::from_url(&http(url)?, progress)?,
            (Kind::Ufm, None) => ufm::from_files(&files)?,
            (Kind::FabricManager, Some(url)) => {
                let manager = FabricManager::new(http(url)?, &settings.fabric, self.fabric_manager.take());
                self.fabric_manager.insert(manager).read(progress)?
            }
            (Kind::FabricManager, None) => fabric_manager::from_files(&files)?,
        };
        reading.fields.observed_at.get_or_insert(began);
        Ok(reading)
    }
}
