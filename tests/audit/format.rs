//! A ledger that was stored in format 1 must open for ever. See `tests/fixtures/README.md`.

use std::collections::BTreeSet;

use gpuledger_schema::{Caller, Digest, Entry, Epoch, LedgerId, Name, Role, TenantScope};

use super::*;

const TENANT_SECRET: &str = "the-secret-of-a-fixture";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub(super) fn stored() -> (Ledger, String) {
    let ledger = Ledger::stopped("");
    copy_folder(&repository("tests/fixtures/format-1"), &ledger.data());
    (ledger, fs::read_to_string(repository("tests/fixtures/format-1.jsonl")).unwrap())
}

#[test]
fn the_stored_ledger_opens_whole_and_means_what_it_meant() {
    let (mut ledger, export) = stored();
    let exported = offline("export --data {}", &[&ledger.data()]).ok().stdout;
    exported.lines().zip(export.lines()).for_each(|(now, then)| assert_eq!(now, then));
    run_with_input(gpuledger("import - --data").arg(ledger.dir.path().join("imported")), &export).ok();

    ledger.restart();
    let last = serde_json::from_str::<Value>(export.lines().last().unwrap()).unwrap();
    assert_has(&ledger.get("/v1/verify").ok(), json!({"seq": last["seq"], "hash": last["hash"]}));
    assert_eq!(json!(ledger.list("/v1/events").len()), last["seq"]);
    let own = ledger.with_token(TENANT_SECRET);
    assert_has(
        &own.list("/v1/fabrics/east/tenants").into(),
        json!([{"name": "acme", "counters": {"gpusAllocated": 113}}]),
    );
    assert_has(&own.command(own_command()).ok(), json!({"outcome": "applied", "replayed": true}));
}

#[test]
fn the_stored_ledger_has_every_kind_of_entry_and_event() {
    let (mut lacking, mut entries) = (BTreeSet::new(), BTreeSet::new());
    let schema: Value =
        serde_json::from_slice(&fs::read(repository("schema/event.schema.json")).unwrap()).unwrap();
    lacking.extend(
        schema["oneOf"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["properties"]["type"]["const"].as_str().unwrap()),
    );
    assert!(lacking.contains("allocated"));
    for entry in stored().1.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok()) {
        entry.events().iter().for_each(|event| _ = lacking.remove(event.kind()));
        entries.insert(match entry {
            Entry::Command(command) => json!(command.result)["outcome"].to_string(),
            Entry::EpochStarted { .. }
            | Entry::TokenCreated { .. }
            | Entry::TokenRevoked { .. }
            | Entry::TookOver { .. } => json!(entry)["entry"].to_string(),
        });
    }
    assert_eq!(lacking, BTreeSet::new());
    assert_eq!(entries.len(), 3 + 4, "{entries:?}");
}

#[test]
fn a_folder_of_a_newer_format_is_refused() {
    let (ledger, _) = stored();
    fs::write(ledger.data().join("format"), "2\n").unwrap();
    for arguments in ["serve --listen 127.0.0.1:0 --data {}", "verify --data {}", "export --data {}"] {
        offline(arguments, &[&ledger.data()]).exits(1).says("has format 2").says("upgrade it");
    }
}

fn own_command() -> Value {
    json!({"type": "allocate", "fabric": "east", "id": "own", "tenant": "acme", "servers": ["hgx-15"], "gpuIds": [1]})
}

#[test]
#[ignore = "it writes the fixture"]
fn write_the_stored_ledger() {
    let folder = repository("tests/fixtures/format-1");
    fs::remove_dir_all(&folder).ok();
    let mut past = Backdated::begin(&folder, "2026-01-01T00:00:00Z");
    tell_everything(&mut past);
    past.0.finish().unwrap();
    // RocksDB's diary names this machine.
    fs::remove_file(folder.join("log/LOG")).unwrap();
    fs::write(folder.with_extension("jsonl"), offline("export --data {}", &[&folder]).ok().stdout).unwrap();
}

