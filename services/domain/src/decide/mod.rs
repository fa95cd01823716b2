//! The rules: what events follow from a command, or why none do.

mod adopt;
mod arrivals;
mod doubt;
mod findings;
mod grant;
mod hardware;
mod identify;
mod inventory;
mod listing;
mod merge;
mod partitions;
mod release;
mod report;
mod resolve;
mod review;
mod set_aside;
mod suspects;
mod tenants;
mod timers;
mod travel;

use gpuledger_schema::{
    Action, AllocationId, Answer, Caller, Checked, CommandEntry, Decided, Entry, Epoch, Event, Events,
    Problem, Refusal, Seq, Time, json_len, limits,
};

pub(crate) use self::grant::Pick;
use crate::ahead::Guess;
use crate::answer::answer;
use crate::state::Fabric;
use crate::{Need, State, permit, receipt};

/// What came of a command.
pub struct Executed {
    /// What to log, already applied. There is none for a dry run, for a refusal that the state did not cause, and
    /// for a command without an id that changed nothing.
    pub entry: Option<Entry>,
    pub answer: Answer,
}

/// One entry in the making. Each event is applied as it is decided, so later steps see the earlier ones.
struct Draft<'a> {
    fabric: &'a mut Fabric,
    at: Time,
    epoch: Epoch,
    /// The log's position before this entry.
    seq: Seq,
    /// Whether refusals must leave out other tenants' names.
    discreet: bool,
    events: Events,
    warnings: Vec<String>,
    /// For a grant that changes nothing: the allocation that already holds it all.
    already: Option<AllocationId>,
}

type Decision<T = ()> = Result<T, Refusal>;

impl State {
    /// Checks access, decides a command whose id is new, and applies it.
    pub fn execute(&mut self, at: Time, caller: &Caller, command: &Checked) -> Executed {
        if let Err(refusal) = permit(caller, Need::Command(command)) {
            return Executed {
                entry: None,
                answer: Answer::Refused(Problem { id: command.id.clone(), ..refusal.into() }),
            };
        }
        let mut scratch = command.dry_run.then(|| self.clone());
        let unmoved = self.seq;
        let state = scratch.as_mut().unwrap_or(self);
        let (result, events, warnings) = match state.decide(at, caller, command) {
            Ok(decided) => decided,
            Err(refusal) => (Decided::Refused(Box::new(refusal)), Events::new(), Vec::new()),
        };
        let (fabric, actor, reason) = (command.fabric.clone(), caller.name.clone(), command.reason.clone());
        let entry = CommandEntry {
            fabric,
            receipt: receipt(caller, command),
            actor,
            reason,
            result,
            warnings,
            events,
        };

        let stands = !matches!(&entry.result, Decided::Refused(refusal) if !refusal.code.is_by_state());
        let logged = !command.dry_run && stands && (entry.receipt.is_some() || !entry.events.is_empty());
        if logged {
            state.advance(at, entry.events.iter());
        }
        let seq = if logged { state.seq } else { unmoved };
        let fabric = state.fabrics.get(&command.fabric).map(|fabric| &**fabric);
        let answer = answer(fabric, at, caller, command, &entry, seq);
        Executed { entry: logged.then_some(Entry::Command(entry)), answer }
    }

