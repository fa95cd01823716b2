//! Callers that race for a few GPUs and retry, and the checks of what they were told against the log.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpuledger_schema::*;
use gpuledger_store::Head;
use serde_json::{Value, json};
use tokio::sync::oneshot::{Receiver, error::TryRecvError};

use crate::job::{Job, Principal, Request, Response};
use crate::node::{Committed, Node};
use crate::past;

const TENANTS: [&str; 3] = ["acme", "bolt", "cove"];

/// What must be the same each time that an id is answered.
type Verdict = (Outcome, Option<Seq>);

struct Waiting {
    response: Receiver<Result<Response, Refusal>>,
    /// The furthest that any answer had told of when it was sent.
    seen: Seq,
}

#[derive(Default)]
pub(super) struct Clients {
    sent: Vec<Checked>,
    waiting: Vec<Waiting>,
    told: BTreeMap<CommandId, Verdict>,
    seen: Seq,
    is_set_up: bool,
    replays: usize,
}

fn command(mut json: Value) -> Checked {
    json["fabric"] = "east".into();
    Command::parse(&json.to_string()).and_then(Command::checked).unwrap()
}

fn set_up() -> Vec<Checked> {
    let servers: Value = (0..3).map(|n| json!({"name": format!("hgx-{n}"), "gpus": 4})).collect();
    let mut commands = vec![
        json!({"type": "createFabric", "id": "fabric", "planes": ["compute", "infiniband"], "graceSeconds": 20}),
        json!({"type": "sync", "id": "fleet", "source": "cmdb", "servers": servers}),
    ];
    commands.extend(TENANTS.map(|tenant| json!({"type": "createTenant", "id": tenant, "tenant": tenant})));
    commands.into_iter().map(command).collect()
}

impl Clients {
    pub(super) fn next_job(&mut self, random: &mut Rng) -> Job {
        let count = if random.bool() { 1 } else { random.usize(2..12) };
        let commands =
            if self.is_set_up { (0..count).map(|_| self.next_command(random)).collect() } else { set_up() };
        let admin = Principal::trusted(Caller::new(Name::constant("admin"), Role::Admin));
        let (job, response) = Job::new(admin, Request::Commands(commands.into_iter().map(Ok).collect()), 0);
        self.waiting.push(Waiting { response, seen: self.seen });
        job
    }

    fn next_command(&mut self, random: &mut Rng) -> Checked {
        if !self.sent.is_empty() && random.u8(..3) == 0 {
            // The latest are still in the open group, or in the one that is being synced.
            let reach = if random.bool() { self.sent.len() } else { self.sent.len().min(8) };
            return self.sent[self.sent.len() - 1 - random.usize(..reach)].clone();
        }
        let kind = ["allocate", "assign", "release", "release"][random.usize(..4)];
        let mut json = json!({
            "type": kind,
            "id": format!("c-{}", self.sent.len()),
            "tenant": TENANTS[random.usize(..3)],
            "servers": [format!("hgx-{}", random.u8(..3))],
            "gpuIds": [random.u8(1..=4)],
            "dryRun": random.u8(..10) == 0,
        });
        if kind != "release" && random.bool() {
            json["ttlSeconds"] = random.u8(1..90).into();
        }
        // Long reasons make groups of several records.
        if random.u8(..4) == 0 {
            json["reason"] = "x".repeat(4000).into();
        }
        self.sent.push(command(json));
        self.sent[self.sent.len() - 1].clone()
    }

    /// Takes the answers that `node` has just given.
    pub(super) fn collect(&mut self, node: &Node) {
        for mut waiting in std::mem::take(&mut self.waiting) {
            match waiting.response.try_recv() {
                Ok(Ok(Response::Answers(answers))) => {
                    answers.into_iter().for_each(|answer| self.hear(answer, waiting.seen, node))
                }
                Ok(other) => panic!("unexpected {other:?}"),
                Err(TryRecvError::Empty) => self.waiting.push(waiting),
                Err(TryRecvError::Closed) => {}
            }
        }
    }

