//! Memory that many requests share. Past it they are refused at once, and never queued.

use std::sync::Arc;

use gpuledger_schema::{Code, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct Budget {
    bytes: Arc<Semaphore>,
    size: usize,
    pub(crate) of: &'static str,
}

/// Bytes of a [`Budget`], given back on drop.
#[derive(Default)]
pub(crate) struct Charge(Option<OwnedSemaphorePermit>);

impl Budget {
    pub(crate) fn new(of: &'static str, bytes: usize) -> Self {
        Self { bytes: Arc::new(Semaphore::new(bytes)), size: bytes, of }
    }

    pub(crate) fn used(&self) -> usize {
        self.size - self.bytes.available_permits()
    }

    pub(crate) fn add(&self, charge: &mut Charge, bytes: usize) -> Result<(), Refusal> {
        let more = self.bytes.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
        let busy =
            |_| Code::Unavailable.because(format!("too many large {} are in flight; retry shortly", self.of));
        let more = more.map_err(busy)?;
        match &mut charge.0 {
            Some(permit) => permit.merge(more),
            None => charge.0 = Some(more),
        }
        Ok(())
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge, Refusal> {
        let mut charge = Charge::default();
        self.add(&mut charge, bytes).map(|()| charge)
    }
}
