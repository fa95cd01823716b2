//! Mangled copies of stored records of every kind. `GPULEDGER_FUZZ_ROUNDS` makes it longer.

use fastrand::Rng;
use gpuledger_store::{Flaw, Head, Record, Store};

use super::*;

/// Cuts, doubles or replaces a few bytes, often with the marks that begin a large number or length.
fn mangle(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        let from = rng.usize(..bytes.len());
        let to = (from + rng.usize(1..4)).min(bytes.len());
        let put = match rng.u8(..5) {
            0 => Vec::new(),
            1 => bytes[from..to].repeat(2),
            2 => vec![rng.u8(251..); to - from],
            _ => (from..to).map(|_| rng.u8(..) >> rng.u8(..8)).collect(),
        };
        bytes.splice(from..to, put);
    }
}

#[test]
fn a_mangled_record_is_refused_or_can_be_printed() {
    let (ledger, _) = format::stored();
    let store = Store::read(&ledger.data()).unwrap();
    let records: Vec<_> = store.after(Head::default()).map(Result::unwrap).collect();
    let is_read = |&seed: &u64| {
        let mut rng = Rng::with_seed(seed);
        let (bytes, hash) = rng.choice(&records).unwrap().stored().split_last_chunk::<32>().unwrap();
        let mut mangled = bytes.to_vec();
        mangle(&mut mangled, &mut rng);
        if mangled != bytes {
            assert_eq!(Record::decode([&mangled[..], hash].concat()), Err(Flaw::WrongHash), "seed {seed}");
        }
        // With a hash that fits, the decoder itself is on trial.
        mangled.extend(*blake3::hash(&mangled).as_bytes());
        let read = std::panic::catch_unwind(|| Record::decode(mangled).map(|record| json!(record.entries())));
        read.unwrap_or_else(|_| panic!("seed {seed}")).is_ok()
    };
    let rounds = setting("GPULEDGER_FUZZ_ROUNDS", 20_000);
    let read = (0..rounds).filter(is_read).count() as u64;
    assert!(0 < read && read < rounds, "{read} of {rounds} were read");
}
