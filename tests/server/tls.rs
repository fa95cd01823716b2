//! TLS towards clients, and TLS and credentials towards NATS.

use std::path::Path;
use std::process::Command;

use super::*;

/// Makes `ca.crt`, and with it `own.crt` and `own.key` for 127.0.0.1.
fn make_certificates(dir: &Path) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for arguments in [
        format!("{request} -subj /CN=authority -keyout ca.key -out ca.crt"),
        format!("{request} -subj /CN=own -keyout own.key -out own.crt -CA ca.crt -CAkey ca.key {leaf}"),
    ] {
        run(Command::new("openssl").args(arguments.split(' ')).current_dir(dir)).ok();
    }
}

#[test]
fn https_serves_those_who_trust_its_certificate() {
    let mut ledger = Ledger::stopped("--tls-cert own.crt --tls-key own.key");
    let dir = ledger.dir.path().to_owned();
    make_certificates(&dir);
    ledger.spawn(ledger.serve_command().current_dir(&dir));
    ledger.process().wait_for_output("is listening on https://127.0.0.1");
    let secure = Api::new(&ledger.url.replace("http:", "https:"), &ledger.token);
    run(secure.cli_command("whoami --ca-cert ca.crt").current_dir(&dir)).ok().says("admin");
    assert!(try_send(secure.request(Method::GET, "/healthz")).is_err(), "the authority is not trusted");
    assert!(try_send(ledger.request(Method::GET, "/healthz")).is_err(), "plain text is not served");

    let mismatched = Ledger::stopped("--tls-cert own.crt --tls-key ca.key");
    run(mismatched.serve_command().current_dir(&dir)).exits(1).says("cannot use own.crt for TLS");
}

#[test]
fn plain_text_beyond_loopback_is_refused_before_anything_is_opened() {
    let data = tempfile::tempdir().unwrap();
    run(gpuledger("serve --listen 0.0.0.0:0 --data").arg(data.path())).exits(1).says("--allow-plain-text");
    assert_eq!(data.path().read_dir().unwrap().count(), 0);
}

#[test]
fn nats_is_reached_with_a_password_and_a_client_certificate() {
    let files = tempfile::tempdir().unwrap();
    make_certificates(files.path());
    let [ca, cert, key] = ["ca.crt", "own.crt", "own.key"].map(|name| files.path().join(name));
    let nats = Nats::start_with(&format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}
         authorization {{ user: ledger, password: \"s3cret@\" }}"
    ));
    let arguments = |password| {
        let url = format!("tls://ledger:{password}@127.0.0.1:{}", nats.port);
        format!("--log debug --nats {url} --nats-ca {ca:?} --nats-cert {cert:?} --nats-key {key:?}")
    };
    let mut ledger = Ledger::start_with(&arguments("s3cret%40"));
    assert!(!ledger.process().stderr().contains("s3cret"));

    ledger.arguments = arguments("wrong");
    ledger.spawn(&mut ledger.serve_command());
    ledger.process().wait_for_output("authorization violation");
    ledger.wait_for("/healthz");
    ledger.get("/readyz").refused("UNAVAILABLE");
}

#[test]
fn nats_is_reached_with_a_token_or_an_nkey() {
    let nats = Nats::start_with("authorization { token: t0ken }");
    Ledger::start_with(&format!("--nats nats://t0ken@127.0.0.1:{}", nats.port));

    let (key, seed) = (nkeys::KeyPair::new_user(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&seed, key.seed().unwrap() + "\n").unwrap();
    let nats = Nats::start_with(&format!("authorization {{ users: [{{ nkey: {} }}] }}", key.public_key()));
    Ledger::start_with(&format!("--nats {} --nats-nkey {:?}", nats.url, seed.path()));
    let mistaken = Ledger::stopped(&format!("--nats {} --nats-creds {:?}", nats.url, seed.path()));
    run(&mut mistaken.serve_command()).exits(1).says("not a credentials file");
}
