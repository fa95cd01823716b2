//! The generated files of `schema/`.

use std::path::Path;
use std::{env, fs};

use gpuledger_schema::{ActionKind, Body};
use strum::VariantArray;

#[test]
fn the_generated_documents_are_current() {
    for (name, document) in gpuledger_server::documents() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../schema").join(name);
        let current = format!("{document:#}\n");
        if env::var_os("UPDATE").is_some() {
            fs::write(&file, &current).unwrap();
        }
        assert!(
            fs::read_to_string(&file).is_ok_and(|stored| stored == current),
            "schema/{name} is stale; run `UPDATE=1 cargo test --workspace --test documents`"
        );
    }
}

#[test]
fn the_examples_are_valid_and_show_every_command() {
    let Ok(Body::Batch(examples)) = Body::parse(include_bytes!("../../../schema/examples.json")) else {
        panic!("the examples are a batch");
    };
    let shown: Vec<_> = examples.into_iter().map(|example| example.unwrap().action.kind()).collect();
    for kind in ActionKind::VARIANTS {
        assert!(shown.contains(kind), "schema/examples.json lacks {kind}");
    }
}
