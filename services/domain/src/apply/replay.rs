//! Applying a long stretch of the log.

use gpuledger_schema::Step;

use crate::State;

/// A state on its way through the log. No event reads the index of room on servers, so that is
/// brought up to date when the state is shown, not after each event.
#[derive(Default)]
pub struct Replay(State);

impl Replay {
    pub fn after(state: State) -> Self {
        Self(state)
    }

    pub fn apply(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Commands { fabric, events, until } => {
                    if let Some(fabric) = self.0.fabrics.get_mut(fabric).filter(|_| !events.is_empty()) {
                        fabric.room.pause();
                    }
                    self.0.apply_events(fabric, events, *until);
                }
                Step::Other(at, entry) => self.0.apply(*at, entry),
            }
        }
    }

    /// The state so far. This visits every server of each fabric that has changed.
    pub fn state(&mut self) -> State {
        for name in self.0.fabrics.keys().cloned().collect::<Vec<_>>() {
            let fabric = &mut *self.0.fabrics[&name];
            fabric.room.resume(fabric.servers.iter());
        }
        self.0.clone()
    }
}
