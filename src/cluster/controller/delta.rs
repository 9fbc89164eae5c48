//! Metadata changes that are decided but not yet committed.

use crate::cluster::metadata::{BulkUpdateBuilder, Image, PartitionState, Record};
use crate::model::{Map, PartitionId};

/// With fewer changes than this, each gets its own record, which saves every node a scan of all partitions.
const BULK_UPDATE_CHANGES_MIN: usize = 16;
/// Nor does a bulk update scan more than this many partitions per change. Separate records for so few changes are no
/// larger than the bound on a bulk update, which is two bytes per partition.
const SCANNED_PER_CHANGE_MAX: usize = 128;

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
        if states.len() >= BULK_UPDATE_CHANGES_MIN.max(self.image.partition_count() / SCANNED_PER_CHANGE_MAX) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::metadata::Topic;
    use crate::model::{BrokerId, Uuid};

    #[test]
    fn few_changes_among_many_partitions_get_records_that_need_no_scan() {
        let replicas = [BrokerId::numbered(1), BrokerId::numbered(2)].into_iter().collect();
        let old = PartitionState { replicas, ..PartitionState::default() };
        let new = PartitionState { leader: Some(BrokerId::numbered(2)), partition_epoch: 1, ..old.clone() };
        let (mut image, topic, partitions) = (Image::default(), Uuid([1; 16]), vec![old; 50 * SCANNED_PER_CHANGE_MAX]);
        image.replay(Record::Topic(Topic {
            id: topic,
            name: "t".parse().unwrap(),
            configs: Default::default(),
            partitions,
        }));
        let records_for = |changes| {
            let mut delta = MetadataDelta::on(&image);
            delta.update((0..changes).map(|index| (PartitionId { topic, index }, new.clone())).collect());
            delta.into_records().len()
        };
        assert_eq!([49, 50].map(records_for), [49, 1]);
    }
}
