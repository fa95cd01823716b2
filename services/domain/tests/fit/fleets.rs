//! Choosing among servers: the index against a plain scan of the servers' view.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// Enough for several shelves of the index, which split as servers arrive in any order.
const SERVERS: usize = 400;

fn name(number: usize) -> String {
    format!("s{number}")
}

fn spec(rng: &mut Rng, number: usize) -> Value {
    let model = [H100, "NVIDIA L40S"][number % 2];
    let labels = json!({"rack": format!("r{}", rng.u8(..40)), "zone": format!("z{}", rng.u8(..2))});
    json!({"name": name(number), "gpus": 8, "model": model, "labels": labels, "healthy": rng.u8(..20) > 0,
           "unhealthyGpus": rng.u8(..10) / 9, "resources": {"VCPU": rng.u8(1..=3)}})
}

#[test]
fn the_order_is_by_free_gpus_then_name_whatever_has_happened_to_the_fleet() {
    let rng = &mut Rng::with_seed(4);
    let mut numbers = (0..SERVERS).collect_vec();
    rng.shuffle(&mut numbers);
    let (mut ledger, mut specs) = (fleet(json!([])), BTreeMap::new());
    let mut granted = 0;
    for arriving in numbers.chunks(20) {
        for &number in arriving.iter().chain(&[numbers[rng.usize(..=specs.len())]]) {
            specs.insert(name(number), spec(rng, number));
            ledger.sync(json!([specs[&name(number)]]));
        }
        for _ in 0..40 {
            let (server, slots) =
                (name(numbers[rng.usize(..specs.len())]), (1..=rng.u8(1..=8)).collect_vec());
            ledger.send(match rng.u8(..12) {
                0 => json!({"type": "retire", "servers": [server], "force": true}),
                1 => json!({"type": "quarantine", "server": server, "gpuIds": [8]}),
                2 => json!({"type": "allocate", "tenant": "bolt", "servers": [server]}),
                3..6 => json!({"type": "release", "tenant": "bolt", "servers": [server], "gpuIds": slots}),
                _ => json!({"type": "assign", "tenant": "bolt", "servers": [server], "gpuIds": slots}),
            });
        }

        let (gpus, count, spread) = (rng.u64(1..=8), rng.usize(1..=3), rng.bool());
        let mut want = json!({"gpus": gpus, "model": "H100", "labels": {"zone": "z1"},
                              "policy": if spread { "spread" } else { "binpack" }});
        let servers = ledger.read().servers(&everything()).unwrap().items;
        let asked = |name: &str| specs[name]["model"] == H100 && specs[name]["labels"]["zone"] == "z1";
        let able = servers.iter().filter(|server| server.free_gpus >= gpus && asked(&server.name));
        let best = able.sorted_by_key(|server| if spread { !server.free_gpus } else { server.free_gpus });
        let best = best.map(|server| server.name.to_string()).collect_vec();
        assert_eq!(by_pages(&ledger, &want), best);
        let reasons = ledger.candidates(&want).reasons.unwrap();
        assert_eq!(reasons.values().sum::<u64>() as usize, servers.len() - best.len());

        (want["serverCount"], want["sameLabel"]) = (json!(count), json!("rack"));
        let rack = |name: &String| &specs[name]["labels"]["rack"];
        let sizes = best.iter().counts_by(rack);
        let in_large_racks = best.iter().filter(|name| sizes[rack(name)] >= count).cloned().collect_vec();
        assert_eq!(ledger.servers_for(&want), in_large_racks);
        let expected =
            in_large_racks.iter().filter(|name| rack(name) == rack(&in_large_racks[0])).take(count);
        let holds = match ledger.allocate("acme", &want) {
            Answer::Done(reply) => reply.holds.unwrap(),
            Answer::Refused(_) => Vec::new(),
        };
        assert!(holds.iter().map(|hold| hold.server.as_str()).dedup().eq(expected.sorted()), "{want}");
        granted += usize::from(!holds.is_empty());
    }
    assert!(granted > 10);
    ledger.check_replay();
}

fn by_pages(ledger: &Ledger, want: &Value) -> Vec<String> {
    let page = |cursor| ledger.page(want, &Query { limit: Some(7), cursor, ..Query::default() }).unwrap();
    let pages = std::iter::successors(Some(page(None)), |last| last.next.clone().map(Some).map(page));
    pages.flat_map(|page| page.items).map(|item| item.server.to_string()).collect()
}

#[test]
fn sixty_four_gpus_come_from_one_nvlink_domain_or_not_at_all() {
    let server = |number: usize| json!({"name": format!("n{number:02}"), "gpus": 8, "model": H100, "labels": {"domain": format!("d{}", number % 2)}});
    let unlabelled = json!({"name": "lone", "gpus": 8, "model": H100});
    let mut ledger = fleet((0..16).map(server).chain([unlabelled]).collect());
    ledger.must(json!({"type": "quarantine", "server": "n04", "gpuIds": [1]}));
    let want = json!({"gpus": 8, "model": "H100", "serverCount": 8, "sameLabel": "domain"});
    let odd = (1..16).step_by(2).map(|number| format!("n{number:02}:1,2,3,4,5,6,7,8")).join(" ");
    ledger.grants("bolt", want.clone(), &odd);

    let problem = ledger
        .misses(want, json!({"notEnough": 8, "quarantined": 1, "tooFewWithLabel": 7, "wrongLabels": 1}));
    assert!(problem.detail.starts_with("the shape fits on no 8 servers with one value of domain"));
    assert!(problem.detail.contains("unquarantine") && !problem.detail.contains("bolt"));
    let problem =
        ledger.misses(json!({"gpus": 8, "serverCount": 9}), json!({"notEnough": 8, "quarantined": 1}));
    assert!(problem.detail.starts_with("the shape fits on 8 of the 9 servers"));
}

#[test]
fn a_cursor_that_no_page_gave_is_refused() {
    let ledger = fleet(json!([{"name": "a", "gpus": 1}]));
    for cursor in ["a", "x/a", "-1/a"] {
        let query = Query { cursor: Some(cursor.into()), ..Query::default() };
        assert_eq!(ledger.page(&json!({"gpus": 1}), &query).unwrap_err().code.to_string(), "INVALID_QUERY");
        assert_eq!(ledger.read().instance_types(&query).unwrap_err().code.to_string(), "INVALID_QUERY");
    }
}
