//! Reads partitions of this core for a fetch, within its limits on bytes and memory.

use std::rc::{Rc, Weak};

use super::FetchClient;
use super::context::PartitionOffsets;
use crate::host::{Charge, Slice};
use crate::model::{BrokerId, LeaderEpoch, Offset};
use crate::protocol::framing::{FetchedBatches, RecordSource, SourceRef};
use crate::protocol::wire::fetch::{AbortedTransaction, EpochEndOffset, FetchPartition, PartitionData, Records};
use crate::replica::partition::{Isolation, Partition};
use crate::server::api::code::{self, Code};
use crate::server::api::routing::TopicRef;
use crate::server::api::{Api, Call};
use crate::storage::AbortedTxn;

/// One response takes at most this fraction of the shard's remaining budget, so responses get smaller as it fills.
const SHARE_OF_ROOM: usize = 4;

/// The result of reading one partition, without its records.
pub struct PartitionRead {
    log_start: Offset,
    high_watermark: Offset,
    last_stable: Offset,
    pub bytes: usize,
    /// The bytes that count towards `min_bytes`. A partition with more data than its limit counts as that limit.
    pub credit: usize,
    /// The aborted transactions that the client must skip in the returned records.
    aborted: Vec<AbortedTxn>,
    /// Whether more records that the client may see follow the returned ones.
    pub has_more: bool,
    /// The epoch and offset from which the client's records diverge from this log.
    diverges: Option<(LeaderEpoch, Offset)>,
    /// The follower that the client should read from instead.
    preferred_replica: Option<BrokerId>,
}

/// The memory that a response may use. A record keeps its whole buffer from being freed.
struct Allowance {
    total: usize,
    left: usize,
    /// Keeps other fetches from counting on the same memory while this one waits for the disk.
    _reserved: Option<Charge>,
}

/// Reads one partition after another, and collects their records.
pub struct ReadPass<'a> {
    api: &'a Api,
    reader: &'a FetchClient,
    bytes_left: usize,
    /// Reserved when it is first needed.
    allowance: Option<Allowance>,
    pub records: Vec<FetchedBatches>,
}

impl Api {
    /// Waits for room in the budget for records. Returns how much of it a response may use, and the reservation.
    pub(in crate::server::api) async fn reserve_for_records(&self, max_bytes: usize) -> (usize, Charge) {
        let (least, most) = self.fetch_memory.clone().into_inner();
        // A fetch that has to wait takes the least, so that the queue behind it moves quickly.
        let memory = (self.records.room() / SHARE_OF_ROOM).clamp(least, most);
        (memory, self.records.acquire(memory.min(max_bytes).max(least)).await)
    }
}

impl<'a> ReadPass<'a> {
    pub fn new(api: &'a Api, reader: &'a FetchClient, max_bytes: usize) -> Self {
        Self { api, reader, bytes_left: max_bytes, allowance: None, records: Vec::new() }
    }

    /// A pass that uses memory which another core has reserved. If it waited here, two cores could wait for each other.
    pub fn with_memory(self, memory: usize) -> Self {
        Self { allowance: Some(Allowance { total: memory, left: memory, _reserved: None }), ..self }
    }

    /// Returns how much memory the response may use, which the first call reserves.
    pub async fn reserve(&mut self) -> usize {
        if let Some(allowance) = &self.allowance {
            return allowance.total;
        }
        let (memory, reserved) = self.api.reserve_for_records(self.bytes_left).await;
        self.allowance = Some(Allowance { total: memory, left: memory, _reserved: Some(reserved) });
        memory
    }

    /// Adds the partition's records to [`Self::records`].
    #[inline]
    pub async fn read(
        &mut self,
        topic: TopicRef<'_>,
        requested: &FetchPartition,
    ) -> Result<(Rc<Partition>, PartitionRead), Code> {
        // In Fetch only, Kafka treats every negative epoch as none.
        let partition = topic.replica(&self.api.broker, requested.partition, requested.current_leader_epoch.max(-1))?;
        let mut read = PartitionRead::prepare(self.api, self.reader, &partition, requested)?;
        if read.has_more {
            self.read_records(&partition, &mut read, requested).await?;
        }
        Ok((partition, read))
    }