fn tell_everything(past: &mut Backdated) {
    let servers = |count| (1..=count).map(|number| format!("hgx-{number:02}")).collect::<Vec<_>>();
    let gpu = |name: &str| json!({"name": name, "kind": "gpu", "uuid": format!("GPU-{name}"), "model": "L40S", "resources": {"memoryMiB": 100}});
    let mixed = |devices: Value| {
        let numa = json!({"name": "numa0", "kind": "numa", "traits": ["fast"], "devices": devices});
        let server = json!({"name": "mix", "aliases": ["mix.prod"], "labels": {"rack": "r1"}, "resources": {"VCPU": 8}, "devices": [numa]});
        json!({"type": "sync", "source": "cmdb", "servers": [server]})
    };
    let report = |tenants: Value| {
        let covers = servers(14);
        json!({"type": "sync", "source": "fm", "intervalSeconds": 600, "sees": ["ufmAllocatedPorts"], "covers": covers, "tenants": tenants})
    };
    let ports = |server: &String| json!({"server": server, "plane": "infiniband", "gpuIds": [1, 2, 3, 4, 5, 6, 7, 8], "ref": "0x8002"});
    let shown =
        |name, count| json!([{"name": name, "holds": servers(count).iter().map(ports).collect::<Value>()}]);
    let total = |ports| json!({"type": "sync", "source": "ufm", "sees": ["ufmAllocatedPorts"], "tenants": [{"name": "gone", "counters": {"ufmAllocatedPorts": ports}}]});
    let step = |past: &mut Backdated, command| {
        past.0.pass(Time::SECOND).unwrap();
        past.send(command)
    };
    let fleet: Value =
        servers(15).iter().map(|name| json!({"name": name, "gpus": 8, "model": "H100"})).collect();
    for command in [
        json!({"type": "updateFabric", "planes": ["compute", "infiniband", "nvlink"]}),
        json!({"type": "sync", "source": "cmdb", "servers": fleet}),
        mixed(json!([gpu("a"), gpu("b"), {"name": "nic", "kind": "nic", "portGuid": "0x11"}])),
        json!({"type": "createTenant", "tenant": "acme", "maxGpusAllowed": 200, "aliases": ["acme-*", "0x8002"]}),
        json!({"type": "createTenant", "tenant": "bolt"}),
        json!({"type": "updateTenant", "tenant": "bolt", "description": "Bolt Ångström", "reason": "a new name"}),
        json!({"type": "allocate", "id": "fleet", "tenant": "acme", "servers": servers(14), "labels": {"job": "17"}}),
        json!({"type": "allocate", "id": "again", "tenant": "acme", "servers": ["hgx-01"]}),
        json!({"type": "assign", "tenant": "bolt", "servers": ["hgx-15"], "membership": "limited", "ttlSeconds": 1}),
        json!({"type": "allocate", "tenant": "bolt", "servers": ["hgx-15"]}),
        json!({"type": "release", "tenant": "bolt", "servers": ["hgx-15"], "gpuIds": [1], "planes": ["compute"]}),
        json!({"type": "allocate", "tenant": "bolt", "want": {"devices": [{"resources": {"memoryMiB": 25}}]}}),
        json!({"type": "replaceGpu", "from": "GPU-a", "to": "GPU-b"}),
        mixed(json!([gpu("b")])),
        json!({"type": "quarantine", "server": "mix", "device": "numa0"}),
        json!({"type": "unquarantine", "server": "mix", "device": "numa0"}),
        json!({"type": "retire", "servers": ["mix"], "force": true}),
        release_all("bolt"),
        json!({"type": "deleteTenant", "tenant": "bolt"}),
        report(shown("acme", 14)),
        report(shown("acme", 1)),
        total(1),
        total(2),
    ] {
        step(past, command);
    }
    past.try_send(json!({"type": "allocate", "id": "no", "tenant": "acme", "want": {"gpus": 9}}));

    let (east, admin) = ("east".parse().unwrap(), Scribe::ACTOR);
    let reader = past.0.state().read(past.0.now(), &admin, &east).unwrap();
    let findings = reader.findings(&Default::default()).unwrap().items;
    let (leak, id) = (findings.into_iter().next().unwrap(), reader.tenant("acme").unwrap().id);
    step(
        past,
        json!({"type": "resolve", "finding": leak.id, "revision": leak.revision, "action": "reclaim"}),
    );
    past.until("2026-01-01T01:00:00Z");
    for source in ["fm", "ufm"] {
        step(past, json!({"type": "forgetSource", "source": source}));
    }
    let lease =
        step(past, json!({"type": "assign", "tenant": "acme", "servers": ["hgx-15"], "ttlSeconds": 60}));
    step(
        past,
        json!({"type": "renew", "tenant": "acme", "allocation": lease["allocation"], "ttlSeconds": 90}),
    );
    past.until("2026-01-01T02:00:00Z");

    let (actor, name) = (Scribe::ACTOR.name, Name::constant("gone"));
    let tenant = Some(TenantScope { name: "acme".parse().unwrap(), id });
    let own = Caller { name: Name::constant("own"), role: Role::Tenant, fabric: Some(east), tenant };
    for (token, secret) in [(Caller::new(name.clone(), Role::Reader), ""), (own.clone(), TENANT_SECRET)] {
        past.0.note(Entry::TokenCreated { actor: actor.clone(), token, hash: Digest::of(secret.as_bytes()) });
    }
    past.0.note(Entry::TokenRevoked { actor, name });
    past.0.note(Entry::TookOver { node: Name::constant("node-1") });
    past.0.note(Entry::EpochStarted { ledger: LedgerId(1), epoch: Epoch(2) });
    past.0.send(&own, &own_command().to_string()).unwrap();
    past.0.pass(Time::SECOND).unwrap();
}
