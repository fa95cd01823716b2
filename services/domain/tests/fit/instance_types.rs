//! Names, sizes and parts.

use super::*;

impl Ledger {
    /// Each as `NAME AVAILABLE RESOURCES`, read in pages of two.
    pub(crate) fn types(&self) -> Vec<String> {
        let query = |cursor| Query { limit: Some(2), cursor, ..Query::default() };
        let page = |cursor| self.read().instance_types(&query(cursor)).unwrap();
        let pages = std::iter::successors(Some(page(None)), |last| last.next.clone().map(Some).map(page));
        let items = pages.flat_map(|page| page.items).map(|item| {
            let resources = item.resources.iter().map(|(name, amount)| format!(" {name}={amount}"));
            format!("{} {}{}", item.name, item.available, resources.format(""))
        });
        items.collect()
    }
}

/// A product as the driver prints it, then its family and, where the name tells, its board.
const PRODUCTS: &str = "
    NVIDIA A100-SXM4-40GB                        | A100 A100-40GB-SXM
    NVIDIA A100-SXM4-80GB                        | A100 A100-80GB-SXM
    NVIDIA A100-PCIE-40GB                        | A100 A100-40GB-PCIE
    NVIDIA A100 80GB PCIe                        | A100 A100-80GB-PCIE
    NVIDIA H100 80GB HBM3                        | H100 H100-80GB-SXM
    NVIDIA H100 PCIe                             | H100 H100-80GB-PCIE
    NVIDIA H100 NVL                              | H100 H100-94GB-PCIE
    NVIDIA H200                                  | H200 H200-141GB-SXM
    NVIDIA H200 NVL                              | H200 H200-141GB-PCIE
    NVIDIA GH200 480GB                           | GH200 GH200-96GB
    NVIDIA B200                                  | B200 B200-180GB-SXM
    NVIDIA GB200                                 | GB200 GB200-186GB
    NVIDIA GB300                                 | GB300 GB300-279GB
    NVIDIA L4                                    | L4 L4-24GB-PCIE
    NVIDIA L40                                   | L40 L40-48GB-PCIE
    NVIDIA L40S                                  | L40S L40S-48GB-PCIE
    NVIDIA A10                                   | A10 A10-24GB-PCIE
    NVIDIA A10G                                  | A10G A10G-24GB-PCIE
    Tesla T4                                     | T4 T4-16GB-PCIE
    Tesla V100-SXM2-16GB                         | V100 V100-16GB-SXM
    Tesla V100-PCIE-32GB                         | V100 V100-32GB-PCIE
    NVIDIA RTX PRO 6000 Blackwell Server Edition | RTXPRO6000 RTXPRO6000-96GB-PCIE
    GRID A100-10C                                | A100-10C
    NVIDIA A16-4Q                                | A16-4Q
    AMD Instinct MI300X OAM                      | MI300X MI300X-192GB-OAM
    AMD Instinct MI300X VF                       | MI300X MI300X-192GB-OAM
    HL-225                                       | GAUDI2 GAUDI2-96GB-OAM
    NVIDIA-Tesla V100-PCIE-32GB                  | V100 V100-32GB-PCIE
    NVIDIA-NVIDIA L40S                           | L40S L40S-48GB-PCIE
    Tesla T4-SHARED                              | T4 T4-16GB-PCIE
    NVIDIA A100-SXM4-40GB-MIG-1g.5gb-SHARED      | A100-40GB-SXM-MIG-1g-5gb A100-MIG-1g-5gb
    NVIDIA H200-MIG-1g.18gb                      | H200-141GB-SXM-MIG-1g-18gb H200-MIG-1g-18gb
    h100                                         | H100
    h200                                         | H200
    a100_80gb                                    | A100 A100-80GB
    rtx8000                                      | RTX8000
    Quadro RTX 8000                              | RTX8000
    NVIDIA GeForce RTX 3080 Ti                   | RTX3080TI
    Frobnitz Z9 64GB                             | FROBNITZ-Z9 FROBNITZ-Z9-64GB
    Frobnitz Z10 (rev 2)                         | FROBNITZ-Z10-REV-2
    NVIDIA                                       | NVIDIA
    80GB                                         | 80GB
    ???                                          | ???
";

