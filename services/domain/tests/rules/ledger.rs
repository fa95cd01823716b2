//! A ledger with a clock that the test turns, and a replica that only replays.

use gpuledger_domain::{Reader, State};
use gpuledger_schema::*;
use serde_json::{Value, json};

static OPERATOR: Caller = Caller::new(Name::constant("test"), Role::Operator);
const START: Time = Time::from_micros(1_798_761_600 * Time::SECOND);

pub(crate) struct Ledger {
    pub state: State,
    pub now: Time,
    pub log: Vec<(Time, Entry)>,
    pub caller: Caller,
    up_since: Time,
}

impl Ledger {
    pub(crate) fn new() -> Self {
        let mut ledger = Self {
            state: State::default(),
            now: START,
            log: Vec::new(),
            caller: OPERATOR.clone(),
            up_since: START,
        };
        ledger.start_epoch();
        ledger
    }

    /// Goes on with this tenant's token, or with the operator's.
    pub(crate) fn act_as(&mut self, name: &str) {
        self.caller = OPERATOR.clone();
        if name != "operator" {
            let TenantView { name, id, .. } = self.read().tenant(name).unwrap();
            (self.caller.role, self.caller.tenant) = (Role::Tenant, Some(TenantScope { name, id }));
        }
    }

    /// As a restore does.
    pub(crate) fn start_epoch(&mut self) {
        let entry = Entry::EpochStarted { ledger: LedgerId(1), epoch: Epoch(self.log.len() as u64) };
        self.state.apply(self.now, &entry);
        self.log.push((self.now, entry));
    }

    /// Sends a command to fabric `east`, a millisecond after the last.
    pub(crate) fn send(&mut self, mut command: Value) -> Answer {
        self.pass(1000);
        command["fabric"] = json!("east");
        match Command::parse(&command.to_string()).and_then(Command::checked) {
            Ok(command) => {
                let executed = self.state.execute(self.now, &self.caller, &command);
                self.log.extend(executed.entry.map(|entry| (self.now, entry)));
                executed.answer
            }
            Err(refusal) => refusal.into(),
        }
    }

    pub(crate) fn must(&mut self, command: Value) -> Reply {
        match self.send(command.clone()) {
            Answer::Done(reply) => reply,
            Answer::Refused(problem) => panic!("{command} was refused: {problem}"),
        }
    }

    /// Lets time pass, and runs each timer at its own moment, as the engine does.
    pub(crate) fn pass(&mut self, micros: i64) {
        self.now = Time::from_micros(self.now.micros() + micros);
        while let Some(due) = self.state.due(self.up_since).filter(|&due| due <= self.now) {
            let at = due.max(self.state.time());
            let entries = self.state.run_timers(at, self.up_since);
            assert!(
                entries.iter().any(|entry| !entry.events().is_empty()),
                "a timer was due and did nothing"
            );
            self.log.extend(entries.into_iter().map(|entry| (at, entry)));
        }
    }

    pub(crate) fn down_for(&mut self, micros: i64) {
        self.up_since = Time::from_micros(self.now.micros() + micros);
        self.pass(micros);
    }

    pub(crate) fn read(&self) -> Reader<'_> {
        self.state.read(self.now, &self.caller, &"east".parse().unwrap()).unwrap()
    }

    pub(crate) fn open_findings(&self) -> Vec<FindingView> {
        self.read().findings(&Query { state: Some("open".into()), ..everything() }).unwrap().items
    }

    /// The stored bytes, the exported JSON and a snapshot must each give back the live state.
    pub(crate) fn check_replay(&self) {
        let config = bincode::config::standard();
        let mut replica = State::default();
        for (at, entry) in &self.log {
            let (stored, _): (Entry, _) =
                bincode::decode_from_slice(&bincode::encode_to_vec(entry, config).unwrap(), config).unwrap();
            assert_eq!(
                serde_json::from_str::<Entry>(&serde_json::to_string(entry).unwrap()).unwrap(),
                stored
            );
            assert!(stored.events().iter().all(|event| json_len(event) <= limits::EVENT_BYTES));
            replica.apply(*at, &stored);
        }
        assert!(replica == self.state, "the replay differs from the live state");
        let (snapshot, _): (State, _) =
            bincode::decode_from_slice(&bincode::encode_to_vec(&replica, config).unwrap(), config).unwrap();
        assert!(snapshot == self.state, "the snapshot differs from the live state");
    }
}

pub(crate) fn everything() -> Query {
    Query { limit: Some(limits::PAGE_ITEMS), ..Query::default() }
}
