//! A reader's place among the events of the log.

use std::sync::Arc;

use gpuledger_schema::{Entry, Event, EventView, FabricName, Refusal, Seq};
use gpuledger_store::{Error, Flaw, Record};

use crate::node::Node;

/// One read looks through no more of the log than this, and gives no more than that, but for one event.
const SCANNED_BYTES: usize = 8 << 20;
const KEPT_BYTES: usize = 1 << 20;

/// A cursor on the log. It holds nothing but its position, so a reader that stalls costs nothing.
pub struct Events {
    node: Arc<Node>,
    position: Seq,
    /// The record in which the next event is likely to be.
    hint: Option<u64>,
}

impl Events {
    pub(crate) fn new(node: Arc<Node>, after: Seq) -> Self {
        Self { node, position: after, hint: None }
    }

    /// The last event that was looked at.
    pub fn position(&self) -> Seq {
        self.position
    }

    /// Up to `limit` of the next events that `keep` accepts. It blocks on the disk, and its work is bounded,
    /// so it may give few or none although more follow: compare [`Self::position`] with the ledger's seq.
    pub fn read(
        &mut self,
        limit: usize,
        mut keep: impl FnMut(&FabricName, Seq, &Event) -> bool,
    ) -> Result<Vec<EventView>, Refusal> {
        let last = *self.node.seq.borrow();
        let epochs = self.node.committed.read().state.epochs().clone();
        let (mut views, mut scanned, mut kept) = (Vec::new(), 0, 0);
        while self.position < last && scanned < SCANNED_BYTES {
            let record = self.next_record()?;
            scanned += record.stored().len();
            let event_bytes = record.stored().len() / (record.head().seq + 1 - record.first_seq()) as usize;
            for (before, entry) in record.placed_entries() {
                let Entry::Command(command) = entry else { continue };
                let seen = self.position.saturating_sub(before) as usize;
                for event in command.events.iter().skip(seen) {
                    if views.len() >= limit || kept >= KEPT_BYTES {
                        return Ok(views);
                    }
                    self.position += 1;
                    if keep(&command.fabric, self.position, event) {
                        kept += event_bytes;
                        views.push(EventView {
                            seq: self.position,
                            epoch: epochs.at(self.position),
                            at: record.time(),
                            fabric: command.fabric.clone(),
                            command_id: command.receipt.as_ref().map(|receipt| receipt.id.clone()),
                            actor: command.actor.clone(),
                            reason: command.reason.clone(),
                            event: event.clone(),
                        });
                    }
                }
            }
            self.hint = Some(record.number() + 1);
        }
        Ok(views)
    }

    /// The record that holds the next event.
    fn next_record(&mut self) -> Result<Arc<Record>, Error> {
        let (store, next) = (&self.node.store, self.position + 1);
        let holds_next = |record: &Arc<Record>| (record.first_seq()..=record.head().seq).contains(&next);
        if let Some(record) = self.hint.map(|number| store.record(number)).transpose()?.filter(holds_next) {
            return Ok(record);
        }
        let number = *self.hint.insert(store.number_of_seq(next)?);
        let missing = Error::Damaged { number, seq: Some(self.position), flaw: Flaw::Missing };
        Some(store.record(number)?).filter(holds_next).ok_or(missing)
    }
}
