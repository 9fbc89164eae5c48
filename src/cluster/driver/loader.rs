//! Replays committed entries into the metadata image, and publishes it to the shards (Kafka's MetadataLoader).

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::cluster::metadata::{BadRecords, Image, QuorumId};
use crate::cluster::raft::Committed;
use crate::host::mailbox::Publisher;
use crate::model::Uuid;

/// The image reflects whole entries only, and is published whenever it changes.
#[derive(Default)]
pub struct MetadataLoader {
    image: RefCell<Arc<Image>>,
    publishers: RefCell<Vec<Publisher<Arc<Image>>>>,
    provisional_quorum_id: Cell<QuorumId>,
}

impl MetadataLoader {
    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Publishes every later image to `publishers`.
    pub fn publish_to(&self, publishers: Vec<Publisher<Arc<Image>>>) {
        self.publishers.replace(publishers);
    }

    /// Zero while the node belongs to no cluster.
    pub fn cluster_id(&self) -> Uuid {
        self.quorum_id().current
    }

    pub fn quorum_id(&self) -> QuorumId {
        match self.image.borrow().quorum_id() {
            QuorumId { current: Uuid::ZERO, .. } => self.provisional_quorum_id.get(),
            logged => logged,
        }
    }

    /// Sets the cluster id to use until the log has one. It comes from the data directories or from other nodes.
    pub fn set_provisional_cluster_id(&self, cluster: Uuid) {
        if cluster != self.cluster_id() {
            self.set_provisional_quorum_id(QuorumId::first(cluster));
        }
    }

    pub fn set_provisional_quorum_id(&self, quorum: QuorumId) {
        self.provisional_quorum_id.set(quorum);
    }

    /// After an error the image is unchanged, and no later entry may be replayed.
    pub fn replay(&self, committed: Vec<Committed>) -> Result<(), BadRecords> {
        if committed.is_empty() {
            return Ok(());
        }
        let mut image = Image::clone(&self.image.borrow());
        for each in committed {
            let data = match each {
                Committed::Entry(data) => data,
                Committed::Snapshot(data) => {
                    image = Image::default();
                    data
                }
            };
            image.replay_stored(&data)?;
        }
        self.image.replace(Arc::new(image));
        self.publishers.borrow().iter().for_each(|publisher| publisher.publish(self.image()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::cluster::metadata::{Record, encode};

    #[test]
    fn the_logged_cluster_id_replaces_the_provisional_one_unless_the_replay_fails() {
        let (loader, provisional, logged) = (MetadataLoader::default(), Uuid([1; 16]), Uuid([2; 16]));
        let entry = || Committed::Entry(encode([Record::Cluster(logged)]));
        loader.set_provisional_cluster_id(provisional);
        assert!(loader.replay(vec![entry(), Committed::Entry(Bytes::from("corrupt"))]).is_err());
        assert_eq!(loader.cluster_id(), provisional);
        loader.replay(vec![entry()]).unwrap();
        assert_eq!(loader.cluster_id(), logged);
    }
}
