//! Turns jobs into groups of records. It has no thread and no clock, so a simulation can drive it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use gpuledger_domain::{Need, State, permit, receipt};
use gpuledger_schema::{
    Action, Answer, Caller, Checked, Code, CommandEntry, Digest, Entry, Receipt, Refusal, Seq, Time, id_key,
};
use gpuledger_store::{Draft, Error, Flaw, Head, Ids, Record, Store};

use crate::job::{Job, Reply, Request, Response};

/// A record is closed at this size, so that reading one old entry stays cheap.
const RECORD_BYTES: usize = 16 << 10;
/// Readers are not kept waiting while a record of this size is applied.
pub(crate) const LARGE_RECORD_BYTES: usize = 128 << 10;

/// As many ids as RocksDB looks for in one go.
const SOUGHT_AT_ONCE: usize = 32;

/// What one synced write stores, and the replies that wait for it. Either may be empty.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) records: Arc<Vec<Record>>,
    pub(crate) replies: Vec<(Reply, Result<Response, Refusal>)>,
    /// The state after the records, if taking it over is quicker than applying them.
    pub(crate) state: Option<State>,
}

/// A command's id, and the committed record in which it stands.
#[derive(Clone, Copy)]
struct Sought {
    key: Digest,
    stored: Option<u64>,
}

pub(crate) struct Decider {
    store: Arc<Store>,
    /// Ahead of the readers' state by all that is not yet committed.
    state: State,
    up_since: Time,
    /// The time of the present decisions, which never goes back.
    now: Time,
    /// Where the last sealed record leaves the log.
    tip: Head,

    draft: Option<Draft>,
    sealed: Vec<Record>,
    replies: Vec<(Reply, Result<Response, Refusal>)>,
    open_ids: HashMap<Digest, u64>,

    /// The group that is being committed.
    syncing: Arc<Vec<Record>>,
    syncing_ids: HashMap<Digest, u64>,

    /// A batch that is sent again asks for the same record many times.
    last_read: Option<Arc<Record>>,
}

impl Decider {
    /// `state` must be that of the store's head.
    pub(crate) fn new(store: Arc<Store>, state: State, clock: Time) -> Self {
        let tip = store.head();
        let now = clock.max(tip.time);
        Self {
            store,
            state,
            up_since: now,
            now,
            tip,
            draft: None,
            sealed: Vec::new(),
            replies: Vec::new(),
            open_ids: HashMap::default(),
            syncing: Arc::default(),
            syncing_ids: HashMap::default(),
            last_read: None,
        }
    }

    /// When a timer next has work.
    pub(crate) fn due(&self) -> Option<Time> {
        self.state.due(self.up_since)
    }

    /// Moves to the clock's time, running each timer at its own time on the way, for as long as `more`
    /// allows. Jobs may be served only once it has returned true.
    pub(crate) fn advance(&mut self, clock: Time, mut more: impl FnMut() -> bool) -> bool {
        self.now = self.now.max(clock);
        while let Some(due) = self.due().filter(|&due| due <= self.now) {
            let at = due.max(self.draft.as_ref().map_or(self.tip.time, Draft::time));
            let entries = self.state.run_timers(at, self.up_since);
            if entries.is_empty() {
                break;
            }
            entries.into_iter().for_each(|entry| self.log_small(at, entry));
            if !more() {
                return false;
            }
        }
        true
    }

    /// Makes the jobs that follow the next one quicker.
    pub(crate) fn expect(&self, jobs: &VecDeque<Job>) {
        self.state.expect(|steps| jobs.get(steps)?.next_command());
    }

    /// Takes one step of a job, and further ones while `more` allows. An unfinished job is given back.
    pub(crate) fn serve(
        &mut self,
        ids: &mut Ids,
        mut job: Job,
        mut more: impl FnMut() -> bool,
    ) -> Result<Option<Job>, Error> {
        let caller = &*job.principal;
        let allowed = job.principal.check(&self.state);
        let response = match &mut job.request {
            Request::Commands(commands) => {
                let mut sought = Vec::new().into_iter();
                while !commands.is_empty() {
                    if sought.len() == 0 {
                        sought = seek(ids, caller, commands.iter().take(SOUGHT_AT_ONCE))?.into_iter();
                    }
                    let (command, id) = commands.pop_front().zip(sought.next()).expect("each was sought");
                    self.state.expect(|steps| commands.get(steps)?.as_deref().ok());
                    job.answers.push(match allowed.clone().and(command) {
                        Ok(command) => self.decide(caller, &command, id)?,
                        Err(refusal) => refusal.into(),
                    });
                    if !commands.is_empty() && !more() {
                        return Ok(Some(job));
                    }
                }
                Ok(Response::Answers(job.answers))
            }
            Request::CreateToken(token, hash) => allowed.and_then(|()| {
                let (entry, view) = self.state.create_token(self.now, caller, token, *hash)?;
                self.log_small(self.now, entry);
                Ok(Response::Token(view))
            }),
            Request::RevokeToken(name) => allowed.and_then(|()| {
                let entry = self.state.revoke_token(self.now, caller, name)?;
                self.log_small(self.now, entry);
                Ok(Response::Revoked)
            }),
        };
        self.replies.push((job.reply, response));
        Ok(None)
    }

