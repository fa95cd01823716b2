//! `export` and `import`, `backup` and `restore`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use gpuledger_replay::{Chunks, Error, Mark, Revived, backup, export};
use gpuledger_schema::Query;

use super::job::{Bar, Source, download};
use super::proof::place;
use crate::output;
use crate::{Context, show};

/// Write the whole log to standard output as JSON Lines
#[derive(Args)]
#[command(
    after_help = "It needs an admin's token, and holds the hashes of all tokens. Unless the exit status is 0,
the output is not whole.

Examples:
  gpuledger export > ledger.jsonl
  gpuledger export --data /var/lib/gpuledger | zstd -o ledger.jsonl.zst"
)]
pub(crate) struct Export {
    #[command(flatten)]
    source: Source,
}

impl Export {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let last = match self.source.open()? {
            Some(store) => print(Chunks::new(&store, export::Lines::default()).into_reader(&store)),
            None => download(context, "export", &Query::new(), print).await,
        }?;
        output::note(format_args!("exported the log up to {}, hash {}", place(&last), last.hash));
        Ok(())
    }
}

fn print(lines: impl BufRead) -> Result<Mark> {
    let (bar, stdout) = (Bar::new("exporting"), BufWriter::with_capacity(256 << 10, io::stdout().lock()));
    export::copy(lines, stdout, |progress| bar.show(progress)).map_err(|error| match error {
        Error::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            anyhow::anyhow!("the export is cut off: its reader has gone")
        }
        error => error.into(),
    })
}

/// Make a ledger of an export, in an empty folder
#[derive(Args)]
#[command(after_help = "An edited, missing or moved line is refused, and the folder is then left as it was.

Examples:
  gpuledger import --data /var/lib/gpuledger ledger.jsonl
  gpuledger import --data /var/lib/gpuledger - < ledger.jsonl")]
pub(crate) struct Import {
    /// The new ledger's folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// What `export` wrote, or - for standard input
    file: PathBuf,
}

impl Import {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let Self { data, file } = self;
        let input: Box<dyn BufRead> = match file.to_str() {
            Some("-") => Box::new(io::stdin().lock()),
            _ => Box::new(BufReader::new(File::open(&file).with_context(|| file.display().to_string())?)),
        };
        let bar = Bar::new("importing");
        announce(context, &data, &export::import(input, &data, move |progress| bar.show(progress))?)
    }
}

/// Copy the running ledger's log into an empty folder on this machine
#[derive(Args)]
#[command(
    after_help = "It needs an admin's token. Commands go on meanwhile, and each record is checked as it arrives.

Example:
  gpuledger backup /backups/2027-01-05"
)]
pub(crate) struct Backup {
    /// A new or empty folder
    #[arg(value_name = "DEST")]
    folder: PathBuf,
}

impl Backup {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (folder, bar) = (self.folder.clone(), Bar::new("copying"));
        let receive = move |stream| Ok(backup::receive(stream, &folder, |progress| bar.show(progress))?);
        let last = download(context, "backup", &Query::new(), receive).await?;
        if context.json {
            return output::json(&last);
        }
        output::line(format_args!("{} holds the backup", self.folder.display()))?;
        show::facts([("head", place(&last)), ("hash", last.hash)])
    }
}

/// Make a ledger of a backup, in an empty folder
#[derive(Args)]
#[command(after_help = "Example:\n  gpuledger restore --data /var/lib/gpuledger /backups/2027-01-05")]
pub(crate) struct Restore {
    /// The new ledger's folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// What `backup` made, or a stopped ledger's folder
    from: PathBuf,
}

impl Restore {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let bar = Bar::new("restoring");
        announce(
            context,
            &self.data,
            &backup::restore(&self.from, &self.data, move |progress| bar.show(progress))?,
        )
    }
}

fn announce(context: &Context, data: &Path, revived: &Revived) -> Result<()> {
    let Revived { head, epoch } = revived;
    if context.json {
        output::json(revived)?;
    } else {
        let data = output::shell_word(&data.to_string_lossy()).into_owned();
        output::line(format_args!("the ledger is ready; start it with `gpuledger serve --data {data}`"))?;
        output::line(format_args!(
            "clients on this machine find it, and its new admin token, with GPULEDGER_DATA={data}"
        ))?;
        show::facts([("head", place(head)), ("hash", head.hash.clone()), ("new epoch", epoch.to_string())])?;
    }
    output::note(
        "warning: a token that was revoked after this copy was made is valid again; check `gpuledger token list`",
    );
    Ok(())
}
