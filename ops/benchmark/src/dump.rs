//! Reading what `kubectl get nodes,pods -A -o json` prints for 5,000 nodes and 150,000 pods.

use std::fs::{self, File};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::servers::gpuledger;
use crate::table;

pub(crate) async fn measure() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (dump, figures) = (folder.path().join("dump.json"), folder.path().join("figures"));
    table::header("A Kubernetes dump", &["Form", "Size", "Time", "MB a second", "Peak memory"]);
    for (form, flags) in
        [("indented, as kubectl prints it", &[][..]), ("compact, as the API sends it", &["--compact"])]
    {
        let generator = gpuledger()?.with_file_name("examples/kubernetes_dump");
        ensure!(Command::new(generator).args(flags).stdout(File::create(&dump)?).status().await?.success());
        File::open(&dump)?.sync_all()?;

        let mut read = Command::new("time");
        read.args(["--format", "%e %M", "--output"]).arg(&figures).arg(gpuledger()?);
        read.args(["sync", "--fabric", "east", "--from", "kubernetes", "--print"])
            .arg(&dump)
            .stdout(Stdio::null());
        ensure!(read.status().await?.success(), "the dump was not read");
        let figures = fs::read_to_string(&figures)?;
        let (seconds, kibibytes) = figures.trim().split_once(' ').context("GNU time gave no figures")?;
        let (seconds, megabytes) = (seconds.parse::<f64>()?, dump.metadata()?.len() as f64 / 1e6);
        let peak = format!("{} MiB", kibibytes.parse::<u64>()? >> 10);
        table::row([
            form.into(),
            format!("{megabytes:.0} MB"),
            format!("{seconds} s"),
            table::count(megabytes / seconds),
            peak,
        ]);
    }
    Ok(())
}