    fn hear(&mut self, answer: Answer, seen: Seq, node: &Node) {
        let outcome = answer.outcome();
        let (id, seq, replayed) = match answer {
            Answer::Done(reply) => (reply.id, Some(reply.seq), reply.replayed),
            Answer::Refused(problem) => {
                assert!(problem.code.is_by_state(), "{problem}");
                (problem.id, problem.seq, problem.replayed)
            }
        };
        let is_dry_run = |id: &CommandId| {
            id.strip_prefix("c-").is_some_and(|n| self.sent[n.parse::<usize>().unwrap()].dry_run)
        };
        let visible = node.committed.read().head.seq;
        assert!(visible >= seen, "a node answered from a state that others had passed");
        let Some(id) = id.filter(|id| !is_dry_run(id)) else { return };
        assert!(seq <= Some(visible), "{id} was answered before readers could see it");
        self.seen = self.seen.max(seq.unwrap_or(0));
        self.is_set_up |= id.as_str() == "cove";
        self.replays += usize::from(replayed);
        if let Some(first) = self.told.insert(id.clone(), (outcome, seq)) {
            assert_eq!(first, (outcome, seq), "{id} had two outcomes");
        }
    }

    /// Checks all that was promised against a node that has the whole log.
    pub(super) fn check(&self, node: &Node) {
        let (mut stored, mut holders, mut leases) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut replayed = Committed::default();
        for record in node.store.after(Head::default()) {
            let record = record.unwrap();
            replayed.apply(&record);
            for (before, entry) in record.placed_entries() {
                let Entry::Command(entry) = entry else { continue };
                let outcome = match entry.result {
                    Decided::Applied => Outcome::Applied,
                    Decided::Unchanged { .. } => Outcome::Unchanged,
                    Decided::Refused(_) => Outcome::Refused,
                };
                if let Some(Receipt { id, .. }) = &entry.receipt {
                    let verdict = (outcome, Some(before + entry.events.len() as Seq));
                    assert_eq!(stored.insert(id.clone(), verdict), None, "{id} is stored twice");
                }
                entry.events.iter().for_each(|event| book(event, record.time(), &mut holders, &mut leases));
            }
            if record.number().is_multiple_of(16) {
                assert!(
                    past::state_after(&node.store, record.number()).unwrap() == replayed.state,
                    "a snapshot differs"
                );
            }
        }
        self.told
            .iter()
            .for_each(|(id, told)| assert_eq!(stored.get(id), Some(told), "{id} was acknowledged"));
        assert!(node.state() == replayed.state, "the readers' state is not that of the log");
        assert!(self.told.len() > 50 && self.replays > 10 && !leases.is_empty(), "the run proved too little");
    }
}

/// The tenant of each GPU, and the planes on which it holds it.
type Holders = BTreeMap<(ServerName, GpuId), (TenantName, Vec<Option<Plane>>)>;

/// Keeps books of its own, which share no code with the domain's.
fn book(event: &Event, at: Time, holders: &mut Holders, leases: &mut BTreeMap<AllocationId, Time>) {
    let units = event
        .holds()
        .iter()
        .flat_map(|hold| hold.gpu_ids.iter().map(|&gpu| ((hold.server.clone(), gpu), hold.plane)));
    match event {
        Event::Allocated(grant) | Event::Assigned(grant) => {
            leases.extend(grant.terms.expires_at.map(|end| (grant.allocation, end)));
            for (gpu, plane) in units {
                let (holder, planes) = holders.entry(gpu).or_insert((grant.tenant.clone(), Vec::new()));
                assert!(*holder == grant.tenant && !planes.contains(&plane), "double booking by {event:?}");
                planes.push(plane);
            }
        }
        Event::Released(released) => {
            let end = leases.get(&released.allocation);
            assert!(end.is_none_or(|&end| at <= end), "a lease outlived its time");
            // The end of a lease also frees the ports that other allocations gave on its GPUs.
            let is_due = leases.values().any(|&end| end == at);
            assert!(released.cause != ReleaseCause::Expired || is_due, "a lease ended early");
            for (gpu, plane) in units {
                let (holder, planes) = holders.get_mut(&gpu).expect("it is held");
                assert_eq!(*holder, released.tenant);
                planes.retain(|&held| held != plane);
                if planes.is_empty() {
                    holders.remove(&gpu);
                }
            }
        }
        _ => {}
    }
}
