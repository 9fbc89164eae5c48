//! Channels between shards. Produce and fetch only read one atomic flag here, which signals new metadata.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

#[cfg(test)]
thread_local! {
    static SENT: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// How many messages this thread has sent, which in a simulation are those of every shard.
#[cfg(test)]
pub fn messages_sent() -> u64 {
    SENT.get()
}

pub(super) fn count_message() {
    #[cfg(test)]
    SENT.set(SENT.get() + 1);
}

/// The other end has been dropped, which happens only during shutdown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the node is stopping")]
pub struct Closed;

/// A queue of at most `capacity` messages. Senders wait while it is full.
pub fn queue<T: Send>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = flume::bounded(capacity);
    (Sender(sender), Receiver(receiver))
}

pub struct Sender<T>(flume::Sender<T>);

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Sender<T> {
    pub async fn send(&self, message: T) -> Result<(), Closed> {
        count_message();
        self.0.send_async(message).await.map_err(|_| Closed)
    }

    /// Drops the message if the queue is full or closed. Use it for the single response to a request, or for a wake-up.
    pub fn try_send(&self, message: T) {
        _ = self.offer(message);
    }

    /// Like [`Self::try_send`], and returns whether the message was queued.
    #[must_use]
    pub fn offer(&self, message: T) -> bool {
        count_message();
        self.0.try_send(message).is_ok()
    }
}

pub struct Receiver<T>(flume::Receiver<T>);

impl<T> Receiver<T> {
    /// Cancel safe: dropping this future loses no message.
    pub async fn receive(&self) -> Result<T, Closed> {
        self.0.recv_async().await.map_err(|_| Closed)
    }

    pub fn try_receive(&self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

/// A channel that keeps only the latest value, like a watch channel.
pub fn latest<T: Send>() -> (Publisher<T>, Subscriber<T>) {
    let value = Arc::new(LatestValue { value: Mutex::new(None), has_value: AtomicBool::new(false) });
    let (wake, woken) = queue(1);
    (Publisher { value: value.clone(), wake }, Subscriber { value, woken })
}

struct LatestValue<T> {
    value: Mutex<Option<T>>,
    /// Written under the lock, and read without it.
    has_value: AtomicBool,
}

impl<T> LatestValue<T> {
    fn replace(&self, new: Option<T>) -> Option<T> {
        let mut value = self.value.lock().expect("a panic aborts");
        self.has_value.store(new.is_some(), Ordering::Release);
        std::mem::replace(&mut value, new)
    }
}

pub struct Publisher<T> {
    value: Arc<LatestValue<T>>,
    wake: Sender<()>,
}

impl<T> Publisher<T> {
    pub fn publish(&self, value: T) {
        self.value.replace(Some(value));
        self.wake.try_send(());
    }
}

pub struct Subscriber<T> {
    value: Arc<LatestValue<T>>,
    woken: Receiver<()>,
}

impl<T> Subscriber<T> {
    /// The newest value, if it has not been taken yet.
    pub fn take(&self) -> Option<T> {
        self.value.has_value.load(Ordering::Acquire).then(|| self.value.replace(None))?
    }

    pub async fn next(&self) -> Result<T, Closed> {
        loop {
            if let Some(value) = self.take() {
                return Ok(value);
            }
            self.woken.receive().await?;
        }
    }
}
