//! Decisions that wait for their commit.

use std::ops::Range;

use super::placement;
use crate::metadata::{Image, Node, PartitionState, Record};
use crate::model::{LeaderEpoch, PartitionId, ProducerId};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// The records of one commit, and the image as it will be after them, on which each further decision is made.
pub struct Draft {
    image: Image,
    records: Vec<Record>,
}

impl Draft {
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

    pub fn allocate_producer_ids(&mut self) -> Range<i64> {
        let ProducerId(first) = self.image.next_producer_id();
        let end = first.strict_add(PRODUCER_ID_BLOCK);
        self.push(Record::NextProducerId(ProducerId(end)));
        first..end
    }

    pub fn renew_epoch(&mut self, id: PartitionId, current: LeaderEpoch) {
        if let Some(state) = self.image.partition(id).filter(|state| state.leader_epoch <= current) {
            self.push(Record::Partition(
                id,
                PartitionState { leader_epoch: state.leader_epoch.next(), ..state.clone() },
            ));
        }
    }

    /// A node that starts may have lost writes, so it leads only under new epochs: no (epoch, offset) is used twice.
    pub fn register(&mut self, node: Node) {
        let id = node.id;
        if self.image.node(id).is_some_and(|earlier| earlier.cores != node.cores) {
            for (partition, state) in placement::respread(&self.image, &node) {
                self.push(Record::Partition(partition, state));
            }
        }
        self.push(Record::Node(node));
        self.push(Record::EpochsRaised(id));
    }
}
