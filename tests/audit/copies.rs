//! Export and import, backup and restore.

use std::io::{BufRead, BufReader};

use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use futures_util::StreamExt;
use reqwest::Method;

use super::*;

fn held(tenant: &str, server: &str) -> Value {
    json!({"type": "assign", "id": format!("{tenant}-{server}"), "tenant": tenant, "servers": [server]})
}

fn busy(arguments: &str) -> Ledger {
    let ledger = Ledger::start_with(arguments);
    ledger.fleet(PLANES, 4, &["acme", "bolt"]);
    ledger.command(held("acme", "hgx-01")).ok();
    ledger.command(held("bolt", "hgx-01")).refused("GPU_ALREADY_ALLOCATED");
    ledger
}

fn back_up(ledger: &Ledger) -> PathBuf {
    let backup = ledger.dir.path().join("backup");
    run(ledger.cli_command("backup").arg(&backup)).ok().says("holds the backup");
    backup
}

#[test]
fn an_import_has_the_same_views_ids_and_tokens() {
    let mut ledger = busy("");
    let operator = token_for(&ledger, json!({"name": "ops", "role": "operator"}));
    operator.cli("export").exits(1).says("FORBIDDEN");
    let (views, export) = (ledger.views(), ledger.cli("export").ok().stdout);
    let hash = operator.cli("verify --json").ok().json()["hash"].take();
    offline("export --data {}", &[&ledger.data()]).exits(1).says("leave out --data");
    ledger.stop();
    assert_eq!(offline("export --data {}", &[&ledger.data()]).ok().stdout, export);
    assert!(export.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));

    let mut copy = Ledger::stopped("");
    let import = |text: &str| run_with_input(gpuledger("import - --data").arg(copy.data()), text);
    let line = export.lines().position(|line| line.contains("acme-hgx-01")).unwrap() + 1;
    import(&export.replace("acme-hgx-01", "acme-hgx-02"))
        .exits(1)
        .says(&format!("line {line} of the export"));
    import("{}").exits(1).says("not the first line of a gpuledger export");
    import(&export.replacen(":1,", ":2,", 1)).exits(1).says("it has format 2");
    assert!(!copy.data().exists());
    import(&export).ok().says("new epoch");
    import(&export).exits(1).says("is not empty");

    copy.restart();
    assert_eq!(copy.with_token(&operator.token).views(), views);
    assert_has(&copy.command(held("acme", "hgx-01")).ok(), json!({"outcome": "applied", "replayed": true}));
    assert_has(
        &copy.command(held("bolt", "hgx-01")).refused("GPU_ALREADY_ALLOCATED"),
        json!({"replayed": true}),
    );
    copy.cli(&format!("verify --contains {hash}")).ok().says("contains seq");
}

#[test]
fn a_backup_under_load_is_a_prefix_of_the_log_and_nothing_is_overwritten() {
    let ledger = busy("");
    let backup = std::thread::scope(|scope| {
        let backup = scope.spawn(|| back_up(&ledger));
        while !backup.is_finished() {
            ledger.command(json!([grant("assign", "bolt", "hgx-02"), release_all("bolt")])).ok();
        }
        backup.join().unwrap()
    });
    let hash = offline("verify --json --data {}", &[&backup]).ok().json()["hash"].take();
    ledger.cli(&format!("verify --contains {hash}")).ok();
    ledger.command(held("bolt", "hgx-03")).ok();
    let later = ledger.cli("verify --json").ok().json()["hash"].take();
    offline(&format!("verify --contains {later} --data {{}}"), &[&backup])
        .exits(1)
        .says("no record of this log");
    offline("serve --listen 127.0.0.1:0 --data {}", &[&backup]).exits(1).says("is a backup");

    let taken = ledger.dir.path().join("taken");
    fs::create_dir_all(taken.join("lost+found")).unwrap();
    fs::write(taken.join("notes"), "mine").unwrap();
    run(ledger.cli_command("backup").arg(&taken)).exits(1).says("is not empty");
    offline("restore --data {} {}", &[&taken, &backup]).exits(1).says("is not empty");
    offline("restore --data {} {}", &[&ledger.data(), &backup]).exits(1).says("in use");
    assert_eq!(files_below(&taken), [taken.join("notes")]);

    // What is left of a restore that was killed does not stand in the way of the next.
    fs::remove_file(taken.join("notes")).unwrap();
    copy_folder(&backup, &taken.join(".incoming"));
    offline("restore --data {} {}", &[&taken, &backup]).ok();
    offline(&format!("verify --contains {hash} --data {{}}"), &[&taken]).ok();
    assert!(!taken.join(".incoming").exists());
}

#[test]
fn after_a_restore_readers_and_the_publisher_notice_and_miss_nothing() {
    let nats = Nats::start();
    let mut ledger = busy(&format!("--nats {}", nats.url));
    let jetstream = block_on(async { jetstream::new(async_nats::connect(&nats.url).await.unwrap()) });
    let published = |count: usize| -> Vec<Value> {
        block_on(async {
            let stream = jetstream.get_stream("GPULEDGER_EVENTS").await.unwrap();
            let messages =
                stream.create_consumer(OrderedConfig::default()).await.unwrap().messages().await.unwrap();
            messages
                .take(count)
                .map(|message| serde_json::from_slice(&message.unwrap().payload).unwrap())
                .collect()
                .await
        })
    };
    let (backup, kept) = (back_up(&ledger), ledger.list("/v1/events").len());
    ledger.command(json!([held("acme", "hgx-02"), held("acme", "hgx-03")])).ok();
    let before = ledger.list("/v1/events");
    assert_eq!(published(before.len()), before);

    ledger.kill();
    fs::remove_dir_all(ledger.data()).unwrap();
    let epoch =
        offline("restore --json --data {} {}", &[&ledger.data(), &backup]).ok().json()["epoch"].take();
    ledger.restart();
    ledger.command(json!([held("bolt", "hgx-02"), held("bolt", "hgx-03"), held("bolt", "hgx-04")])).ok();
    let after = ledger.list("/v1/events");
    assert_eq!(column(&after[kept..], "epoch"), json!([epoch, epoch, epoch]));
    assert_ne!(before[0]["epoch"], epoch);
    assert_eq!(published(before.len() + 3), [&before, &after[kept..]].concat());

    let follow = |event: &Value| {
        let position = format!("{}:{}", event["epoch"].as_str().unwrap(), event["seq"]);
        ledger
            .request(Method::GET, "/v1/events")
            .header("accept", "text/event-stream")
            .header("last-event-id", position)
    };
    let refusal = send(follow(&before[kept])).refused("OUTDATED");
    assert!(refusal["detail"].as_str().unwrap().contains(&format!("after seq {kept}")));
    let lines = BufReader::new(follow(&before[kept - 1]).send().unwrap()).lines().map(Result::unwrap);
    let events = lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    assert_eq!(events.take(3).collect::<Vec<_>>(), after[kept..]);
}
