//! Reads a fetch's partitions on the other cores that own them.
//!
//! The session, the wait and the response stay on the connection's core. The records are sent from the other cores'
//! buffers, and charged to the connection's core, which alone can release them.

use std::rc::Rc;

use super::context::{FetchContext, TopicKey};
use super::partition_read::{PartitionRead, ReadPass, limit_of};
use super::watch::Changes;
use super::{FetchClient, FetchLimits};
use crate::host::{ForeignSlices, LocalFuture, Slice};
use crate::model::{Map, Offset, PartitionId, ShardId};
use crate::protocol::framing::{FetchedBatches, RecordSource, SourceRef};
use crate::protocol::wire::fetch::FetchPartition;
use crate::replica::partition::Partition;
use crate::server::api::Call;
use crate::server::api::code::Code;
use crate::server::api::forwarding::ReplyTo;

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
            let (reader, watcher) = (reader.clone(), remote.address());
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
                    let source = remote_source(call, core, partition);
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
        // The connection's core may omit an oversized batch, which then counts only as its partition's limit.
        let credits = self.wanted.iter().zip(&reads).filter_map(|(wanted, read)| {
            read.as_ref().ok().map(|(_, read)| read.credit.min(limit_of(&wanted.requested)))
        });
        let missing = credits.fold(self.limits.min_bytes, usize::saturating_sub);
        let isolation = self.reader.isolation;
        if self.has_session || missing > 0 {
            let found =
                self.wanted.iter().zip(&reads).map(|(wanted, read)| (wanted.slot, read.as_ref().ok().map(|it| &*it.0)));
            let (watch, budget) = (&call.caller.fetch_watch, &call.api.fixed_state);
            watch.update(budget, self.watcher, isolation, self.slots, self.limits.min_bytes, found);
        }
        let result = |(partition, read): (Rc<Partition>, PartitionRead)| {
            let is_outdated = read.is_outdated(&partition, isolation);
            (partition.log().id(), read, is_outdated)
        };
        (reads.into_iter().map(|read| read.map(result)).collect(), slices)
    }
}

pub(in crate::server::api) fn remote_source(call: &Call, core: ShardId, partition: PartitionId) -> SourceRef {
    SourceRef::Remote(Rc::new(RemotePartition { call: call.again(), core, partition }))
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
