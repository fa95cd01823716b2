//! The search against the oracle, on random trees that fill up as the test goes.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpuledger_schema::Want;

use super::oracle::Tree;
use super::*;

const MODELS: [&str; 2] = ["A100", "L4"];
const VENDORS: [&str; 2] = ["nvidia.com/gpu", "amd.com/gpu"];

/// Few names and small amounts, so that the parts of a request compete.
struct Dice {
    rng: Rng,
    devices: usize,
    slots: Vec<u16>,
}

impl Dice {
    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn mostly_first(&mut self, names: [&'static str; 2]) -> &'static str {
        names[usize::from(self.one_in(5))]
    }

    fn amounts(&mut self, most: u64) -> Value {
        let names = [&["x"][..], &["y"], &["x", "y"]][self.rng.usize(..3)];
        names.iter().map(|&name| (name, self.rng.u64(1..=most))).collect()
    }

    fn traits(&mut self, odds: u8) -> Value {
        ["p", "q"].into_iter().filter(|_| self.one_in(odds)).collect()
    }

    fn server(&mut self) -> Value {
        self.slots = (1..=7).collect();
        self.rng.shuffle(&mut self.slots);
        let resources = if self.one_in(2) { self.amounts(3) } else { json!({}) };
        let devices = (0..self.rng.u8(2..=6)).map(|_| self.device(2)).collect_vec();
        json!({"name": "s", "resources": resources, "healthy": !self.one_in(30), "devices": devices})
    }

    fn device(&mut self, levels: u8) -> Value {
        let roll = self.rng.u8(..10);
        if roll < 3 && levels > 0 {
            let mut group = self.leaf(["switch", "numa"][usize::from(levels) - 1]);
            group["devices"] = (0..self.rng.u8(2..=3)).map(|_| self.device(levels - 1)).collect();
            return group;
        }
        let Some(slot) = self.slots.pop_if(|_| roll < 9) else { return self.leaf("nic") };
        let mut gpu = self.leaf("gpu");
        gpu["gpuId"] = json!(slot);
        gpu["model"] = json!(self.mostly_first(MODELS));
        gpu["resourceName"] = json!(self.mostly_first(VENDORS));
        if self.one_in(4) {
            gpu["devices"] = (0..self.rng.u8(1..=2)).map(|_| self.leaf("mig")).collect();
        }
        gpu
    }

    fn leaf(&mut self, kind: &str) -> Value {
        self.devices += 1;
        let resources = if self.one_in(5) { json!({}) } else { self.amounts(6) };
        let (traits, healthy) = (self.traits(2), !self.one_in(12));
        json!({"name": format!("d{}", self.devices), "kind": kind, "resources": resources, "traits": traits,
               "healthy": healthy})
    }

    fn want(&mut self) -> Value {
        let mut want =
            json!({"contiguous": self.one_in(4), "policy": self.mostly_first(["binpack", "spread"])});
        let groups = self.rng.u8(..=3);
        want["devices"] = (0..groups)
            .map(|_| {
                json!({"count": self.rng.u8(1..=2), "resources": self.amounts(3), "requires": self.traits(5),
                       "forbids": self.traits(10)})
            })
            .collect();
        want["resources"] = if self.one_in(2) { self.amounts(16) } else { json!({}) };
        if groups == 0 || self.one_in(2) {
            want["gpus"] = json!(self.rng.u8(1..=3));
        }
        if self.one_in(5) {
            want["resources"][self.mostly_first(VENDORS)] = json!(1);
        }
        if self.one_in(5) {
            want["model"] = json!(self.mostly_first(MODELS));
        }
        if self.one_in(4) {
            want["within"] = json!(self.mostly_first(["numa", "switch"]));
        }
        want
    }
}

#[test]
fn the_search_finds_a_valid_pick_whenever_brute_force_does_and_else_the_right_reason() {
    let mut seen = BTreeMap::<String, u32>::new();
    let scale = std::env::var("GPULEDGER_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    for seed in 0..120 * scale {
        let mut dice = Dice { rng: Rng::with_seed(seed), devices: 0, slots: Vec::new() };
        let server = dice.server();
        let (mut ledger, mut tree) = (fleet(json!([server])), Tree::new(&server));
        for _ in 0..30 {
            let asked = dice.want();
            let want: Want = serde_json::from_value(asked.clone()).unwrap();
            let context = format!("seed {seed}: {asked} on {server}");
            let page = ledger.candidates(&asked);
            assert_eq!(page.items.len(), usize::from(tree.fits(&want)), "{context}");
            let Some(item) = page.items.first() else {
                let (healed, anywhere) =
                    (tree.clone().healed(), Want { within: None, contiguous: false, ..want.clone() });
                let reason = page.reasons.unwrap().into_keys().exactly_one().unwrap();
                assert_eq!(reason == "unhealthy", healed.fits(&want), "{context}");
                // A server that could never take the shape is judged as if it were empty.
                let judged =
                    Some(Tree::new(&server).healed()).filter(|new| !new.fits(&want)).unwrap_or(healed);
                assert_eq!(reason == "topology", !judged.fits(&want) && judged.fits(&anywhere), "{context}");
                *seen.entry(reason).or_default() += 1;
                continue;
            };
            assert!(tree.allows(&want, &item.holds), "{context} gave {}", show(&item.holds));
            *seen.entry("fits".into()).or_default() += 1;
            if dice.one_in(6) {
                ledger.grants(dice.mostly_first(["acme", "bolt"]), asked, &show(&item.holds));
                tree.hold(&item.holds);
            }
        }
    }
    for outcome in ["fits", "unhealthy", "topology", "notEnough", "wrongModel"] {
        assert!(seen[outcome] >= 30, "the dice hardly ever lead to {outcome}: {seen:?}");
    }
}

/// `placement.json` holds small fleets and requests in this ledger's terms. Each request comes with the servers
/// that OpenStack Placement 16 answered for the same trees.
#[test]
fn every_answer_is_that_of_openstack_placement() {
    let all: Value = serde_json::from_str(include_str!("placement.json")).unwrap();
    let mut cases = 0;
    for each in all["fleets"].as_array().unwrap() {
        let (ledger, servers) = (fleet(each["servers"].clone()), each["servers"].as_array().unwrap());
        for case in each["cases"].as_array().unwrap() {
            let (asked, context) = (&case["request"], format!("{}: {}", each["name"], case["request"]));
            let page = ledger.candidates(asked);
            let found = page.items.iter().map(|item| &item.server).sorted().collect_vec();
            assert_eq!(json!(found), case["servers"], "{context}");
            assert_eq!(
                page.reasons.iter().flatten().map(|(_, n)| *n as usize).sum::<usize>(),
                servers.len() - found.len()
            );
            for item in &page.items {
                let tree = Tree::new(servers.iter().find(|spec| spec["name"] == *item.server).unwrap());
                let want = serde_json::from_value(asked.clone()).unwrap();
                assert!(tree.allows(&want, &item.holds), "{context} gave {}", show(&item.holds));
            }
            cases += 1;
        }
    }
    assert_eq!(cases, 151);
}
