//! `cluster`: the replicated log.

use anyhow::Result;
use clap::Subcommand;

use crate::Context;
use crate::exit::Exit;

#[derive(Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self, _context: &Context) -> Result<Exit> {
        match self {}
    }
}
