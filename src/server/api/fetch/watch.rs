//! Tells a fetch when its partitions on other cores change. Each of those cores watches its own for the connection.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use super::context::FetchContext;
use crate::host::{Budget, Charge};
use crate::replica::partition::{DelayedFetch, Isolation, Partition};
use crate::server::api::forwarding::{Forwarder, Forwarding, Replies, ReplyTo};

/// A watch with up to this many slots stays until the connection's next fetch replaces it, which saves a message.
const LINGERING_SLOTS_MAX: usize = 512;

/// Tells the connection's core that partitions have changed.
pub struct Changes {
    slots: Vec<usize>,
    bytes: usize,
}

/// A context's end of the watches that other cores keep for it.
pub struct RemoteChanges {
    connection: u64,
    changes: Replies<Changes>,
    /// The most slots that the context has had.
    slots_max: usize,
}

impl Drop for RemoteChanges {
    fn drop(&mut self) {
        if self.slots_max > LINGERING_SLOTS_MAX {
            self.changes.forwarder().unwatch(self.connection, self.address().id);
        }
    }
}

impl RemoteChanges {
    /// A core watches one context for each connection. So if the context's last fetch was not also the connection's,
    /// its watches are gone, and all its partitions must be read again.
    pub fn attach(context: &mut FetchContext, forwarding: Option<&Forwarding>) {
        let held = context.remote.as_ref().map(|remote| (remote.connection, Some(remote.address().id)));
        if held != forwarding.map(|it| (it.number, it.watched_fetch.get())) {
            context.force_full_pass();
            context.remote = forwarding.map(|forwarding| {
                let changes = Replies::new(&forwarding.forwarder);
                forwarding.watched_fetch.set(Some(changes.address().id));
                Self { connection: forwarding.number, changes, slots_max: 0 }
            });
        }
        if let Some(remote) = &mut context.remote {
            remote.slots_max = remote.slots_max.max(context.delayed.len());
        }
    }

    pub fn address(&self) -> ReplyTo<Changes> {
        self.changes.address()
    }

    /// Marks the slots that other cores have reported as ready.
    pub fn apply(&self, delayed: &DelayedFetch) {
        self.take_new_bytes(&Context::from_waker(Waker::noop()), delayed);
    }

    fn take_new_bytes(&self, cx: &Context<'_>, delayed: &DelayedFetch) -> usize {
        let mut new_bytes = 0_usize;
        while let Poll::Ready(Changes { slots, bytes }) = self.changes.poll_next(cx) {
            slots.into_iter().filter(|&slot| slot < delayed.len()).for_each(|slot| delayed.mark_ready(slot));
            new_bytes = new_bytes.saturating_add(bytes);
        }
        new_bytes
    }

    /// Like [`DelayedFetch::wait_for_bytes`], over all cores. It may count bytes that the last pass has seen.
    pub async fn wait_for_bytes(&self, delayed: &DelayedFetch, mut missing: usize) {
        delayed.take_new_bytes(&Context::from_waker(Waker::noop()), missing);
        poll_fn(|cx| {
            missing = missing.saturating_sub(self.take_new_bytes(cx, delayed));
            missing = missing.saturating_sub(delayed.take_new_bytes(cx, missing));
            if missing == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// The partitions that this core watches for a connection of another core, in the slots of that one's context.
#[derive(Default)]
pub struct ForwardedWatch(RefCell<Option<Box<Watch>>>);

struct Watch {
    watcher: ReplyTo<Changes>,
    delayed: DelayedFetch,
    /// Once this many more bytes are reported, the fetch is sure to read again.
    missing_bytes: usize,
    memory: Charge,
}

impl ForwardedWatch {
    pub(super) fn update<'a>(
        &self,
        budget: &Budget,
        watcher: ReplyTo<Changes>,
        isolation: Isolation,
        slots: usize,
        min_bytes: usize,
        found: impl Iterator<Item = (usize, Option<&'a Partition>)>,
    ) {
        let mut watch = self.0.borrow_mut();
        watch.take_if(|watch| watch.watcher.id != watcher.id || watch.delayed.isolation() != isolation);
        let new = || {
            Box::new(Watch {
                watcher,
                delayed: DelayedFetch::new(isolation),
                missing_bytes: 0,
                memory: budget.charge(0),
            })
        };
        let Watch { delayed, missing_bytes, memory, .. } = &mut **watch.get_or_insert_with(new);
        memory.set(memory.amount().max(slots * DelayedFetch::SLOT_BYTES));
        // New slots start out ready, which here would mean that they have changed.
        let changed = delayed.take_ready();
        delayed.resize(slots);
        delayed.take_ready();
        changed.into_iter().filter(|&slot| slot < slots).for_each(|slot| delayed.mark_ready(slot));
        for (slot, partition) in found {
            match partition {
                Some(partition) => delayed.watch(slot, partition),
                None => delayed.unwatch(slot),
            }
        }
        *missing_bytes = min_bytes;
    }

    pub fn end(&self, watcher: u64) {
        self.0.borrow_mut().take_if(|watch| watch.watcher.id == watcher);
    }

    /// Reports new records. A partition is watched only until it is sure to be read again, so a client that has paused,
    /// or has given the slot to another partition, costs one message for each slot.
    pub fn notify_changes(&self, cx: &Context<'_>, forwarder: &Forwarder) {
        let mut watch = self.0.borrow_mut();
        let Some(Watch { watcher, delayed, missing_bytes, .. }) = watch.as_deref_mut() else { return };
        let mut bytes = delayed.take_new_bytes(cx, 1);
        if bytes > 0 {
            let slots = delayed.take_ready();
            *missing_bytes = missing_bytes.saturating_sub(bytes);
            if *missing_bytes == 0 {
                slots.iter().for_each(|&slot| delayed.unwatch(slot));
                bytes = usize::MAX;
            }
            watcher.send(forwarder, Changes { slots, bytes });
        }
    }
}
