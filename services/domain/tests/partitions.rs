//! PKeys and NVLink partitions.

use gpuledger_domain::State;
use gpuledger_schema::{Caller, Command, Entry, Name, Query, Role, Time};
use serde_json::{Value, json, to_value};

static ADMIN: Caller = Caller::new(Name::constant("admin"), Role::Admin);

#[derive(Default)]
struct Ledger {
    state: State,
    log: Vec<(Time, Entry)>,
}

impl Ledger {
    fn new(planes: &[&str]) -> Self {
        let mut ledger = Self::default();
        ledger.ok(json!({"type": "createFabric", "planes": planes, "graceSeconds": 0}));
        let racked = |name| json!({"name": name, "gpus": 4, "labels": {"nvlinkDomain": "r1"}});
        let servers = json!([racked("a"), racked("b"), {"name": "c", "gpus": 4}]);
        ledger.ok(json!({"type": "sync", "source": "cmdb", "servers": servers}));
        ledger
    }

    fn send(&mut self, mut command: Value) -> Value {
        command["fabric"] = "east".into();
        let at = self.state.time().plus_seconds(1);
        let command = Command::parse(&command.to_string()).unwrap().checked().unwrap();
        let executed = self.state.execute(at, &ADMIN, &command);
        self.log.extend(executed.entry.map(|entry| (at, entry)));
        to_value(executed.answer).unwrap()
    }

    #[track_caller]
    fn ok(&mut self, command: Value) -> Value {
        let answer = self.send(command);
        assert_ne!(answer["outcome"], "refused", "{answer}");
        answer
    }

    fn reader(&self) -> gpuledger_domain::Reader<'_> {
        self.state.read(self.state.time(), &ADMIN, &"east".parse().unwrap()).unwrap()
    }

    fn tenant(&self, name: &str) -> Value {
        to_value(self.reader().tenant(name).unwrap()).unwrap()
    }

    /// Returns its PKey.
    fn create(&mut self, name: &str) -> Value {
        self.ok(json!({"type": "createTenant", "tenant": name}));
        self.tenant(name)["pkey"].take()
    }

    /// Reports each PKey on one port of server `a`.
    fn ufm(&mut self, partitions: &[(&str, u16)]) {
        let tenant = |&(name, slot): &(&str, u16)| json!({"name": name, "holds": [{"server": "a", "plane": "infiniband", "gpuIds": [slot]}]});
        let tenants: Value = partitions.iter().map(tenant).collect();
        self.ok(json!({"type": "sync", "source": "ufm", "sees": ["ufmAllocatedPorts"], "tenants": tenants}));
    }

    fn findings(&self) -> Vec<String> {
        let findings = self.reader().findings(&Query::default()).unwrap().items;
        findings.into_iter().map(|finding| format!("{} {}", finding.kind, finding.tenant.unwrap())).collect()
    }

    fn assert_replays(&self) {
        let mut replayed = State::default();
        self.log.iter().for_each(|(at, entry)| replayed.apply(*at, entry));
        assert!(replayed == self.state);
    }
}

#[test]
fn a_pkey_stands_for_its_tenant_but_never_for_a_stranger() {
    let mut ledger = Ledger::new(&["infiniband"]);
    assert_eq!(ledger.create("acme"), "0x7ffe");
    ledger.ufm(&[("0x7ffe", 4), ("0xFFFD", 3)]);
    assert_eq!(ledger.findings().len(), 2);
    assert!(ledger.findings().contains(&"leak 0x7ffe".into()), "acme never had that port");
    assert_eq!(ledger.create("bolt"), "0x7ffc", "a source shows 0x7ffd");

    ledger.ok(json!({"type": "assign", "tenant": "acme", "servers": ["a"], "gpuIds": [1]}));
    ledger.ufm(&[("0x7ffe", 1)]);
    assert_eq!(ledger.findings(), [""; 0]);
    ledger.ok(json!({"type": "release", "tenant": "acme", "all": true}));
    ledger.ufm(&[("0x7ffe", 1)]);
    assert_eq!(ledger.findings(), ["leak acme"]);

    ledger.ok(json!({"type": "deleteTenant", "tenant": "acme", "force": true}));
    assert_eq!(ledger.create("acme"), "0x7ffb", "a namesake inherits nothing");
    ledger.assert_replays();
}

