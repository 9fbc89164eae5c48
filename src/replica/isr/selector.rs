//! Selects the preferred read replica for a consumer (KIP-392). Kafka's counterpart is `ReplicaSelector`.

use crate::config::ReplicaSelector;
use crate::model::{BrokerId, Offset};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Proximity {
    Far,
    Zone,
    Rack,
}

fn proximity(selector: ReplicaSelector, client: &str, rack: Option<&str>) -> Proximity {
    match rack {
        Some(rack) if rack == client => Proximity::Rack,
        Some(rack) if selector == ReplicaSelector::Az && zone(rack).is_some() && zone(rack) == zone(client) => {
            Proximity::Zone
        }
        _ => Proximity::Far,
    }
}

/// Returns `AZ1` for `/AZ1/rack1`.
fn zone(rack: &str) -> Option<&str> {
    rack.split('/').find(|segment| !segment.is_empty())
}

/// Selects the follower closest to the `client` rack, if it is closer than the leader. Ties go to the most caught-up
/// one. `followers` must be in sync and hold the fetch offset; each comes with its rack and log end offset.
pub fn select_read_replica<'a>(
    selector: ReplicaSelector,
    client: &str,
    leader_rack: Option<&str>,
    followers: impl Iterator<Item = (BrokerId, Option<&'a str>, Offset)>,
) -> Option<BrokerId> {
    let ranked = followers.map(|(broker, rack, end)| (proximity(selector, client, rack), end, broker));
    let (best, _, broker) = ranked.max().filter(|_| !client.is_empty())?;
    (best > proximity(selector, client, leader_rack)).then_some(broker)
}
