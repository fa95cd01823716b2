//! The event that closes a finding names no server, yet it belongs in the history of all that the finding named.

use std::collections::BTreeSet;

use gpuledger_schema::{Event, FabricName, FindingId, Seq};
use gpuledger_store::Error;

use super::Filter;
use crate::index::{Index, Key, Slots};

/// A filter of hardware, which also keeps the end of each finding that it keeps.
pub(super) struct WithClosures<F> {
    hardware: F,
    findings: BTreeSet<FindingId>,
    known: Seq,
}

impl<F> WithClosures<F> {
    pub(super) fn new(hardware: F) -> Self {
        Self { hardware, findings: BTreeSet::new(), known: 0 }
    }
}

impl<F: Filter> Filter for WithClosures<F> {
    fn learn(&mut self, index: &Index, seq: Seq) -> Result<bool, Error> {
        if !self.hardware.learn(index, seq)? {
            return Ok(false);
        }
        for (key, _) in self.hardware.keys() {
            let Key::Server(server) = key else { continue };
            let Some(disputes) = index.all(&Key::Disputes(server), self.known + 1..=seq)? else {
                return Ok(false);
            };
            for found in disputes {
                if let Event::FindingOpened(change) | Event::FindingRevised(change) = &found.event
                    && self.hardware.keeps(&found.fabric, found.seq, &found.event)
                {
                    self.findings.insert(change.finding);
                }
            }
        }
        self.known = seq;
        Ok(true)
    }

    fn keys(&self) -> Vec<(Key, Slots)> {
        let closures = self.findings.iter().map(|&finding| (Key::Closure(finding), Slots::ALL));
        self.hardware.keys().into_iter().chain(closures).collect()
    }

    fn keeps(&self, fabric: &FabricName, seq: Seq, event: &Event) -> bool {
        match event {
            Event::FindingClosed(closure) => self.findings.contains(&closure.finding),
            _ => self.hardware.keeps(fabric, seq, event),
        }
    }
}
