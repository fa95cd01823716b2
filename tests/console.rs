//! The web console. Its browser tests are in `services/server/console/tests`, and need Node and Chromium.

use std::path::Path;
use std::process::Command;

use reqwest::Method;

use crate::harness::*;

/// Runs one file of browser tests, which signs in with this link.
fn browse(file: &str, link: &str) {
    let console = Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/console");
    assert!(
        console.join("node_modules").is_dir(),
        "run this through ops/test, which installs the browser's driver"
    );
    let mut node = Command::new("node");
    node.current_dir(console).arg(format!("tests/{file}")).env("CONSOLE_LINK", link);
    // Each step in there has a deadline of its own.
    let ran = node.output().expect("Node is installed");
    assert!(
        ran.status.success(),
        "{}{}",
        String::from_utf8_lossy(&ran.stdout),
        String::from_utf8_lossy(&ran.stderr)
    );
}

#[test]
fn every_page_works_on_the_demo() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Process::spawn(gpuledger("demo").env("TMPDIR", scratch.path()));
    demo.wait_for_output("Ctrl-C");
    browse("demo.js", demo.stdout().split_whitespace().find(|word| word.contains("/#token=")).unwrap());
}

#[test]
fn it_follows_a_ledger_from_its_first_day() {
    let ledger = Ledger::start();
    browse("first-day.js", &format!("{}/#token={}", ledger.url, ledger.token));
}

#[test]
fn its_files_are_public_and_come_with_a_strict_policy() {
    let ledger = Ledger::start();
    let get = |path| ledger.with_token("none").request(Method::GET, path).send().unwrap();
    for (path, media_type) in [("/?from=chat", "text/html"), ("/console/main.js", "text/javascript")] {
        let response = get(path);
        let header = |name| response.headers()[name].to_str().unwrap();
        assert!(header("content-type").starts_with(media_type), "{path}");
        let policy = header("content-security-policy");
        assert!(policy.contains("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(header("x-content-type-options"), "nosniff");
    }
    for path in ["/console/nothing.js", "/console/pages", "/console/..%2Fpackage.json"] {
        assert_eq!(get(path).status(), 404, "{path}");
    }
}
