//! Work that derives from the log can wait, so on a busy machine commands come first.

use std::thread;

/// From now on this thread gets about a thirtieth of the share of a thread that it competes with, and all of a
/// core that is idle. Only Linux keeps a priority for each thread.
pub fn yield_to_commands() {
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(None, 15).ok();
}

/// Runs `work` on a thread of its own, since a thread that has yielded cannot take its priority back.
pub fn behind_commands<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let yielding = || {
        yield_to_commands();
        work()
    };
    thread::scope(|scope| scope.spawn(yielding).join()).expect("the work does not panic")
}
