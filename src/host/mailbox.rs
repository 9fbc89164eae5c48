//! Messages between shards. Produce and fetch only read one flag of it, which changes when the metadata does.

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

fn count_message() {
    #[cfg(test)]
    SENT.set(SENT.get() + 1);
}

/// The other side has gone, which happens only while the node stops.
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

    /// Drops the message if the queue is full or closed. That suits the one reply to a request, and a wake-up call.
    pub fn offer(&self, message: T) {
        count_message();
        let _ = self.0.try_send(message);
    }
}

pub struct Receiver<T>(flume::Receiver<T>);

impl<T> Receiver<T> {
    /// Dropping this future loses no message.
    pub async fn receive(&self) -> Result<T, Closed> {
        self.0.recv_async().await.map_err(|_| Closed)
    }

    pub fn try_receive(&self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

/// A mailbox that keeps only the newest value, for a reader that needs no earlier one.
pub fn latest<T: Send>() -> (Publisher<T>, Subscriber<T>) {
    let value = Arc::new(Newest { value: Mutex::new(None), is_there: AtomicBool::new(false) });
    let (bell, rung) = queue(1);
    (Publisher { value: value.clone(), bell }, Subscriber { value, rung })
}

struct Newest<T> {
    value: Mutex<Option<T>>,
    /// Changed under the lock, and read without it.
    is_there: AtomicBool,
}

impl<T> Newest<T> {
    fn replace(&self, new: Option<T>) -> Option<T> {
        let mut value = self.value.lock().expect("a panic aborts");
        self.is_there.store(new.is_some(), Ordering::Release);
        std::mem::replace(&mut value, new)
    }
}

pub struct Publisher<T> {
    value: Arc<Newest<T>>,
    bell: Sender<()>,
}

impl<T> Publisher<T> {
    pub fn publish(&self, value: T) {
        self.value.replace(Some(value));
        self.bell.offer(());
    }
}

pub struct Subscriber<T> {
    value: Arc<Newest<T>>,
    rung: Receiver<()>,
}

impl<T> Subscriber<T> {
    /// The newest value, if it has not been taken yet.
    pub fn take(&self) -> Option<T> {
        self.value.is_there.load(Ordering::Acquire).then(|| self.value.replace(None))?
    }

    pub async fn next(&self) -> Result<T, Closed> {
        loop {
            if let Some(value) = self.take() {
                return Ok(value);
            }
            self.rung.receive().await?;
        }
    }
}
