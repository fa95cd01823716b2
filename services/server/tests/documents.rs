//! The generated files of `schema/`.

use std::path::Path;
use std::{env, fs};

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
