//! Writes a ledger on a clock of its own, so that the demo, tests and the benchmark can have a month of history at once.

use std::path::Path;

use gpuledger_domain::{Executed, State};
use gpuledger_schema::{Answer, Caller, Command, Entry, Epoch, LedgerId, Time};
use gpuledger_store::{Draft, Store};

use crate::Error;
use crate::appender::Appender;

/// It decides and records as the engine does, but does not look for repeated ids.
pub struct Scribe {
    log: Appender,
    state: State,
    began: Time,
    now: Time,
    draft: Option<Draft>,
}

impl Scribe {
    pub const ACTOR: Caller = Caller::FIRST_ADMIN;

    /// The same commands then always give the same bytes.
    pub fn begin(folder: &Path, now: Time) -> Result<Self, Error> {
        Self::begin_as(LedgerId(1), Epoch(1), folder, now)
    }

    pub fn begin_as(ledger: LedgerId, epoch: Epoch, folder: &Path, now: Time) -> Result<Self, Error> {
        let log = Appender::new(Store::create(folder)?);
        let mut scribe = Self { log, state: State::default(), began: now, now, draft: None };
        scribe.note(Entry::EpochStarted { ledger, epoch });
        Ok(scribe)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Decides a command, given as JSON.
    pub fn send(&mut self, caller: &Caller, json: &str) -> Result<Answer, Error> {
        let Executed { entry, answer } =
            self.state.execute(self.now, caller, &Command::parse(json)?.checked()?);
        entry.into_iter().for_each(|entry| self.record(entry));
        Ok(answer)
    }

    /// Records an entry that is no command.
    pub fn note(&mut self, entry: Entry) {
        self.state.apply(self.now, &entry);
        self.record(entry);
    }

    /// Closes the record, and lets time pass and timers run.
    pub fn pass(&mut self, micros: i64) -> Result<(), Error> {
        let end = Time::from_micros(self.now.micros() + micros);
        self.seal()?;
        while let Some(due) = self.state.due(self.began).filter(|&due| due <= end) {
            self.now = self.now.max(due);
            self.state.run_timers(self.now, self.began).into_iter().for_each(|entry| self.record(entry));
            self.seal()?;
        }
        self.now = end;
        Ok(())
    }

    /// Leaves a stopped ledger's folder.
    pub fn finish(mut self) -> Result<(), Error> {
        self.seal()?;
        Ok(self.log.sync().map(drop)?)
    }

    fn record(&mut self, entry: Entry) {
        let draft = self.draft.get_or_insert_with(|| Draft::new(&self.log.head(), self.now));
        draft.push(entry).expect("the entry fits a record");
    }

    fn seal(&mut self) -> Result<(), Error> {
        Ok(self.draft.take().map_or(Ok(()), |draft| self.log.push(draft.seal()))?)
    }
}
