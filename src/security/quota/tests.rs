use std::sync::Arc;
use std::time::Duration;

use super::node_usage::TOTALS_MAX;
use super::*;
use crate::config::Config;
use crate::host::Instant;
use crate::model::Timestamp;
use crate::security::Principal;

const SECOND: Duration = Duration::from_secs(1);
const RATE: u64 = 1000;
const BURST: usize = 10 * RATE as usize;

/// `*` is the default entity, and the empty string an absent component.
fn entity(user: &str, client: &str) -> QuotaEntity {
    let name = |name: &str| match name {
        "" => EntityName::Absent,
        "*" => EntityName::Default,
        _ => EntityName::Exact(name.into()),
    };
    QuotaEntity { user: name(user), client: name(client), ip: EntityName::Absent }
}

struct Node {
    shards: Vec<ShardUsage>,
    node_usage: Arc<NodeUsage>,
    now: Instant,
}

impl Node {
    fn new(cores: usize, user: &str, client: &str) -> Self {
        let (node_usage, now, mut quotas) = (Arc::<NodeUsage>::default(), Instant::default(), Quotas::default());
        quotas.set(entity(user, client), Quota { produce: RATE, fetch: RATE, request: 50.0, ..Quota::default() });
        let config = Config::load(None, &[]).unwrap().0.quotas;
        let shards: Vec<_> =
            (0..cores).map(|_| ShardUsage::new(node_usage.clone(), config, now, Timestamp(1 << 40))).collect();
        shards.iter().for_each(|usage| assert!(usage.update_quotas(&quotas) && !usage.update_quotas(&quotas)));
        Self { shards, node_usage, now }
    }

    /// The throttle of a connection that has been open long enough to be reconciled.
    fn produce(&self, core: usize, user: &str, client: &str, bytes: usize) -> Duration {
        let (quota, usage, user) = (ConnectionQuota::default(), &self.shards[core], Principal::user(user));
        let [_, throttle] = [0, bytes].map(|bytes| {
            let throttle = quota.on_produce(usage, &user, client.as_bytes(), bytes, || self.now);
            usage.reconcile(self.now);
            throttle
        });
        throttle
    }

    fn advance(&mut self, span: Duration) {
        self.now = self.now + span;
        self.shards.iter().for_each(|usage| usage.reconcile(self.now));
    }
}

#[test]
fn the_eight_levels_apply_in_kafkas_order_and_to_each_quota_type_separately() {
    let levels = [("u", "c"), ("u", "*"), ("u", ""), ("*", "c"), ("*", "*"), ("*", ""), ("", "c"), ("", "*")];
    let mut quotas = Quotas::default();
    for (rate, (user, client)) in (1..).zip(levels.into_iter().rev()) {
        quotas.set(
            entity(user, client),
            Quota { produce: rate, fetch: if rate == 2 { 99 } else { 0 }, ..Quota::default() },
        );
        assert_eq!(quotas.applying_to(QuotaType::Produce, "u", "c"), Some((entity(user, client), rate as f64)));
    }
    assert_eq!(quotas.applying_to(QuotaType::Fetch, "u", "c"), Some((entity("", "c"), 99.0)));
    assert_eq!(quotas.applying_to(QuotaType::Fetch, "u", "other"), None);
}

#[test]
fn a_quota_is_shared_across_the_components_that_it_does_not_specify() {
    for (user, client, across_users, across_clients) in
        [("*", "*", false, false), ("*", "c", false, false), ("*", "", false, true), ("", "*", true, false)]
    {
        let node = Node::new(2, user, client);
        assert_eq!(node.produce(0, "u", "c", BURST + 3000), 3 * SECOND);
        assert_eq!(node.produce(1, "u", "c", 0), 3 * SECOND);
        assert_eq!(node.produce(1, "other", "c", 0) > Duration::ZERO, across_users);
        assert_eq!(node.produce(1, "u", "other", 0) > Duration::ZERO, across_clients);
    }
}

#[test]
fn idle_time_earns_no_more_than_the_burst_and_a_client_without_an_id_is_throttled_too() {
    let mut node = Node::new(1, "", "*");
    assert_eq!(node.produce(0, "u", "", BURST), Duration::ZERO);
    node.advance(1000 * SECOND);
    assert_eq!(node.shards[0].next_deadline(), None);
    assert_eq!(node.produce(0, "u", "", BURST + 500), SECOND / 2);
}

#[test]
fn a_flood_of_client_ids_stays_bounded_and_clears_no_debt() {
    let mut node = Node::new(2, "*", "*");
    assert_eq!(node.produce(0, "flooder", "debtor", BURST + 100_000), 100 * SECOND);
    for id in 0..3 * TOTALS_MAX {
        node.produce(1, "flooder", &id.to_string(), 600);
    }
    assert!(node.node_usage.totals().len() <= TOTALS_MAX + 3 && node.shards[1].bucket_count() <= TOTALS_MAX + 3);
    assert_eq!(node.produce(1, "flooder", "debtor", 0), 100 * SECOND);
    assert_eq!(node.produce(0, "flooder", "one more", 0), 600 * SECOND);
    assert_eq!(node.produce(1, "newcomer", "c", BURST + 1000), SECOND);

    (0..2).for_each(|_| node.advance(2 * SECOND));
    assert_eq!(node.produce(0, "flooder", "after the flood", 0), Duration::ZERO);
    assert!(node.node_usage.totals().len() < 10);
}

#[test]
fn a_consumer_that_has_waited_is_served_whatever_others_have_spent() {
    let node = Node::new(1, "u", "");
    let (usage, user, [greedy, patient]) = (&node.shards[0], Principal::user("u"), <[ConnectionQuota; 2]>::default());
    let served = Some(FetchQuota::Serve { bytes_max: RATE as usize });
    assert_eq!(greedy.on_fetch(usage, &user, b"a", node.now), served);
    greedy.on_fetched(usage, node.now, BURST + 1000);
    assert_eq!(patient.on_fetch(usage, &user, b"b", node.now), Some(FetchQuota::Throttle(SECOND)));
    greedy.on_fetched(usage, node.now, 5000);
    assert_eq!(patient.on_fetch(usage, &user, b"b", node.now + SECOND), served);
    assert_eq!(patient.on_fetch(usage, &user, b"b", node.now + SECOND), Some(FetchQuota::Throttle(5 * SECOND)));
}

#[test]
fn busy_time_counts_against_the_last_client_id_and_throttles_for_a_window_at_most() {
    let node = Node::new(1, "", "*");
    let (usage, user, quota) = (&node.shards[0], Principal::user("u"), ConnectionQuota::default());
    let throttle = |client: &[u8]| quota.on_request(usage, &user, client, node.now);
    assert_eq!(throttle(b"a"), Duration::ZERO);
    quota.on_busy(usage, node.now, 5 * SECOND + SECOND / 4);
    assert_eq!(throttle(b"a"), SECOND / 2);
    quota.on_busy(usage, node.now, 5 * SECOND);
    assert_eq!([throttle(b"a"), throttle(b"b")], [SECOND, Duration::ZERO]);
}
