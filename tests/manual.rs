//! Runs the `console` blocks of the manual, and holds their output against what the page shows.
//!
//! `...` stands for any lines, and `$ cat FILE` writes the file that it shows.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use regex::Regex;

use crate::harness::*;

#[test]
fn the_readme_shows_what_happens() {
    follow(include_str!("../README.md"));
}

#[test]
fn the_first_day_shows_what_happens() {
    follow(include_str!("../docs/first-day.md"));
}

fn follow(page: &str) {
    let (ledger, folder) = (Ledger::start(), tempfile::tempdir().unwrap());
    let programs = Path::new(env!("CARGO_BIN_EXE_gpuledger")).parent().unwrap();
    // Ids end in the epoch, which is random.
    let epoch = Regex::new(r"-8[0-9a-f]{3}-80[0-9a-f]{2}-[0-9a-f]{12}").unwrap();
    let mut actual_epoch = String::new();

    let blocks = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 5);
    for step in steps {
        let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
        if let Some(file) = line.strip_prefix("cat ") {
            fs::write(folder.path().join(file), format!("{}\n", shown.trim_end())).unwrap();
            continue;
        }
        let mut shell = Command::new("sh");
        isolate(&mut shell);
        shell
            .args(["-c", &format!("exec 2>&1; {}", epoch.replace_all(line, &actual_epoch))])
            .current_dir(&folder);
        shell.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
        let ran = run(shell.env("GPULEDGER_URL", &ledger.url).env("GPULEDGER_TOKEN", &ledger.token));
        if let Some(found) = epoch.find(&ran.stdout) {
            actual_epoch = found.as_str().into();
        }

        let parts: Vec<_> = steady(shown).split("...").map(|part| regex::escape(part.trim())).collect();
        let expected = Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
        assert!(
            expected.is_match(&steady(&ran.stdout)),
            "$ {line}\n{}\nbut the page shows\n{shown}",
            ran.stdout
        );
        // Output that the page leaves out must not hide a failure.
        let may_fail = shown.contains("error") || shown.contains("not compared");
        assert!(matches!(ran.code, Some(0 | 3)) || may_fail, "$ {line}\n{}", ran.stdout);
    }
}

/// On one line, without what differs from run to run: ids, times and ages.
fn steady(output: &str) -> String {
    let varying = Regex::new(r"[0-9a-f-]{36}|\d{4}-\d\d-\d\dT[\d:.]+Z|\b\d+s\s+\d+\.\d\b").unwrap();
    varying.replace_all(output, "_").split_whitespace().collect::<Vec<_>>().join(" ")
}
