//! Records `cluster.id`, so that every node tells clients the same id, and that id never changes.

use super::command::Command;
use super::{Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::{Image, Record};
use crate::host::Instant;
use crate::model::BrokerEpoch;
use crate::protocol::wire::message;

message! {
    /// Sets the id that clients see. Only the first one counts, and only before any broker has registered.
    pub struct SetClusterId {
        id: String,
    }
}

impl SetClusterId {
    /// Whether the cluster has yet to record this id. Fails if clients may have seen another.
    pub fn is_needed(&self, image: &Image) -> Result<bool, ControllerError> {
        let current = image.advertised_cluster_id();
        if current != self.id
            && (image.has_configured_cluster_id() || image.last_broker_epoch() != BrokerEpoch::default())
        {
            return Err(ControllerError::Incompatible(format!(
                "cluster.id (or CLUSTER_ID) is {}, but this cluster's id is {current}, and cannot change; set it to \
                 that or remove it, or check log.dirs and the quorum's addresses",
                self.id
            )));
        }
        Ok(current != self.id)
    }
}

impl Command for SetClusterId {
    type Reply = ();

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<(), ControllerError> {
        if self.is_needed(delta.image())? {
            delta.push(Record::ConfiguredClusterId(self.id));
        }
        Ok(())
    }
}
