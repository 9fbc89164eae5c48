//! Metadata changes that are decided but not yet committed.

use crate::cluster::metadata::{BulkUpdateBuilder, Image, PartitionState, Record};
use crate::model::{Map, PartitionId};

/// With fewer changes than this, each gets its own record, which saves every node a scan of all partitions.
const BULK_UPDATE_CHANGES_MIN: usize = 16;

/// The records of one commit, and the image that results from them, against which further commands are decided. The
/// records are valid only when replayed on exactly the image that the delta started from.
pub struct MetadataDelta {
    image: Image,
    records: Vec<Record>,
}

impl MetadataDelta {
    pub fn on(image: &Image) -> Self {
        Self { image: image.clone(), records: Vec::new() }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn push(&mut self, record: Record) {
        self.image.replay(record.clone());
        self.records.push(record);
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    /// Sets new partition states, using the most compact records.
    pub(super) fn update(&mut self, mut states: Map<PartitionId, PartitionState>) {
        if states.len() >= BULK_UPDATE_CHANGES_MIN {
            let mut builder = BulkUpdateBuilder::default();
            for (_, id, old) in self.image.partitions() {
                match states.get(&id) {
                    Some(new) if builder.change(old, new) => _ = states.swap_remove(&id),
                    Some(_) => {}
                    None => builder.skip(),
                }
            }
            builder.finish().into_iter().for_each(|bulk| self.push(Record::BulkUpdate(bulk)));
        }
        states.into_iter().for_each(|(id, state)| self.push(Record::Partition(id, state)));
    }
}
