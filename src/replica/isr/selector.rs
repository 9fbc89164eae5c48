//! Which replica a consumer is sent to (KIP-392).

use crate::config::Selector;
use crate::model::{BrokerId, Offset};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Nearness {
    Far,
    Zone,
    Rack,
}

fn nearness(selector: Selector, client: &str, rack: Option<&str>) -> Nearness {
    match rack {
        Some(rack) if rack == client => Nearness::Rack,
        Some(rack) if selector == Selector::Az && zone(rack).is_some() && zone(rack) == zone(client) => Nearness::Zone,
        _ => Nearness::Far,
    }
}

/// `AZ1` of `/AZ1/rack1`.
fn zone(rack: &str) -> Option<&str> {
    rack.split('/').find(|segment| !segment.is_empty())
}

/// The follower that is nearer to the `client` rack than the leader is, and of those the most caught up. `followers`
/// are in sync and hold the offset, and come with their racks and ends.
pub fn choose<'a>(
    selector: Selector,
    client: &str,
    leader_rack: Option<&str>,
    followers: impl Iterator<Item = (BrokerId, Option<&'a str>, Offset)>,
) -> Option<BrokerId> {
    let ranked = followers.map(|(broker, rack, end)| (nearness(selector, client, rack), end, broker));
    let (best, _, broker) = ranked.max().filter(|_| !client.is_empty())?;
    (best > nearness(selector, client, leader_rack)).then_some(broker)
}