#[test]
fn a_tenant_has_the_pkey_that_it_names() {
    let mut ledger = Ledger::new(&["compute"]);
    assert_eq!(ledger.create("acme"), Value::Null);
    ledger.ok(json!({"type": "createTenant", "tenant": "bolt", "aliases": ["0x7ffe"]}));
    ledger.ok(json!({"type": "updateFabric", "planes": ["compute", "infiniband"]}));
    assert_eq!([&ledger.tenant("acme")["pkey"], &ledger.tenant("bolt")["pkey"]], ["0x7ffd", "0x7ffe"]);

    let taken = ledger.send(json!({"type": "createTenant", "tenant": "cog", "aliases": ["0xfffd"]}));
    assert_eq!(taken["code"], "ALREADY_EXISTS");
    ledger.ok(json!({"type": "updateTenant", "tenant": "acme", "aliases": ["0x002A"]}));
    assert_eq!(ledger.tenant("acme")["pkey"], "0x2a");
    ledger.ufm(&[("0x2a", 1)]);
    assert_eq!(ledger.findings(), ["leak acme"], "a named PKey needs no port to bear it out");
    assert_eq!(ledger.create("0x2b"), "0x2b");
    ledger.assert_replays();
}

#[test]
fn tenants_may_outnumber_the_pkeys_and_one_that_is_still_shown_is_not_reused() {
    let mut ledger = Ledger::new(&["infiniband"]);
    for number in 0..0x7ffe {
        ledger.ok(json!({"type": "createTenant", "tenant": format!("t{number}")}));
    }
    assert_eq!(ledger.tenant("t32765")["pkey"], "0x1");
    let late = ledger.ok(json!({"type": "createTenant", "tenant": "late"}));
    assert!(late["warnings"][0].as_str().unwrap().starts_with("every infiniband partition is taken"));

    ledger.ok(json!({"type": "assign", "tenant": "t0", "servers": ["a"], "gpuIds": [1]}));
    ledger.ok(json!({"type": "release", "tenant": "t0", "all": true}));
    ledger.ufm(&[("0x7ffe", 1)]);
    ledger.ok(json!({"type": "deleteTenant", "tenant": "t0", "force": true}));
    ledger.ok(json!({"type": "assign", "tenant": "late", "servers": ["b"]}));
    assert_eq!(ledger.tenant("late")["pkey"], Value::Null);

    ledger.ufm(&[]);
    ledger.ok(json!({"type": "assign", "tenant": "late", "servers": ["c"]}));
    assert_eq!(ledger.tenant("late")["pkey"], "0x7ffe");
    assert_eq!(ledger.create("later"), Value::Null);
}

#[test]
fn a_tenant_has_a_partition_in_each_domain_where_it_holds_gpus() {
    let mut ledger = Ledger::new(&["compute", "nvlink"]);
    for (tenant, slot) in [("acme", 1), ("bolt", 2)] {
        assert_eq!(ledger.create(tenant), Value::Null);
        assert_eq!(ledger.tenant(tenant)["nvlinkPartitions"], json!([]));
        ledger.ok(json!({"type": "assign", "tenant": tenant, "servers": ["a", "b", "c"], "gpuIds": [slot]}));
    }
    let partition = |domain, id, gpus| json!({"domain": domain, "partitionId": id, "gpus": gpus});
    assert_eq!(
        ledger.tenant("acme")["nvlinkPartitions"],
        json!([partition("c", 32765, 1), partition("r1", 32765, 2)])
    );

    ledger.ok(json!({"type": "release", "tenant": "bolt", "all": true}));
    ledger.ok(json!({"type": "assign", "tenant": "bolt", "servers": ["b"], "gpuIds": [3]}));
    assert_eq!(ledger.tenant("bolt")["nvlinkPartitions"], json!([partition("r1", 32764, 1)]));
    ledger.assert_replays();
}
