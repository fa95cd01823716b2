//! The files in `ops/deploy`, as far as they can be held against the binary.

use std::path::Path;

use crate::harness::*;

#[test]
fn every_variable_that_they_set_is_one_that_serve_reads() {
    let help = run(&mut gpuledger("serve --help")).ok().stdout;
    let variables = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_uppercase() && c != '_');
        words.filter(|word| word.starts_with("GPULEDGER_") && !word.ends_with('_')).map(Into::into).collect()
    };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../ops/deploy");
    for file in ["Dockerfile", "compose.yaml", "gpuledger.service", "kubernetes/statefulset.yaml"] {
        let set = variables(&std::fs::read_to_string(folder.join(file)).unwrap());
        assert!(!set.is_empty(), "{file}");
        for variable in set {
            assert!(variables(&help).contains(&variable), "{file} sets {variable}");
        }
    }
}