#[test]
fn each_product_has_the_same_names_in_every_spelling_and_answers_to_them() {
    for (product, names) in PRODUCTS.lines().filter_map(|line| line.split_once('|')) {
        let product = product.trim();
        for model in [product.to_owned(), product.replace(' ', "-"), product.replace(' ', "_").to_lowercase()]
        {
            let ledger = fleet(json!([{"name": "a", "gpus": 1, "model": model}]));
            assert_eq!(
                ledger.types(),
                names.split_whitespace().map(|name| format!("{name}_1x 1")).collect_vec()
            );
            for name in names.split_whitespace().chain([product]) {
                assert_eq!(ledger.servers_for(&json!({"gpus": 1, "model": name})), ["a"], "{name}");
                assert_eq!(
                    ledger.servers_for(&json!({"instanceType": format!("{name}_1x")})),
                    ["a"],
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn a_name_matches_no_other_family_board_or_slice() {
    let models = ["NVIDIA A10", "NVIDIA A10G", "NVIDIA A100-SXM4-40GB", "NVIDIA A100 80GB PCIe", "a100"];
    let slices = ["GRID A100-10C", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"];
    let servers = models.iter().chain(&slices).enumerate();
    let ledger = fleet(
        servers.map(|(at, model)| json!({"name": at.to_string(), "gpus": 1, "model": model})).collect(),
    );
    let matches = |model: Value| ledger.servers_for(&json!({"gpus": 1, "model": model})).concat();
    assert_eq!(matches(json!("A10")), "0");
    assert_eq!(matches(json!("a100")), "234");
    assert_eq!(matches(json!("A100-80GB")), "3");
    assert_eq!(matches(json!("A100-80GB-SXM")), "");
    assert_eq!(matches(json!(["A100-SXM", "A10G"])), "12");
}

#[test]
fn sizes_are_powers_of_two_or_the_full_server_and_a_fault_adds_none() {
    let mut ledger = fleet(json!([
        {"name": "six", "gpus": 6, "model": "l4", "resources": {"VCPU": 100}},
        {"name": "eight", "gpus": 8, "model": "l4", "resources": {"VCPU": 160}, "unhealthyGpus": 1},
    ]));
    let before =
        ["L4_1x 13 VCPU=16", "L4_2x 6 VCPU=33", "L4_4x 2 VCPU=66", "L4_6x 1 VCPU=100", "L4_8x 0 VCPU=160"];
    assert_eq!(ledger.types(), before);
    ledger.misses(json!({"instanceType": "L4_3x"}), json!({"wrongSize": 2}));
    ledger.misses(json!({"instanceType": "L4_8x"}), json!({"notEnough": 1, "unhealthy": 1}));
    for name in ["L4", "L4_0x", "L4_x", "L4_99999x"] {
        ledger.refuses("acme", json!({"instanceType": name}), "INVALID_COMMAND");
    }

    // What is available is what can really be granted, also when the server's own resources run out first.
    ledger.grants("bolt", json!({"instanceType": "L4_1x", "resources": {"VCPU": 40}}), "six:1 six:VCPU=56");
    assert_eq!(ledger.types()[0], "L4_1x 9 VCPU=16");
    let grants = std::iter::repeat_with(|| ledger.allocate("acme", &json!({"instanceType": "L4_1x"})));
    assert_eq!(grants.take_while(|answer| answer.status() == 200).count(), 9);
}

#[test]
fn a_mixed_server_divides_its_resources_among_all_its_gpus() {
    let devices = [(1, "a100"), (2, "l4"), (3, "l4"), (4, "l4")]
        .map(|(slot, model)| json!({"gpuId": slot, "model": model}));
    let mut ledger = fleet(json!([{"name": "a", "resources": {"VCPU": 40}, "devices": devices}]));
    assert_eq!(
        ledger.types(),
        ["A100_1x 1 VCPU=10", "L4_1x 3 VCPU=10", "L4_2x 1 VCPU=20", "L4_3x 1 VCPU=30"]
    );
    ledger.grants("acme", json!({"instanceType": "L4_3x"}), "a:2,3,4 a:VCPU=30");
    ledger.must(json!({"type": "retire", "servers": ["a"], "force": true}));
    assert!(ledger.types().is_empty());
}

/// The catalogue derives from inventory, so a release must not depend on it.
#[test]
fn exactly_what_was_granted_comes_back_after_its_type_has_gone() {
    let mut ledger = fleet(json!([{"name": "a", "gpus": 4, "model": "l4", "resources": {"VCPU": 40}}]));
    let granted = ledger.grants("acme", json!({"instanceType": "L4_2x"}), "a:1,2 a:VCPU=20");
    ledger.sync(json!([{"name": "a", "gpus": 4, "model": "t4", "resources": {"VCPU": 80}}]));
    ledger.misses(json!({"instanceType": "L4_2x"}), json!({"wrongModel": 1}));
    let released =
        ledger.must(json!({"type": "release", "tenant": "acme", "allocation": granted.allocation}));
    assert_eq!(released.holds, granted.holds);
    ledger.grants("bolt", json!({"instanceType": "T4_4x"}), "a:1,2,3,4 a:VCPU=80");
}
