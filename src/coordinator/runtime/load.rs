//! Loads a state machine from its partition.

use super::CoordinatorStateMachine;
use crate::host::yield_now;
use crate::model::Offset;
use crate::protocol::record::{self, BatchHeader, CorruptBatch, Marker};
use crate::protocol::wire::DecodeError;
use crate::replica::partition::Partition;
use crate::storage::ReadError;

const READ_BYTES: usize = 1 << 20;
/// Yield to the shard's other tasks after replaying this many bytes.
const YIELD_BYTES: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Batch(#[from] CorruptBatch),
    #[error("the record at offset {0} is malformed: {1}")]
    Record(Offset, DecodeError),
}

pub async fn load<M: CoordinatorStateMachine>(partition: &Partition, mut machine: M) -> Result<M, LoadError> {
    // First wait until earlier machines' writes, here or on another broker, are committed or truncated.
    partition.wait_until_committed().await;
    let (mut next, mut unyielded) = (partition.log_start_offset(), 0);
    while next < partition.high_watermark() {
        let reading = partition.read(next, READ_BYTES, true).await?;
        for (_, batch) in reading.parts.iter().flat_map(|part| record::batches(part)) {
            replay(&mut machine, batch)?;
            unyielded += batch.len();
            if unyielded >= YIELD_BYTES {
                unyielded = 0;
                yield_now().await;
            }
        }
        next = reading.next.max(partition.log_start_offset());
    }
    Ok(machine)
}

pub fn replay(machine: &mut impl CoordinatorStateMachine, batch: &[u8]) -> Result<(), LoadError> {
    let header = BatchHeader::view(batch).expect("the batch is whole");
    if header.is_control() {
        Marker::read(batch).into_iter().for_each(|marker| machine.replay_marker(marker, None));
        return Ok(());
    }
    let (producer, mut result) = (header.producer().filter(|_| header.is_transactional()), Ok(()));
    record::for_each_record(batch, |record| {
        if let (Ok(()), Some(key)) = (&result, record.key) {
            let replayed = match producer {
                Some(producer) => machine.replay_pending(producer.id, key, record.value),
                None => machine.replay(key, record.value),
            };
            result = replayed.map_err(|cause| LoadError::Record(record.offset, cause));
        }
    })?;
    result
}