    fn decide(&mut self, caller: &Caller, command: &Checked, id: Option<Sought>) -> Result<Answer, Error> {
        // Before the id counts, so that nobody learns of commands that they may not send.
        if let Err(refusal) = permit(caller, Need::Command(command)) {
            return Ok(refusal.into());
        }
        if let Some(number) = id.and_then(|id| self.record_of(id))
            && let Some(receipt) = receipt(caller, command)
        {
            return self.answer_again(caller, command, &receipt, number);
        }
        // Only a sync can outgrow a record, and only then is there anything to undo.
        let before = matches!(command.action, Action::Sync(_)).then(|| self.state.clone());
        let executed = self.state.execute(self.now, caller, command);
        let Some(entry) = executed.entry else { return Ok(executed.answer) };
        match self.log(self.now, entry) {
            Ok(number) => self.open_ids.extend(id.map(|id| (id.key, number))),
            Err(_) => {
                self.state = before.expect("only a sync can outgrow a record");
                let detail =
                    "this changes more than one record can hold; send its servers in several commands";
                return Ok(Code::TooLarge.because(detail).into());
            }
        }
        Ok(executed.answer)
    }

    fn record_of(&self, Sought { key, stored }: Sought) -> Option<u64> {
        self.open_ids.get(&key).or_else(|| self.syncing_ids.get(&key)).copied().or(stored)
    }

    fn answer_again(
        &mut self,
        caller: &Caller,
        command: &Checked,
        receipt: &Receipt,
        number: u64,
    ) -> Result<Answer, Error> {
        let is_it = |record: &&Record| record.number() == number;
        let first = if number > self.tip.number {
            self.draft.as_ref().and_then(|draft| find(draft.placed_entries(), command, receipt))
        } else if let Some(record) = self.sealed.iter().chain(&*self.syncing).find(is_it) {
            find(record.placed_entries(), command, receipt)
        } else {
            let record = match self.last_read.take().filter(|record| record.number() == number) {
                Some(record) => record,
                None => match self.store.record(number) {
                    Ok(record) => record,
                    // One old record that cannot be read need not stop all other commands.
                    Err(error) => return Ok(Refusal::from(error).into()),
                },
            };
            find(self.last_read.insert(record).placed_entries(), command, receipt)
        };
        let lacking = || Error::Damaged { number, seq: None, flaw: Flaw::Replaced };
        let (seq, first) = first.ok_or_else(lacking)?;
        Ok(self.state.answer_again(self.now, caller, command, first, seq))
    }

    /// Adds an applied entry to the group, and gives the number of its record.
    fn log(&mut self, at: Time, entry: Entry) -> Result<u64, Flaw> {
        if self.draft.as_ref().is_some_and(|draft| draft.time() != at || draft.bytes() >= RECORD_BYTES) {
            self.seal();
        }
        let new =
            || self.sealed.last().map_or_else(|| Draft::new(&self.tip, at), |last| Draft::like(last, at));
        self.draft.get_or_insert_with(new).push(entry)?;
        Ok(self.tip.number + 1)
    }

    fn log_small(&mut self, at: Time, entry: Entry) {
        self.log(at, entry).expect("only a sync can outgrow a record");
    }

    fn seal(&mut self) {
        if let Some(draft) = self.draft.take() {
            let record = draft.seal();
            self.tip = record.head();
            self.sealed.push(record);
        }
    }

    pub(crate) fn has_group(&self) -> bool {
        self.draft.is_some() || !self.sealed.is_empty() || !self.replies.is_empty()
    }

    /// Hands over all that was decided so far. The group before it must be settled.
    pub(crate) fn close_group(&mut self) -> Group {
        assert!(self.syncing.is_empty(), "one group is committed at a time");
        self.seal();
        self.last_read = None;
        self.syncing = Arc::new(mem::take(&mut self.sealed));
        mem::swap(&mut self.open_ids, &mut self.syncing_ids);
        let is_large = self.syncing.iter().any(|record| record.stored().len() >= LARGE_RECORD_BYTES);
        Group {
            records: self.syncing.clone(),
            replies: mem::take(&mut self.replies),
            state: is_large.then(|| self.state.clone()),
        }
    }

    /// Notes that the closed group is committed.
    pub(crate) fn settle(&mut self, ids: &mut Ids) {
        let records = mem::take(&mut self.syncing);
        if let Some(last) = records.last() {
            let bytes = records.iter().map(|record| record.stored().len()).sum();
            ids.learn(last.head(), bytes, self.syncing_ids.drain());
        }
    }
}

/// Looks for the ids of those commands that have one.
fn seek<'a>(
    ids: &mut Ids,
    caller: &Caller,
    commands: impl Iterator<Item = &'a Result<Checked, Refusal>>,
) -> Result<Vec<Option<Sought>>, Error> {
    let key = |command: &Checked| Some(id_key(&command.fabric, caller.scope(), command.id.as_ref()?));
    let keys: Vec<_> = commands.map(|command| key(command.as_ref().ok()?)).collect();
    let mut stored = ids.find(&keys.iter().flatten().copied().collect::<Vec<_>>())?.into_iter();
    Ok(keys.into_iter().map(|key| Some(Sought { key: key?, stored: stored.next()? })).collect())
}

/// The entry that was recorded under the command's id, and the seq at which it left the log.
fn find<'e>(
    mut entries: impl Iterator<Item = (Seq, &'e Entry)>,
    command: &Checked,
    receipt: &Receipt,
) -> Option<(Seq, &'e CommandEntry)> {
    entries.find_map(|(before, entry)| {
        let Entry::Command(entry) = entry else { return None };
        let recorded = entry.receipt.as_ref()?;
        let is_same = recorded.id == receipt.id && recorded.scope == receipt.scope;
        (is_same && entry.fabric == command.fabric).then(|| (before + entry.events.len() as Seq, entry))
    })
}
