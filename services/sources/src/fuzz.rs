//! Seeded random tests of the parsers. `GPULEDGER_FUZZ_ROUNDS` makes them longer.

use fastrand::Rng;
use itertools::Itertools;

use crate::kubernetes::{hami, quantity};
use crate::slurm::gres;
use crate::{hostlist, nvidia_smi, spreadsheet};

/// Runs `round` once for each seed. A failure prints the seed that it had.
fn rounds(round: impl Fn(&mut Rng)) {
    let rounds =
        std::env::var("GPULEDGER_FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().expect("a number"));
    for seed in 0..rounds {
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| round(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

/// The text with a few pieces cut, doubled or put in.
fn mangle(text: &str, rng: &mut Rng) -> String {
    const PIECES: &str =
        "[ ] ( ) , : ; - . \" \n \r 0 é K e + \0 65535 4294967295 18446744073709551615 IDX: (null)";
    let mut chars = text.chars().collect_vec();
    for _ in 0..rng.usize(1..4) {
        let from = rng.usize(..=chars.len());
        let to = (from + rng.usize(..6)).min(chars.len());
        let put = match rng.u8(..3) {
            0 => Vec::new(),
            1 => chars[from..to].repeat(2),
            _ => rng.choice(PIECES.split(' ').collect_vec()).unwrap().chars().collect(),
        };
        chars.splice(from..to, put);
    }
    chars.into_iter().collect()
}

#[test]
fn compressed_hosts_expand_to_themselves() {
    rounds(|rng| {
        let mut number = rng.u64(..110);
        let host = |_| {
            number += rng.u64(..3);
            let (prefix, suffix) = [("hgx-", ""), ("hgx-", ""), ("r1-n", ".prod"), ("", "é")][rng.usize(..4)];
            format!("{prefix}{number:0width$}{suffix}", width = [1, 3, 3, 3][rng.usize(..4)])
        };
        let hosts = (0..12).map(host).collect_vec();
        let list = hostlist::compress(&hosts);
        assert_eq!(hostlist::expand(&list).unwrap(), hosts, "{list}");
        if let Ok(names) = hostlist::expand(&mangle("a[08-11,3]b[1-2],c", rng)) {
            assert!(
                names.len() <= hostlist::MAX_HOSTS
                    && names.iter().all(|name| !name.contains(['[', ']', ',']))
            );
        }
    });
}

#[test]
fn gres_gives_back_its_indices() {
    rounds(|rng| {
        let indices = (0..16).filter(|_| rng.bool()).chain([16]).collect_vec();
        let runs = hostlist::compress(indices.iter().map(u16::to_string)).replace(['[', ']'], "");
        let model = ["", ":h100", ":(null)", ":1g.10gb"][rng.usize(..4)];
        let text = format!("tpu:0,gpu{model}:{}(IDX:{runs}),shard:2(2/8,0/8)", indices.len());
        let all = gres::parse(&text).unwrap();
        assert_eq!((all.len(), all[0].count, &all[0].indices), (2, indices.len() as u64, &indices), "{text}");
        for gres in gres::parse(&mangle(&text, rng)).into_iter().flatten() {
            gres.meaning();
            assert!(gres.count > 0 && gres.indices.len() <= 1024);
        }
        let _ = gres::of_tres(&mangle("cpu=2,gres/gpu=4,gres/gpu:a100=3", rng));
    });
}

#[test]
fn a_quantity_has_one_value_in_every_spelling() {
    rounds(|rng| {
        let (value, decimal) =
            (rng.u64(..1 << 30), |value: u64| format!("{}.{:03}", value / 1000, value % 1000));
        for text in [
            format!("{value}"),
            format!("{value}000m"),
            format!("{}k", decimal(value)),
            format!("{value}00e-2"),
        ] {
            assert_eq!(quantity::parse(&text), Some(value), "{text}");
            assert!(quantity::parse(&mangle(&text, rng)).is_none_or(|value| value <= 1 << 53));
        }
        assert_eq!(quantity::parse(&format!("{value}.5Mi")), Some((value << 20) + (1 << 19)));
        assert_eq!(quantity::parse(&format!("{value}001m")), None);
    });
}

#[test]
fn hami_annotations_give_back_their_shares() {
    rounds(|rng| {
        let share = |rng: &mut Rng| hami::Share {
            uuid: format!("GPU-{}", rng.u8(..)).parse().unwrap(),
            memory: rng.u64(..99_999),
            cores: rng.u64(..=100),
        };
        let containers = (0..4).map(|_| (0..rng.usize(..3)).map(|_| share(rng)).collect_vec()).collect_vec();
        let spell = |share: &hami::Share| format!("{},NVIDIA,{},{}:", share.uuid, share.memory, share.cores);
        let text = containers.iter().map(|shares| shares.iter().map(spell).join("") + ";").join("");
        assert_eq!(hami::allocation(&text).unwrap(), containers, "{text}");
        let _ = hami::allocation(&mangle(&text, rng));
        for register in [
            "GPU-a,10,32768,100,NVIDIA-T4,0,true,1,mig:GPU-b,10,1,1,T4,0,false:",
            r#"[{"id":"a","index":1},{"id":"b"}]"#,
        ] {
            let devices = hami::register(&mangle(register, rng)).unwrap_or_default();
            assert!(devices.iter().map(|device| device.gpu_id.expect("a slot")).all_unique());
        }
    });
}

#[test]
fn a_mangled_table_is_read_or_refused_with_its_line() {
    rounds(|rng| {
        let sheet =
            mangle("Fleet\r\nserver;gpuId;uuid;rack\r\n\"a\";1;GPU-1;r1\r\n\r\na;2;GPU-2;r1\r\n", rng);
        let smi = mangle("index, uuid, memory.total [MiB]\n0, GPU-1, 80 MiB\n1, GPU-2, [N/A]\n", rng);
        for read in
            [spreadsheet::translate(&sheet, "fleet"), nvidia_smi::translate(&smi, &"a".parse().unwrap())]
        {
            let message = read.map_or_else(|error| format!("{error:#}"), |_| "line".into());
            assert!(message.contains("line") || message.contains("header"), "{message}");
        }
    });
}
