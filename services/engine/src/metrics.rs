//! Plain counters, for a transport to print.

use std::time::Duration;

use gpuledger_schema::{Answer, Outcome};

/// Counts are since this process started.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    /// Commands that this node decided, by outcome.
    pub applied: u64,
    pub unchanged: u64,
    pub refused: u64,
    /// Commands whose id was known. They are not counted by outcome again.
    pub replayed: u64,
    /// Commands that were turned away, or whose outcome was left unknown.
    pub unavailable: u64,
    pub log_bytes: u64,
    pub queued_bytes: u64,
    pub free_disk_bytes: u64,
    /// How many events the leader has that this node lacks.
    pub replica_lag: u64,
    pub commit_seconds: Histogram,
}

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// Each upper bound, and how many values are not above it.
    pub buckets: Vec<(f64, u64)>,
    pub sum: f64,
    pub count: u64,
}

/// Keeps the counts of [`Metrics`].
pub(crate) struct Meter(pub(crate) Metrics);

impl Default for Meter {
    fn default() -> Self {
        let bounds = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
        let buckets = bounds.map(|bound| (bound, 0)).into();
        Self(Metrics { commit_seconds: Histogram { buckets, sum: 0.0, count: 0 }, ..Metrics::default() })
    }
}

impl Meter {
    pub(crate) fn count_commit(&mut self, took: Duration) {
        let (histogram, seconds) = (&mut self.0.commit_seconds, took.as_secs_f64());
        histogram.buckets.iter_mut().for_each(|(bound, count)| *count += u64::from(seconds <= *bound));
        histogram.sum += seconds;
        histogram.count += 1;
    }

    pub(crate) fn count_log_bytes(&mut self, bytes: u64) {
        self.0.log_bytes += bytes;
    }

    pub(crate) fn count_answers<'a>(&mut self, answers: impl Iterator<Item = &'a Answer>) {
        for answer in answers {
            let counter = match (answer, answer.outcome()) {
                (Answer::Done(reply), _) if reply.dry_run => continue,
                (Answer::Done(reply), _) if reply.replayed => &mut self.0.replayed,
                (Answer::Refused(problem), _) if problem.replayed => &mut self.0.replayed,
                (_, Outcome::Applied) => &mut self.0.applied,
                (_, Outcome::Unchanged) => &mut self.0.unchanged,
                (_, Outcome::Refused) => &mut self.0.refused,
            };
            *counter += 1;
        }
    }
}
