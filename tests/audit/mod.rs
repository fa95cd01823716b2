//! The past, the bill, and the proof and copies of the log.

mod copies;
mod damage;
mod format;
mod fuzz;
mod past;
mod usage;

use std::fs;
use std::path::{Path, PathBuf};

use gpuledger_replay::Scribe;
use gpuledger_schema::{Answer, Time};

use crate::harness::*;

const PLANES: &[&str] = &["compute", "infiniband"];

/// A history that is written before the ledger starts, at times of its own choosing.
struct Backdated(Scribe);

impl Backdated {
    /// The fabric `east`, with no grace.
    fn begin(folder: &Path, time: &str) -> Self {
        let mut past = Self(Scribe::begin(folder, time.parse().unwrap()).unwrap());
        past.send(json!({"type": "createFabric", "planes": PLANES, "graceSeconds": 0}));
        past
    }

    fn try_send(&mut self, mut command: Value) -> Answer {
        command["fabric"] = "east".into();
        self.0.send(&Scribe::ACTOR, &command.to_string()).unwrap()
    }

    #[track_caller]
    fn send(&mut self, command: Value) -> Value {
        let answer = json!(self.try_send(command));
        assert_ne!(answer["outcome"], "refused", "{answer}");
        answer
    }

    fn until(&mut self, time: &str) {
        self.0.pass(time.parse::<Time>().unwrap().micros() - self.0.now().micros()).unwrap();
    }

    fn serve(self, ledger: &mut Ledger) {
        self.0.finish().unwrap();
        ledger.restart();
    }
}

fn grant(kind: &str, tenant: &str, server: &str) -> Value {
    json!({"type": kind, "tenant": tenant, "servers": [server]})
}

fn release_all(tenant: &str) -> Value {
    json!({"type": "release", "tenant": tenant, "all": true})
}

fn token_for(admin: &Api, token: Value) -> Api {
    admin.with_token(admin.post("/v1/tokens", &token).ok()["secret"].as_str().unwrap())
}

fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

/// A command line with no ledger to ask. Each `{}` stands for a path.
#[track_caller]
fn offline(arguments: &str, paths: &[&Path]) -> Ran {
    let quoted = paths.iter().map(|path| shlex::try_quote(path.to_str().unwrap()).unwrap());
    run(&mut gpuledger(&quoted.fold(arguments.to_owned(), |line, path| line.replacen("{}", &path, 1))))
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

fn copy_folder(from: &Path, to: &Path) {
    for file in files_below(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(file).unwrap()).unwrap();
    }
}
