//! Who fetches, and which replica is nearest to them (KIP-392).

use crate::cluster::metadata::Image;
use crate::model::{BrokerId, Offset};
use crate::protocol::wire::fetch::FetchRequest;
use crate::replica::isr;
use crate::replica::manager::Broker;
use crate::replica::partition::{Isolation, Partition};
use crate::server::api::Call;
use crate::server::api::code::{self, Code};
use crate::server::api::guard::{ClusterAction, Read};
use crate::server::api::routing::TopicRef;

pub struct Reader {
    /// An older client reads from leaders only, and must be told when it has the wrong one.
    pub takes_followers: bool,
    pub isolation: Isolation,
    /// It gives a broker's id. Our own followers never fetch, and it is served as any client is.
    poses_as_replica: bool,
    rack: String,
}

impl Reader {
    pub fn of(request: &mut FetchRequest, version: i16) -> Self {
        let isolation = super::isolation_of(request.isolation_level);
        let poses_as_replica = request.replica_id.max(request.replica_state.replica_id) >= 0;
        Self { takes_followers: version >= 11, isolation, poses_as_replica, rack: std::mem::take(&mut request.rack_id) }
    }

    pub(super) fn right_on(&self, call: &Call, topic: TopicRef<'_>) -> Result<(), Code> {
        if self.poses_as_replica {
            call.need_cluster(ClusterAction).map_err(|_| code::TOPIC_AUTHORIZATION_FAILED)
        } else {
            call.api.need_on_topic(&call.caller, Read, topic)
        }
    }

    /// Only a leader sends a reader on.
    pub fn nearer_follower(&self, broker: &Broker, partition: &Partition, offset: Offset) -> Option<BrokerId> {
        let selector = broker.config.cluster.replica_selector.filter(|_| !self.rack.is_empty())?;
        let (image, followers) = (broker.image(), partition.followers()?);
        let able = followers
            .in_sync()
            .filter(|(id, place)| (place.start..=place.written).contains(&offset) && image.is_live(*id));
        let candidates = able.map(|(id, place)| (id, rack_of(&image, id), place.written));
        isr::choose(selector, &self.rack, broker.config.rack.as_deref(), candidates)
    }
}

fn rack_of(image: &Image, broker: BrokerId) -> Option<&str> {
    image.node(broker.split()?.0)?.rack.as_deref()
}
