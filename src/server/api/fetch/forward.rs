//! Reads a fetch's partitions on the other cores that own them, and learns from those cores when they change.
//!
//! The session, the wait and the response stay on the connection's core. The records are sent from the other cores'
//! buffers, and charged to the connection's core, which alone can release them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::context::{FetchContext, TopicKey};
use super::partition_read::{PartitionRead, ReadPass};
use super::{FetchClient, FetchLimits};
use crate::host::{ForeignSlices, LocalFuture, Slice};
use crate::model::{Map, Offset, PartitionId, ShardId};
use crate::protocol::framing::{FetchedBatches, RecordSource, SourceRef};
use crate::protocol::wire::fetch::FetchPartition;
use crate::replica::partition::{DelayedFetch, Isolation, Partition};
use crate::server::api::Call;
use crate::server::api::code::Code;
use crate::server::api::forwarding::{Forwarder, Forwarding, Replies, ReplyTo};

/// Tells the connection's core that partitions have changed.
struct Changes {
    slots: Vec<usize>,
    bytes: usize,
}

/// A context's end of the watches that other cores keep for it.
pub struct RemoteChanges {
    connection: u64,
    changes: Replies<Changes>,
}

impl RemoteChanges {
    /// A core watches one context for each connection. So if the context's last fetch was not also the connection's,
    /// its watches are gone, and all its partitions must be read again.
    pub fn attach(context: &mut FetchContext, forwarding: Option<&Forwarding>) {
        let held = context.remote.as_ref().map(|remote| (remote.connection, Some(remote.changes.address().id)));
        if held != forwarding.map(|it| (it.number, it.watched_fetch.get())) {
            context.force_full_pass();
            context.remote = forwarding.map(|forwarding| {
                let changes = Replies::new(&forwarding.forwarder);
                forwarding.watched_fetch.set(Some(changes.address().id));
                Self { connection: forwarding.number, changes }
            });
        }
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

/// A partition to read on another core.
struct Wanted {
    slot: usize,
    topic: TopicKey,
    requested: FetchPartition,
}

/// One core's share of a read pass.
#[derive(Default)]
struct Share {
    /// Where each partition is in the pass.
    positions: Vec<usize>,
    wanted: Vec<Wanted>,
}

/// The partitions of a read pass that are on other cores.
#[derive(Default)]
pub struct ForwardedReads(Option<Map<ShardId, Share>>);

pub struct RemoteRead {
    pub position: usize,
    /// With whether the partition changed while the others were read.
    pub result: Result<(PartitionRead, bool), Code>,
    pub records: Vec<FetchedBatches>,
}

impl ForwardedReads {
    pub fn add(&mut self, core: ShardId, position: usize, slot: usize, topic: &TopicKey, requested: &FetchPartition) {
        let Share { positions, wanted } = self.0.get_or_insert_default().entry(core).or_default();
        positions.push(position);
        wanted.push(Wanted { slot, topic: topic.clone(), requested: requested.clone() });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Reads on all those cores at once. The results are ordered by position.
    pub async fn read(
        self,
        call: &Call,
        reader: &FetchClient,
        context: &FetchContext,
        limits: FetchLimits,
        pass: &mut ReadPass<'_>,
    ) -> Vec<RemoteRead> {
        let (shares, remote) = (self.0.unwrap_or_default(), context.remote.as_ref().expect("the context is attached"));
        let (memory, slots, has_session) =
            (pass.reserve().await / shares.len(), context.delayed.len(), context.has_session());
        let send = |(core, Share { positions, wanted })| {
            let (reader, watcher) = (reader.clone(), remote.changes.address());
            let read = ForwardedRead { reader, wanted, limits, memory, slots, has_session, watcher };
            (core, positions, call.on_core(core, async move |call| read.serve(call).await))
        };
        let mut reads = Vec::new();
        for (core, positions, reply) in Vec::from_iter(shares.into_iter().map(send)) {
            let (results, slices) = reply.await;
            let mut slices = slices.into_slices();
            for (position, result) in positions.into_iter().zip(results) {
                let mut records = Vec::new();
                if let Some(&(partition, ref read, _)) = result.as_ref().ok().filter(|(_, read, _)| read.bytes > 0) {
                    let source = SourceRef::Remote(Rc::new(RemotePartition { call: call.again(), core, partition }));
                    let charge = |slice: Slice| FetchedBatches {
                        slice: slice.charge_to(&call.api.records),
                        source: source.clone(),
                    };
                    records.extend(take_bytes(&mut slices.by_ref().map(charge), read.bytes));
                }
                reads.push(RemoteRead {
                    position,
                    result: result.map(|(_, read, is_outdated)| (read, is_outdated)),
                    records,
                });
            }
        }
        reads.sort_unstable_by_key(|read| read.position);
        reads
    }
}

/// The records of the next partition, which has `bytes` of them.
pub fn take_bytes(
    records: &mut impl Iterator<Item = FetchedBatches>,
    mut bytes: usize,
) -> impl Iterator<Item = FetchedBatches> {
    std::iter::from_fn(move || (bytes > 0).then(|| records.next())?.inspect(|next| bytes -= next.slice.len()))
}

/// What one other core is asked to read.
struct ForwardedRead {
    reader: FetchClient,
    wanted: Vec<Wanted>,
    limits: FetchLimits,
    memory: usize,
    /// How many slots the whole context has.
    slots: usize,
    has_session: bool,
    watcher: ReplyTo<Changes>,
}

type ForwardedResult = Result<(PartitionId, PartitionRead, bool), Code>;

impl ForwardedRead {
    async fn serve(self, call: &Call) -> (Vec<ForwardedResult>, ForeignSlices) {
        let mut pass = ReadPass::new(&call.api, &self.reader, self.limits.max_bytes).with_memory(self.memory);
        let mut reads = Vec::with_capacity(self.wanted.len());
        for Wanted { topic, requested, .. } in &self.wanted {
            reads.push(pass.read(topic.as_ref(), requested).await);
        }
        let slices =
            ForeignSlices::new(&call.api.forwarder().foreign, pass.records.iter().map(|it| it.slice.uncharged()));
        let missing =
            reads.iter().flatten().fold(self.limits.min_bytes, |missing, (_, it)| missing.saturating_sub(it.credit));
        let isolation = self.reader.isolation;
        if self.has_session || missing > 0 {
            let found =
                self.wanted.iter().zip(&reads).map(|(wanted, read)| (wanted.slot, read.as_ref().ok().map(|it| &*it.0)));
            call.caller.fetch_watch.update(self.watcher, isolation, self.slots, self.limits.min_bytes, found);
        }
        let result = |(partition, read): (Rc<Partition>, PartitionRead)| {
            let is_outdated = read.is_outdated(&partition, isolation);
            (partition.log().id(), read, is_outdated)
        };
        (reads.into_iter().map(|read| read.map(result)).collect(), slices)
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
}

impl ForwardedWatch {
    fn update<'a>(
        &self,
        watcher: ReplyTo<Changes>,
        isolation: Isolation,
        slots: usize,
        min_bytes: usize,
        found: impl Iterator<Item = (usize, Option<&'a Partition>)>,
    ) {
        let mut watch = self.0.borrow_mut();
        watch.take_if(|watch| watch.watcher.id != watcher.id || watch.delayed.isolation() != isolation);
        let new = || Box::new(Watch { watcher, delayed: DelayedFetch::new(isolation), missing_bytes: 0 });
        let Watch { delayed, missing_bytes, .. } = &mut **watch.get_or_insert_with(new);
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

    /// Reports new records. A partition is watched only until it is sure to be read again, so a client that has paused,
    /// or has given the slot to another partition, costs one message for each slot.
    pub fn notify_changes(&self, cx: &Context<'_>, forwarder: &Forwarder) {
        let mut watch = self.0.borrow_mut();
        let Some(Watch { watcher, delayed, missing_bytes }) = watch.as_deref_mut() else { return };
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

/// Reads released records again on the core that they came from.
struct RemotePartition {
    call: Call,
    core: ShardId,
    partition: PartitionId,
}

impl RecordSource for RemotePartition {
    fn read_again(self: Rc<Self>, from: Offset, bytes: usize) -> LocalFuture<'static, Vec<Slice>> {
        let id = self.partition;
        let reading = self.call.on_core(self.core, async move |call| {
            let slices = match call.api.broker.partition(id) {
                Some(partition) => partition.read_again(from, bytes).await,
                None => Vec::new(),
            };
            ForeignSlices::new(&call.api.forwarder().foreign, slices.iter())
        });
        Box::pin(async move { reading.await.into_slices().collect() })
    }
}
