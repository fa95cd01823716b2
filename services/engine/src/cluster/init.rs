//! Making the replicated log, empty or from the log of a single node.

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_schema::{Entry, LedgerId};
use gpuledger_store::{Head, Store};

use super::jetstream::{self, JetStream, NAME};
use super::member::out_of_reach;
use super::replica::{Label, Link};
use crate::{Error, first_record, random};

const APPEND_BYTES: usize = 2 << 20;

/// Creates the stream and gives the head of its log. With `data`, that is the log of a stopped ledger, whose
/// folder becomes a node's; `progress` is told how many of its records are copied. A copy that was cut short is
/// resumed.
pub async fn init_cluster(
    nats: async_nats::Client,
    replicas: usize,
    data: Option<PathBuf>,
    progress: impl Fn(u64, u64) + Send + 'static,
) -> Result<Head, Error> {
    let store = data.as_deref().map(Store::read).transpose()?;
    store.iter().try_for_each(Store::refuse_backup)?;
    let stream = JetStream::new(nats).await;
    let end = match super::patiently(|| stream.info()).await? {
        Some(info) => jetstream::check(&info).map(|()| info.state.last_sequence)?,
        None => stream.create(replicas).await.map(|()| 0)?,
    };
    let resumed = match end {
        0 => None,
        _ => Some(super::label_at(&stream, end).await?),
    };
    let base = match (resumed, &store) {
        (None, _) => Head::default(),
        (Some(Label { seeding: true, base, ledger, .. }), Some(store))
            if ledger == ledger_of(store)? && store.contains(&base)? =>
        {
            base
        }
        (Some(Label { seeding: true, .. }), _) => return Err(super::unfinished()),
        (Some(Label { ledger, .. }), _) => {
            return Err(Error::Cluster(format!(
                "the stream {NAME} already holds ledger {ledger}; nothing was changed"
            )));
        }
    };
    super::blocking(move || {
        let ledger = store.as_ref().map_or_else(|| Ok(LedgerId(random())), ledger_of)?;
        let mut link = Link { stream, ledger, nonce: random(), position: Arc::new(end.into()) };
        let mut send =
            |base, records: &[_], seeding| link.send(base, records, seeding).ok_or_else(out_of_reach);
        let Some(store) = store else {
            let records = [first_record(ledger)];
            return send(base, &records, false).map(|()| records[0].head());
        };
        super::mark_member(&store)?;
        let (mut cursor, head) = (store.after(base), store.head());
        while cursor.head() != head {
            let (base, mut records, mut bytes) = (cursor.head(), Vec::new(), 0);
            while bytes < APPEND_BYTES
                && let Some(record) = cursor.next().transpose()?
            {
                bytes += record.stored().len();
                records.push(record);
            }
            send(base, &records, true)?;
            progress(cursor.head().number, head.number);
        }
        send(head, &[], false).map(|()| head)
    })
    .await
}

/// The id in a log's first record.
pub(super) fn ledger_of(store: &Store) -> Result<LedgerId, Error> {
    match store.record(1)?.entries() {
        [Entry::EpochStarted { ledger, .. }, ..] => Ok(*ledger),
        _ => Err(gpuledger_store::Error::NoLedger(store.path().to_owned()).into()),
    }
}
