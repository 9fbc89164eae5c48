//! Tells a helper thread, or whoever waits for one, that an activity has ended.

use std::convert::Infallible;
use std::time::Duration;

use flume::RecvTimeoutError;

/// A channel without messages, which is closed when some activity ends.
#[derive(Clone)]
pub struct Completion(pub flume::Receiver<Infallible>);

impl Completion {
    pub fn new() -> (flume::Sender<Infallible>, Self) {
        let (sender, receiver) = flume::bounded(0);
        (sender, Self(receiver))
    }

    /// Waits for at most `span`, and returns whether the activity is still running.
    pub fn is_pending_after(&self, span: Duration) -> bool {
        self.0.recv_timeout(span) == Err(RecvTimeoutError::Timeout)
    }
}
