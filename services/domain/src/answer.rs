//! Replies. They are made from the logged entry, so that a repeated id is answered by the same code.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{
    Action, Answer, Caller, Checked, Code, CommandEntry, Decided, Event, Hold, Outcome, Problem, Reply, Seq,
    SyncSummary, Time, limits,
};

use crate::state::Fabric;
use crate::{Need, State, permit};

impl State {
    /// Answers a command whose id was first recorded as `first`, after which the log stood at `seq`.
    pub fn answer_again(
        &self,
        now: Time,
        caller: &Caller,
        command: &Checked,
        first: &CommandEntry,
        seq: Seq,
    ) -> Answer {
        if let Err(refusal) = permit(caller, Need::Command(command)) {
            return refusal.into();
        }
        if first.receipt.as_ref().is_none_or(|receipt| receipt.fingerprint != command.fingerprint()) {
            let refusal = Code::IdReused.because("this id was used for another command; give each its own");
            return Answer::Refused(Problem { id: command.id.clone(), ..refusal.into() });
        }
        let fabric = self.fabrics.get(&command.fabric).map(|fabric| &**fabric);
        let mut answer = answer(fabric, now, caller, command, first, seq);
        match &mut answer {
            Answer::Done(reply) => {
                reply.replayed = true;
                let has_ended = |id: &_| fabric.is_some_and(|fabric| fabric.allocations.get(*id).is_none());
                if let Some(id) = reply.allocation.filter(has_ended) {
                    reply
                        .warnings
                        .push(format!("allocation {id} has ended since; a new grant needs a new id"));
                }
            }
            Answer::Refused(problem) => {
                problem.replayed = true;
                problem.detail += " (this is the first answer to this id: a new attempt needs a new id)";
            }
        }
        answer
    }
}

/// What the entry says, with the tenant's standing as the fabric has it now.
pub(crate) fn answer(
    fabric: Option<&Fabric>,
    now: Time,
    caller: &Caller,
    command: &Checked,
    entry: &CommandEntry,
    seq: Seq,
) -> Answer {
    let tenant = fabric.zip(command.action.tenant()).and_then(|(fabric, name)| fabric.tenants.find(name));
    let counters = tenant.map(|tenant| tenant.counters);
    let (outcome, allocation) = match &entry.result {
        Decided::Applied => (Outcome::Applied, None),
        Decided::Unchanged { allocation } => (Outcome::Unchanged, *allocation),
        Decided::Refused(refusal) => {
            let counters = counters.filter(|_| tenant.is_some_and(|tenant| tenant.live)).map(Box::new);
            let problem = Problem::from((**refusal).clone());
            return Answer::Refused(Problem { id: command.id.clone(), seq: Some(seq), counters, ..problem });
        }
    };
    let mut reply = Reply {
        outcome,
        id: command.id.clone(),
        seq,
        replayed: false,
        dry_run: command.dry_run,
        allocation,
        expires_at: None,
        holds: None,
        counters,
        verdict: None,
        leaks: None,
        sync: None,
        events: Vec::new(),
        warnings: entry.warnings.clone(),
        truncated: false,
    };
    match (&command.action, entry.events.first()) {
        (Action::Allocate(_) | Action::Assign(_), Some(Event::Allocated(grant) | Event::Assigned(grant))) => {
            (reply.allocation, reply.expires_at) = (Some(grant.allocation), grant.terms.expires_at);
        }
        (Action::Renew(_), Some(Event::Renewed { allocation, expires_at, .. })) => {
            (reply.allocation, reply.expires_at) = (Some(*allocation), Some(*expires_at));
        }
        (Action::Sync(_), _) => reply.sync = Some(Box::new(summary(&entry.events))),
        _ => {}
    }
    match command.action {
        Action::Allocate(_)
        | Action::Assign(_)
        | Action::Release(_)
        | Action::Resolve(_)
        | Action::Retire(_) => {
            reply.holds = Some(merged_holds(&entry.events));
        }
        _ => {}
    }
    if let (Action::Release(_), Some(fabric), Some(tenant)) = (&command.action, fabric, tenant) {
        reply.verdict = Some(fabric.verdict(tenant, now));
        reply.leaks = Some(fabric.leaks(tenant, caller.tenant.is_some()));
    }
    if command.dry_run {
        let visible =
            entry.events.iter().filter(|event| crate::may_see(caller, &entry.fabric, Seq::MAX, event));
        reply.events = visible.take(limits::DRY_RUN_EVENTS).cloned().collect();
    }
    Answer::Done(reply)
}

/// One entry for each server and plane or device, whichever allocations they come from.
fn merged_holds(events: &[Event]) -> Vec<Hold> {
    if let [event] = events {
        return event.holds().to_vec();
    }
    let mut merged = BTreeMap::new();
    for hold in events.iter().flat_map(Event::holds) {
        let blank =
            || Hold { plane: hold.plane, device: hold.device.clone(), ..Hold::on(hold.server.clone()) };
        let sum = merged
            .entry((&hold.server, hold.plane.is_none(), hold.plane, &hold.device))
            .or_insert_with(blank);
        sum.gpu_ids.extend_from_slice(&hold.gpu_ids);
        sum.gpu_ids.sort_unstable();
        sum.absent_gpus.extend_from_slice(&hold.absent_gpus);
        sum.attachment = sum.attachment.max(hold.attachment);
        hold.resources
            .iter()
            .for_each(|(name, amount)| *sum.resources.entry(name.clone()).or_default() += amount);
    }
    merged.into_values().collect()
}

fn summary(events: &[Event]) -> SyncSummary {
    let mut summary = SyncSummary::default();
    let (mut added, mut changed) = (BTreeSet::new(), BTreeSet::new());
    for event in events {
        match event {
            Event::ServerAdded(change) => _ = added.insert(&change.server),
            Event::ServerChanged(change) => _ = changed.insert(&change.server),
            Event::TenantCreated(_) => summary.tenants_created += 1,
            Event::Allocated(grant) if grant.terms.adopted_from.is_some() => {
                summary.holds_adopted += grant.holds.len() as u64;
            }
            Event::Released(released) => summary.holds_released += released.holds.len() as u64,
            Event::FindingOpened(_) => summary.findings_opened += 1,
            Event::FindingClosed(_) => summary.findings_closed += 1,
            Event::Synced(synced) => {
                summary.set_aside = synced.set_aside;
                summary.untimely = synced.set_aside && synced.report.is_none();
            }
            _ => {}
        }
    }
    SyncSummary {
        servers_added: added.len() as u64,
        servers_changed: changed.difference(&added).count() as u64,
        ..summary
    }
}
