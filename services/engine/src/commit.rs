//! From a decided group to its replies: store it, show it to readers, and only then answer.

use std::time::Instant;

use gpuledger_store::{Record, Store};

use crate::Error;
use crate::decider::Group;
use crate::job::Response;
use crate::node::Node;

/// The one way into the log.
pub(crate) trait Append: Send {
    /// Returns once the records are durable and in this node's store. With none, it returns once nothing that
    /// this node has not seen can be in the log.
    fn append(&mut self, records: &[Record]) -> Result<(), Halt>;
}

/// Why the writer must drop all that it has not committed. Whether the last append stands is unknown.
#[derive(Debug)]
pub(crate) enum Halt {
    /// Another node may have written since.
    Deposed,
    Failed(Error),
}

impl From<gpuledger_store::Error> for Halt {
    fn from(error: gpuledger_store::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Halt {
    /// An error, unless the node can go on as a follower.
    pub(crate) fn fatal(self) -> Result<(), Error> {
        match self {
            Self::Deposed => Ok(()),
            Self::Failed(error) => Err(error),
        }
    }
}

impl Append for &Store {
    fn append(&mut self, records: &[Record]) -> Result<(), Halt> {
        Store::append(self, records).map_err(|error| Halt::Failed(Error::Sync(error)))
    }
}

pub(crate) fn commit(node: &Node, log: &mut dyn Append, group: Group) -> Result<(), Halt> {
    let started = Instant::now();
    // The records may be stored despite an error, so a refusal could be false. The replies are dropped.
    log.append(&group.records)?;
    if !group.records.is_empty() {
        node.meter.lock().count_commit(started.elapsed());
        node.publish(&group.records, group.state);
    }
    let answers = group.replies.iter().filter_map(|(_, response)| match response {
        Ok(Response::Answers(answers)) => Some(answers),
        _ => None,
    });
    node.meter.lock().count_answers(answers.flatten());
    for (reply, response) in group.replies {
        reply.send(response).ok();
    }
    Ok(())
}
