//! Carries the results of forwarded work back to the task that waits for them.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::{Forwarder, Message};
use crate::model::{Map, ShardId};

pub(super) type AnyReply = Box<dyn Any + Send>;

#[derive(Default)]
struct Awaited {
    /// Kept apart from the later ones, which few have, to save an allocation.
    first: Option<AnyReply>,
    later: VecDeque<AnyReply>,
    waiter: Option<Waker>,
}

#[derive(Default)]
pub(super) struct AwaitedReplies(RefCell<Map<u64, Awaited>>);

impl AwaitedReplies {
    /// A reply for which nobody waits any more is dropped.
    pub fn deliver(&self, id: u64, reply: AnyReply) {
        if let Some(awaited) = self.0.borrow_mut().get_mut(&id) {
            match awaited.first {
                None => awaited.first = Some(reply),
                Some(_) => awaited.later.push_back(reply),
            }
            awaited.waiter.take().into_iter().for_each(Waker::wake);
        }
    }
}

/// The address of a [`Replies`], for use on any core.
pub struct ReplyTo<T> {
    core: ShardId,
    pub id: u64,
    value: PhantomData<fn(T)>,
}

impl<T: Send + 'static> ReplyTo<T> {
    pub fn send(&self, forwarder: &Forwarder, value: T) {
        forwarder.channel.send(self.core, Message::Reply(self.id, Box::new(value)));
    }
}

/// Receives what other cores send to its address. Work is always answered while its connection is open.
pub struct Replies<T> {
    forwarder: Rc<Forwarder>,
    id: u64,
    value: PhantomData<T>,
}

impl<T: 'static> Replies<T> {
    pub fn new(forwarder: &Rc<Forwarder>) -> Self {
        let id = forwarder.next_id();
        forwarder.awaited.0.borrow_mut().insert(id, Awaited::default());
        Self { forwarder: forwarder.clone(), id, value: PhantomData }
    }

    pub fn forwarder(&self) -> &Forwarder {
        &self.forwarder
    }

    pub fn address(&self) -> ReplyTo<T> {
        ReplyTo { core: self.forwarder.shard, id: self.id, value: PhantomData }
    }

    pub fn poll_next(&self, cx: &Context<'_>) -> Poll<T> {
        let awaited = &mut self.forwarder.awaited.0.borrow_mut()[&self.id];
        let Some(reply) = std::mem::replace(&mut awaited.first, awaited.later.pop_front()) else {
            awaited.waiter = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(*reply.downcast().expect("an address has the type of its replies"))
    }

    pub async fn next(&self) -> T {
        poll_fn(|cx| self.poll_next(cx)).await
    }
}

impl<T> Drop for Replies<T> {
    fn drop(&mut self) {
        self.forwarder.awaited.0.borrow_mut().swap_remove(&self.id);
    }
}
