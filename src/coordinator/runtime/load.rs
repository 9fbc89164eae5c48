//! Building a machine from its partition.

use super::Machine;
use crate::host::yield_now;
use crate::model::Offset;
use crate::protocol::record::{self, BatchHeader, Damage, Marker};
use crate::protocol::wire::DecodeError;
use crate::replica::partition::Partition;
use crate::storage::ReadError;

const READ_BYTES: usize = 1 << 20;
/// How much is replayed before the shard's other tasks have a turn.
const TURN_BYTES: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Batch(#[from] Damage),
    #[error("the record at offset {0} is malformed: {1}")]
    Record(Offset, DecodeError),
}

pub async fn load<M: Machine>(partition: &Partition, mut machine: M) -> Result<M, LoadError> {
    // What an earlier machine has written, here or elsewhere, must first meet its fate.
    partition.settled().await;
    let (mut next, mut unyielded) = (partition.start(), 0);
    while next < partition.high_watermark() {
        let reading = partition.read(next, READ_BYTES, true).await?;
        for (_, batch) in reading.parts.iter().flat_map(|part| record::batches(part)) {
            replay(&mut machine, batch)?;
            unyielded += batch.len();
            if unyielded >= TURN_BYTES {
                unyielded = 0;
                yield_now().await;
            }
        }
        next = reading.next.max(partition.start());
    }
    Ok(machine)
}

pub fn replay(machine: &mut impl Machine, batch: &[u8]) -> Result<(), LoadError> {
    let header = BatchHeader::view(batch).expect("the batch is whole");
    if header.is_control() {
        Marker::read(batch).into_iter().for_each(|marker| machine.replay_marker(marker, None));
        return Ok(());
    }
    let (producer, mut outcome) = (header.producer().filter(|_| header.is_transactional()), Ok(()));
    record::for_each_record(batch, |record| {
        if let (Ok(()), Some(key)) = (&outcome, record.key) {
            let replayed = match producer {
                Some(producer) => machine.replay_pending(producer.id, key, record.value),
                None => machine.replay(key, record.value),
            };
            outcome = replayed.map_err(|cause| LoadError::Record(record.offset, cause));
        }
    })?;
    outcome
}
