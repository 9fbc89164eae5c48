use std::sync::Arc;
use std::time::Duration;

use super::ledger::TOTALS_MAX;
use super::*;
use crate::config::QuotaConfig;
use crate::host::Instant;
use crate::model::Timestamp;
use crate::security::Principal;

const SECOND: Duration = Duration::from_secs(1);
const RATE: u64 = 1000;
const BURST: usize = 10 * RATE as usize;

/// `*` is the default, and nothing is an absent name.
fn entity(user: &str, client: &str) -> Entity {
    let name = |name: &str| match name {
        "" => Name::Absent,
        "*" => Name::Default,
        _ => Name::Exact(name.into()),
    };
    Entity { user: name(user), client: name(client) }
}

struct Node {
    meters: Vec<Meter>,
    ledger: Arc<Ledger>,
    now: Instant,
}

impl Node {
    fn new(cores: usize, user: &str, client: &str) -> Self {
        let (ledger, now, mut quotas) = (Arc::<Ledger>::default(), Instant::default(), Quotas::default());
        quotas.set(entity(user, client), Quota { produce: RATE, fetch: RATE });
        let config = QuotaConfig { windows: 11, window: SECOND };
        let meters: Vec<_> = (0..cores).map(|_| Meter::new(ledger.clone(), config, now, Timestamp(1 << 40))).collect();
        meters.iter().for_each(|meter| assert!(meter.follow(&quotas) && !meter.follow(&quotas)));
        Self { meters, ledger, now }
    }

    /// The throttle of a connection that has been open long enough to be reconciled.
    fn produce(&self, core: usize, user: &str, client: &str, bytes: usize) -> Duration {
        let (tally, meter, user) = (Tally::default(), &self.meters[core], Principal::user(user));
        let [_, throttle] = [0, bytes].map(|bytes| {
            let throttle = tally.on_produce(meter, &user, client.as_bytes(), bytes, || self.now);
            meter.reconcile(self.now);
            throttle
        });
        throttle
    }

    fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
        self.meters.iter().for_each(|meter| meter.reconcile(self.now));
    }
}

#[test]
fn the_eight_levels_apply_in_kafkas_order_and_to_each_flow_by_itself() {
    let levels = [("u", "c"), ("u", "*"), ("u", ""), ("*", "c"), ("*", "*"), ("*", ""), ("", "c"), ("", "*")];
    let mut quotas = Quotas::default();
    for (rate, (user, client)) in (1..).zip(levels.into_iter().rev()) {
        quotas.set(entity(user, client), Quota { produce: rate, fetch: if rate == 2 { 99 } else { 0 } });
        assert_eq!(quotas.applying_to(Flow::Produce, "u", "c"), Some((entity(user, client), rate)));
    }
    assert_eq!(quotas.applying_to(Flow::Fetch, "u", "c"), Some((entity("", "c"), 99)));
    assert_eq!(quotas.applying_to(Flow::Fetch, "u", "other"), None);
}

#[test]
fn a_quota_is_shared_by_those_who_differ_only_in_what_it_does_not_name() {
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
fn silence_earns_no_more_than_the_burst_and_a_client_without_an_id_is_held_too() {
    let mut node = Node::new(1, "", "*");
    assert_eq!(node.produce(0, "u", "", BURST), Duration::ZERO);
    node.pass(1000 * SECOND);
    assert_eq!(node.meters[0].next_deadline(), None);
    assert_eq!(node.produce(0, "u", "", BURST + 500), SECOND / 2);
}

#[test]
fn a_flood_of_client_ids_stays_in_bounds_and_frees_nobody() {
    let mut node = Node::new(2, "*", "*");
    assert_eq!(node.produce(0, "flooder", "debtor", BURST + 100_000), 100 * SECOND);
    for id in 0..3 * TOTALS_MAX {
        node.produce(1, "flooder", &id.to_string(), 600);
    }
    assert!(node.ledger.totals().len() <= TOTALS_MAX + 2 && node.meters[1].account_count() <= TOTALS_MAX + 2);
    assert_eq!(node.produce(1, "flooder", "debtor", 0), 100 * SECOND);
    assert_eq!(node.produce(0, "flooder", "one more", 0), 600 * SECOND);
    assert_eq!(node.produce(1, "newcomer", "c", BURST + 1000), SECOND);

    (0..2).for_each(|_| node.pass(2 * SECOND));
    assert_eq!(node.produce(0, "flooder", "after the flood", 0), Duration::ZERO);
    assert!(node.ledger.totals().len() < 10);
}

#[test]
fn a_consumer_that_has_waited_is_served_whatever_others_have_spent() {
    let node = Node::new(1, "u", "");
    let (meter, user, [greedy, patient]) = (&node.meters[0], Principal::user("u"), <[Tally; 2]>::default());
    let served = Some(FetchTurn::Serve { bytes_max: RATE as usize });
    assert_eq!(greedy.on_fetch(meter, &user, b"a", node.now), served);
    greedy.on_fetched(meter, node.now, BURST + 1000);
    assert_eq!(patient.on_fetch(meter, &user, b"b", node.now), Some(FetchTurn::Throttle(SECOND)));
    greedy.on_fetched(meter, node.now, 5000);
    assert_eq!(patient.on_fetch(meter, &user, b"b", node.now + SECOND), served);
    assert_eq!(patient.on_fetch(meter, &user, b"b", node.now + SECOND), Some(FetchTurn::Throttle(5 * SECOND)));
}
