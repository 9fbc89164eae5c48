//! A lock-free channel from each shard of a node to each other, for the produce and fetch paths.
//!
//! A shard's messages are collected while its ready tasks run, and then cross in one batch for each receiver. Messages
//! from one shard to another keep their order. The channel has no limit of its own: its user must bound the messages.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll};

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;

use super::{Signal, mailbox};
use crate::model::ShardId;

struct Inbox<T> {
    batches: SegQueue<Vec<T>>,
    receiver: AtomicWaker,
}

pub struct ShardChannel<T>(Arc<[Inbox<T>]>);

impl<T> Clone for ShardChannel<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> ShardChannel<T> {
    pub fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| Inbox { batches: SegQueue::new(), receiver: AtomicWaker::new() }).collect())
    }

    /// Each shard takes its endpoint once.
    pub fn into_endpoint(self, shard: ShardId) -> ShardEndpoint<T> {
        let unsent = RefCell::new(self.0.iter().map(|_| Vec::new()).collect());
        ShardEndpoint { inboxes: self.0, shard, unsent, has_unsent: Signal::default() }
    }
}

pub struct ShardEndpoint<T> {
    inboxes: Arc<[Inbox<T>]>,
    shard: ShardId,
    /// By receiver.
    unsent: RefCell<Vec<Vec<T>>>,
    has_unsent: Signal,
}

impl<T> ShardEndpoint<T> {
    pub fn shards(&self) -> u16 {
        self.inboxes.len() as u16
    }

    /// The message leaves with the next [`Self::flush`].
    pub fn send(&self, to: ShardId, message: T) {
        self.unsent.borrow_mut()[usize::from(to.0)].push(message);
        self.has_unsent.notify();
    }

    /// For the one task that flushes. It runs after the tasks that were ready when the first message was sent.
    pub async fn until_unsent(&self) {
        self.has_unsent.wait().await;
    }

    pub fn flush(&self) {
        for (batch, inbox) in self.unsent.borrow_mut().iter_mut().zip(&*self.inboxes).filter(|it| !it.0.is_empty()) {
            mailbox::count_message();
            inbox.batches.push(std::mem::take(batch));
            inbox.receiver.wake();
        }
    }

    pub fn poll_receive(&self, cx: &Context<'_>) -> Poll<Vec<T>> {
        let inbox = &self.inboxes[usize::from(self.shard.0)];
        let batch = inbox.batches.pop().or_else(|| {
            inbox.receiver.register(cx.waker());
            inbox.batches.pop()
        });
        batch.map_or(Poll::Pending, Poll::Ready)
    }
}
