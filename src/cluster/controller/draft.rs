//! Decisions that wait for their commit.

use crate::cluster::metadata::{Image, PartitionState, Record, Sweeper};
use crate::model::{Map, PartitionId};

/// Fewer changes than this get a record each, which spares everybody a walk through all partitions.
const SWEEP_CHANGES_MIN: usize = 16;

/// The records of one commit, and the image as it will be after them, on which each further decision is made. The
/// records mean what was decided only if they are replayed on the very image that the draft began with.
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

    /// Gives partitions new states, in as few bytes as it can.
    pub(super) fn update(&mut self, mut states: Map<PartitionId, PartitionState>) {
        if states.len() >= SWEEP_CHANGES_MIN {
            let mut sweeper = Sweeper::default();
            for (_, id, old) in self.image.partitions() {
                match states.get(&id) {
                    Some(new) if sweeper.shift(old, new) => _ = states.swap_remove(&id),
                    Some(_) => {}
                    None => sweeper.pass(),
                }
            }
            sweeper.finish().into_iter().for_each(|sweep| self.push(Record::Swept(sweep)));
        }
        states.into_iter().for_each(|(id, state)| self.push(Record::Partition(id, state)));
    }
}