    fn decide(
        &mut self,
        at: Time,
        caller: &Caller,
        command: &Checked,
    ) -> Decision<(Decided, Events, Vec<String>)> {
        let (epoch, seq) = (self.epoch(), self.seq);
        let Some(fabric) = self.fabrics.get_mut(&command.fabric) else {
            let Action::CreateFabric(fields) = &command.action else {
                return Err(self.fabric(&command.fabric, caller).err().expect("it was just looked for"));
            };
            let settings = tenants::new_settings(fields);
            self.add_fabric(at, &command.fabric, settings);
            return Ok((Decided::Applied, Events::from([Event::FabricCreated(settings)]), Vec::new()));
        };

        // The frequent commands make every check before their first event, and so spare the copying that
        // keeping the old state causes.
        let checks_first = matches!(
            command.action,
            Action::Allocate(_) | Action::Assign(_) | Action::Release(_) | Action::Renew(_)
        );
        let before = (!checks_first).then(|| fabric.clone());
        let mut draft = Draft::new(fabric, at, epoch, seq);
        draft.discreet = caller.tenant.is_some();
        if let Err(refusal) = draft.decide(&command.action) {
            assert!(before.is_some() || draft.events.is_empty(), "a refused command changes nothing");
            before.into_iter().for_each(|before| *fabric = before);
            return Err(refusal);
        }
        let only_heard = |event: &Event| matches!(event, Event::Synced(_) | Event::CoverageChanged(_));
        let unchanged = draft.events.iter().all(only_heard);
        let result =
            if unchanged { Decided::Unchanged { allocation: draft.already } } else { Decided::Applied };
        Ok((result, draft.events, draft.warnings))
    }
}

impl<'a> Draft<'a> {
    fn new(fabric: &'a mut Fabric, at: Time, epoch: Epoch, seq: Seq) -> Self {
        Self {
            fabric,
            at,
            epoch,
            seq,
            discreet: false,
            events: Events::new(),
            warnings: Vec::new(),
            already: None,
        }
    }

    fn decide(&mut self, action: &Action) -> Decision {
        match action {
            Action::CreateFabric(fields) => self.create_fabric_again(fields),
            Action::UpdateFabric(fields) => self.update_fabric(fields),
            Action::CreateTenant(fields) => self.create_tenant(fields),
            Action::UpdateTenant(fields) => self.update_tenant(fields),
            Action::DeleteTenant(fields) => self.delete_tenant(fields),
            Action::Allocate(fields) => self.allocate(fields),
            Action::Assign(fields) => self.assign(fields),
            Action::Release(fields) => self.release(fields),
            Action::Renew(fields) => self.renew(fields),
            Action::Sync(fields) => self.sync(fields),
            Action::Quarantine(fields) => self.quarantine(fields, true),
            Action::Unquarantine(fields) => self.quarantine(fields, false),
            Action::Resolve(fields) => self.resolve(fields),
            Action::ReplaceGpu(fields) => self.replace_gpu(fields),
            Action::Retire(fields) => self.retire(fields),
            Action::ForgetSource(fields) => self.forget_source(fields),
        }?;
        self.settle_findings();
        Ok(())
    }

    fn emit(&mut self, event: Event) {
        self.fabric.apply(self.at, &event, Guess::default());
        self.events.push(event);
    }

    /// The id of what the next event creates.
    fn next_id<Id>(&self, new: fn(Epoch, Seq) -> Id) -> Id {
        new(self.epoch, self.seq + self.events.len() as u64 + 1)
    }

    /// Warns of a list of names, however long, in one short line.
    fn warn_of(&mut self, what: &str, names: impl IntoIterator<Item = impl std::fmt::Display>) {
        let names = some_of(names);
        if !names.is_empty() {
            self.warnings.push(format!("{what}: {names}"));
        }
    }
}

/// The first few of a list, and how many more there are.
fn some_of(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut names = names.into_iter();
    let first = itertools::join(names.by_ref().take(5), ", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Cuts a list into runs that each leave an event within its limit. An empty list is one empty run.
fn runs<T: serde::Serialize>(items: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    /// So few items always fit, each being limited itself.
    const FEW: usize = 3;
    let (first, rest) = match items.len() {
        ..=FEW => (items, Vec::new()),
        _ => {
            let (mut runs, mut bytes) = (vec![Vec::new()], 0);
            for item in items {
                let size = json_len(&item) + 1;
                if bytes > 0 && bytes + size > limits::EVENT_BYTES / 2 {
                    runs.push(Vec::new());
                    bytes = 0;
                }
                bytes += size;
                runs.last_mut().expect("there is always a run").push(item);
            }
            (runs.remove(0), runs)
        }
    };
    std::iter::once(first).chain(rest)
}
