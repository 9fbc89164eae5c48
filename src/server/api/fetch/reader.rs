//! The fetching client, and the choice of its preferred read replica (KIP-392).

use crate::cluster::metadata::Image;
use crate::model::{BrokerId, Offset};
use crate::protocol::wire::fetch::FetchRequest;
use crate::replica::isr;
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{Isolation, Partition};
use crate::server::api::Call;
use crate::server::api::authorize::{ClusterAction, Read};
use crate::server::api::code::{self, Code};
use crate::server::api::routing::TopicRef;

#[derive(Clone)]
pub struct FetchClient {
    /// Whether the client can read from followers. An older one must get an error if this is not the leader.
    pub takes_followers: bool,
    pub isolation: Isolation,
    /// Whether the request carries a broker id. Our own followers never fetch, so it is served like any client.
    poses_as_replica: bool,
    rack: String,
}

impl FetchClient {
    pub fn of(request: &mut FetchRequest, version: i16) -> Self {
        let isolation = super::isolation_of(request.isolation_level);
        let poses_as_replica = request.replica_id.max(request.replica_state.replica_id) >= 0;
        Self { takes_followers: version >= 11, isolation, poses_as_replica, rack: std::mem::take(&mut request.rack_id) }
    }

    pub(super) fn authorize(&self, call: &Call, topic: TopicRef<'_>) -> Result<(), Code> {
        if self.poses_as_replica {
            call.authorize_cluster(ClusterAction).map_err(|_| code::TOPIC_AUTHORIZATION_FAILED)
        } else {
            call.api.authorize_topic(&call.caller, Read, topic)
        }
    }

    /// Only a leader redirects a consumer.
    pub fn preferred_replica(
        &self,
        broker: &ReplicaManager,
        partition: &Partition,
        offset: Offset,
    ) -> Option<BrokerId> {
        let selector = broker.config.cluster.replica_selector.filter(|_| !self.rack.is_empty())?;
        let (image, followers) = (broker.image(), partition.followers()?);
        let able = followers
            .in_sync()
            .filter(|(id, position)| (position.start..=position.written).contains(&offset) && image.is_live(*id));
        let candidates = able.map(|(id, position)| (id, rack_of(&image, id), position.written));
        isr::select_read_replica(selector, &self.rack, broker.config.rack.as_deref(), candidates)
    }
}

fn rack_of(image: &Image, broker: BrokerId) -> Option<&str> {
    image.node_with(broker)?.rack.as_deref()
}