    async fn read_records(
        &mut self,
        partition: &Rc<Partition>,
        read: &mut PartitionRead,
        requested: &FetchPartition,
    ) -> Result<(), Code> {
        self.reserve().await;
        let (budget, allowance) = (&self.api.records, self.allowance.as_mut().expect("just reserved"));
        let (limit, room) = (limit_of(requested), self.bytes_left.min(allowance.left));
        // Only the first partition with records may exceed the limits, by one batch, so that the consumer makes
        // progress (KIP-74).
        let (from, at_least_one) = (Offset(requested.fetch_offset), self.records.is_empty());
        (read.last_stable, read.high_watermark) = (partition.last_stable_offset(), partition.high_watermark());
        let reading = match self.reader.isolation {
            Isolation::Uncommitted => partition.read(from, limit.min(room), at_least_one).await,
            Isolation::Committed => partition.read_stable(from, limit.min(room), at_least_one, &mut read.aborted).await,
        };
        // If the replica was truncated or removed during the read, the result says nothing about the client's offset.
        if !partition.serves_readers() {
            return Err(code::NOT_LEADER_OR_FOLLOWER);
        }
        let reading = reading.map_err(|error| code::of_read(&error))?;
        (read.bytes, read.has_more) = (reading.bytes, reading.next < reading.below);
        partition.count_fetch(reading.bytes);
        read.log_start = partition.log_start_offset();
        let is_full = read.has_more && room <= limit;
        read.credit = match read.has_more {
            true if is_full => usize::MAX,
            true => limit.max(reading.bytes),
            false => reading.bytes,
        };
        let used = budget.used();
        let source: Weak<dyn RecordSource> = Rc::<Partition>::downgrade(partition);
        let charge = |part: Slice| FetchedBatches {
            slice: part.charge_to(budget),
            source: SourceRef::Partition(source.clone()),
        };
        self.records.extend(reading.parts.into_iter().map(charge));
        allowance.left = allowance.left.saturating_sub(budget.used() - used);
        // Otherwise every further partition would be read from the disk, only to find that its batch does not fit.
        self.bytes_left = if is_full { 0 } else { self.bytes_left.saturating_sub(reading.bytes) };
        Ok(())
    }
}

pub fn limit_of(requested: &FetchPartition) -> usize {
    usize::try_from(requested.partition_max_bytes).unwrap_or(0)
}

impl PartitionRead {
    pub fn is_plain(&self) -> bool {
        self.diverges.is_none() && self.preferred_replica.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.is_plain()
    }

    pub fn offsets(&self) -> PartitionOffsets {
        (self.log_start, self.last_stable, self.high_watermark)
    }

    /// Whether another read would return more records, or an error.
    pub fn is_outdated(&self, partition: &Partition, isolation: Isolation) -> bool {
        let visible_end = if isolation == Isolation::Committed { self.last_stable } else { self.high_watermark };
        partition.visible_end(isolation) != visible_end || !partition.serves_readers()
    }

    /// Leaves the records for a later response. `credit` is what they count for instead.
    pub fn omit_records(&mut self, credit: usize) {
        (self.bytes, self.credit, self.has_more) = (0, credit, true);
        self.aborted.clear();
    }

    fn prepare(
        api: &Api,
        reader: &FetchClient,
        partition: &Partition,
        requested: &FetchPartition,
    ) -> Result<Self, Code> {
        let (offset, mut diverges, is_leader) = (Offset(requested.fetch_offset), None, partition.is_leader());
        if !(is_leader || (reader.takes_followers && partition.serves_readers())) {
            return Err(code::NOT_LEADER_OR_FOLLOWER);
        }
        if !is_leader {
            partition.on_reader();
        }
        if is_leader && requested.last_fetched_epoch >= 0 && offset >= partition.log_start_offset() {
            let claimed = LeaderEpoch(requested.last_fetched_epoch);
            let (epoch, end) = partition.end_of_epoch(claimed).ok_or(code::OFFSET_OUT_OF_RANGE)?;
            diverges = (epoch < claimed || end < offset).then_some((epoch, end));
        }
        if diverges.is_none() && !partition.is_in_range(offset) {
            return Err(code::OFFSET_OUT_OF_RANGE);
        }
        let preferred_replica =
            diverges.is_none().then(|| reader.preferred_replica(&api.broker, partition, offset)).flatten();
        Ok(Self {
            preferred_replica,
            high_watermark: partition.high_watermark(),
            last_stable: partition.last_stable_offset(),
            bytes: 0,
            aborted: Vec::new(),
            has_more: diverges.is_none()
                && preferred_replica.is_none()
                && offset < partition.visible_end(reader.isolation),
            diverges,
            log_start: partition.log_start_offset(),
            credit: 0,
        })
    }

    pub fn to_response(&self, call: &Call, partition_index: i32, isolation: Isolation) -> PartitionData {
        let listed = |it: &AbortedTxn| AbortedTransaction { producer_id: it.producer.0, first_offset: it.first.0 };
        let diverging = self.diverges.map(|(epoch, end)| EpochEndOffset { epoch: epoch.0, end_offset: end.0 });
        PartitionData {
            partition_index,
            high_watermark: self.high_watermark.0,
            last_stable_offset: self.last_stable.0,
            log_start_offset: self.log_start.0,
            diverging_epoch: diverging.unwrap_or_default(),
            aborted_transactions: (isolation == Isolation::Committed)
                .then(|| self.aborted.iter().map(listed).collect()),
            preferred_read_replica: self
                .preferred_replica
                .map_or(-1, |broker| call.brokers(&call.api.broker.applied_image()).id(broker)),
            records: Records::Spliced(self.bytes),
            ..Default::default()
        }
    }
}
