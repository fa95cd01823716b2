//! The first admin token, and the files by which clients on this machine find the ledger.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tracing::{info, warn};

const VARIABLE: &str = "GPULEDGER_ADMIN_TOKEN";

/// It has no flag, which every user of the machine could read.
pub(super) fn given_token() -> Result<Option<String>> {
    env::var_os(VARIABLE).map(|token| checked(&token.to_string_lossy(), VARIABLE)).transpose()
}

/// The token in the data folder, made at the first start.
pub(super) fn kept_token(data: &Path) -> Result<String> {
    let file = data.join("admin.token");
    if !file.try_exists()? {
        write_private(&file, &gpuledger_server::new_secret())?;
        info!(file = %file.display(), "made the first admin token");
    }
    let token = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
    checked(&token, &file.to_string_lossy())
}

fn checked(token: &str, origin: &str) -> Result<String> {
    let token = token.trim();
    let usable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(usable, "{origin} must hold a token: visible ASCII characters, with no space");
    if token.len() < 16 {
        warn!("the admin token in {origin} is short enough to be guessed");
    }
    Ok(token.to_owned())
}

/// The file `url`, which exists while the ledger is served.
pub(super) struct Announced(PathBuf);

impl Announced {
    pub(super) fn new(data: &Path, url: &str) -> Result<Self> {
        let file = data.join("url");
        write_private(&file, url).map(|()| Self(file))
    }
}

impl Drop for Announced {
    fn drop(&mut self) {
        // The next start replaces a file that is left behind.
        let _ = fs::remove_file(&self.0);
    }
}

/// The file appears whole or not at all, and with mode 0600, as temporary files have.
fn write_private(file: &Path, line: &str) -> Result<()> {
    let write = || -> Result<()> {
        let mut draft = NamedTempFile::new_in(file.parent().context("it has no folder")?)?;
        writeln!(draft, "{line}")?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
