//! The engine with its real threads, through the handle that transports use.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, poll};
use gpuledger_engine::{Config, Engine, Ledger, Principal, state_at};
use gpuledger_schema::*;
use serde_json::{Value, json};
use tempfile::tempdir;

static ADMIN: Principal = Principal::trusted(Caller::new(Name::constant("admin"), Role::Admin));

fn command(mut json: Value) -> Checked {
    json["fabric"] = "east".into();
    Command::parse(&json.to_string()).and_then(Command::checked).unwrap()
}

fn tenant(number: usize) -> Checked {
    command(json!({"type": "createTenant", "id": format!("c-{number}"), "tenant": format!("t{number}")}))
}

fn tenants(numbers: std::ops::Range<usize>) -> Vec<Result<Checked, Refusal>> {
    numbers.map(tenant).map(Ok).collect()
}

#[track_caller]
fn done(answer: Answer) -> Reply {
    match answer {
        Answer::Done(reply) => reply,
        Answer::Refused(problem) => panic!("{problem}"),
    }
}

fn config(folder: &Path) -> Config {
    Config { disk_reserve: 0, ..Config::new(folder) }
}

async fn open(config: Config) -> (Engine, Ledger) {
    let engine = Engine::open(config).unwrap();
    let ledger = engine.ledger();
    let fabric = command(json!({"type": "createFabric", "planes": ["compute"]}));
    done(ledger.submit_one(&ADMIN, fabric, 0).await);
    (engine, ledger)
}

#[tokio::test]
async fn racing_copies_of_a_batch_are_applied_once() {
    let folder = tempdir().unwrap();
    let (_engine, ledger) = open(config(folder.path())).await;
    let copies = join_all((0..4).map(|_| ledger.submit(&ADMIN, tenants(0..1000), 0))).await;
    let replies: Vec<_> = copies.into_iter().flat_map(Result::unwrap).map(done).collect();
    assert_eq!(replies.iter().filter(|reply| !reply.replayed).count(), 1000);
    assert!(replies.iter().enumerate().all(|(index, reply)| reply.seq == index as Seq % 1000 + 2));
    let metrics = ledger.metrics();
    assert_eq!((ledger.seq(), metrics.applied, metrics.replayed), (1001, 1001, 3000));
}

#[tokio::test]
async fn a_long_batch_lets_others_pass_and_ends_when_its_token_is_revoked() {
    let folder = tempdir().unwrap();
    let (_engine, ledger) = open(config(folder.path())).await;
    let (name, hash) = (Name::constant("ops"), Digest::of(b"secret"));
    let token = NewToken { name: name.clone(), role: Role::Operator, fabric: None, tenant: None };
    ledger.create_token(&ADMIN, token, hash).await.unwrap();
    let operator = ledger.authenticate(&hash).unwrap();
    let (answers, revoked) =
        tokio::join!(ledger.submit(&operator, tenants(0..50_000), 0), ledger.revoke_token(&ADMIN, name));
    revoked.unwrap();
    let statuses: Vec<_> = answers.unwrap().iter().map(Answer::status).collect();
    assert!(statuses.is_sorted() && statuses[0] == 200 && statuses[49_999] == 401);
    assert_eq!(
        ledger.submit_one(&operator, tenant(0), 0).await.status(),
        401,
        "not even a known id is answered"
    );
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_and_a_stop_answers_what_waits() {
    let folder = tempdir().unwrap();
    let (engine, ledger) = open(Config { queue_bytes: 1 << 20, ..config(folder.path()) }).await;
    let mut long = ledger.submit(&ADMIN, tenants(0..20_000), 0).boxed();
    assert!(poll!(&mut long).is_pending());
    assert_eq!(ledger.submit_one(&ADMIN, tenant(0), 0).now_or_never().unwrap().status(), 503);
    engine.stop();
    assert_eq!(long.now_or_never().unwrap().unwrap().len(), 20_000);
    assert_eq!(ledger.ready().unwrap_err().code, Code::Unavailable);
}

#[tokio::test]
async fn below_the_disk_reserve_only_reads_go_on() {
    let folder = tempdir().unwrap();
    drop(open(config(folder.path())).await);
    let engine = Engine::open(Config { disk_reserve: u64::MAX, ..config(folder.path()) }).unwrap();
    let ledger = engine.ledger();
    assert_eq!(ledger.submit_one(&ADMIN, tenant(0), 0).await.status(), 503);
    assert!(ledger.ready().unwrap_err().detail.contains("reserve"));
    assert_eq!(ledger.events(0).read(10, |_, _, _| true).unwrap().len(), 1);
}

#[tokio::test]
async fn a_lease_ends_at_its_own_time_whether_the_ledger_is_up_or_down() {
    let folder = tempdir().unwrap();
    let (engine, ledger) = open(config(folder.path())).await;
    let servers = json!([{"name": "a", "gpus": 1}, {"name": "b", "gpus": 1}]);
    let lease = |server, seconds| {
        command(json!({"type": "allocate", "tenant": "t0", "servers": [server], "ttlSeconds": seconds}))
    };
    let commands = [
        tenant(0),
        command(json!({"type": "sync", "source": "cmdb", "servers": servers})),
        lease("a", 1),
        lease("b", 2),
    ];
    let replies: Vec<_> =
        ledger.submit(&ADMIN, commands.map(Ok).into(), 0).await.unwrap().into_iter().map(done).collect();
    let (seq, ends) = (replies[3].seq, [replies[2].expires_at.unwrap(), replies[3].expires_at.unwrap()]);
    ledger.wait_for(seq + 1).await;
    drop((engine, ledger));
    tokio::time::sleep(Duration::from_micros(ends[1].micros_since(Time::now()) + 1000)).await;

    let (_engine, ledger) = open(config(folder.path())).await;
    let events = ledger.events(seq).read(10, |_, _, _| true).unwrap();
    assert_eq!(events.iter().map(|event| event.at).collect::<Vec<_>>(), ends);
}

#[tokio::test]
async fn events_and_past_states_are_found_from_any_position() {
    let folder = tempdir().unwrap();
    let (_engine, ledger) = open(config(folder.path())).await;
    ledger.submit(&ADMIN, tenants(0..700), 0).await.unwrap();
    let servers: Value = (0..5).map(|n| json!({"name": format!("hgx-{n}"), "gpus": 1})).collect();
    let sync = command(json!({"type": "sync", "source": "cmdb", "servers": servers}));
    let last = done(ledger.submit_one(&ADMIN, sync, 0).await).seq;

    for after in [0, 1, 350, 701, 703, last, last + 5] {
        let (mut cursor, mut seqs) = (ledger.events(after), Vec::new());
        while cursor.position() < last {
            seqs.extend(cursor.read(97, |_, seq, _| seq % 2 == 0).unwrap().iter().map(|event| event.seq));
        }
        assert_eq!(seqs, (after + 1..=last).filter(|seq| seq % 2 == 0).collect::<Vec<_>>());
    }
    for (asked, whole) in [(0, 0), (350, 350), (703, 701), (last, last), (Seq::MAX, last)] {
        assert_eq!(state_at(ledger.store(), Moment::Seq(asked)).unwrap().seq(), whole);
    }
    assert!(state_at(ledger.store(), Moment::Time(ledger.now())).unwrap() == ledger.state());
}
