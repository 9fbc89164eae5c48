//! With `RINGMILL_TRACE=info` or `debug`, a simulation prints its processes' logs, each line prefixed with the virtual
//! time and the machine.

use std::cell::RefCell;
use std::fmt;
use std::rc::{Rc, Weak};

use tracing::Level;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;

use super::executor::Executor;
use crate::host::Instant;

thread_local! {
    /// A subscriber must be `Sync`, so it cannot hold the executor.
    static TRACED: RefCell<Weak<Executor>> = RefCell::default();
}

/// Traces this thread while the guard lives, if the environment variable is set.
pub fn begin(executor: &Rc<Executor>) -> Option<DefaultGuard> {
    let level = std::env::var("RINGMILL_TRACE").ok()?;
    let level: Level = level.parse().unwrap_or_else(|_| panic!("RINGMILL_TRACE is info or debug, not {level}"));
    TRACED.set(Rc::downgrade(executor));
    let timer: fn(&mut Writer<'_>) -> fmt::Result = write_time_and_machine;
    let subscriber = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_timer(timer);
    Some(tracing::subscriber::set_default(subscriber.with_test_writer().finish()))
}

fn write_time_and_machine(line: &mut Writer<'_>) -> fmt::Result {
    let Some(executor) = TRACED.with_borrow(Weak::upgrade) else { return Ok(()) };
    write!(line, "{:11.6} {:8}", (executor.now() - Instant::default()).as_secs_f64(), executor.running_machine())
}
