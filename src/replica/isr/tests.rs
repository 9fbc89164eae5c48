use std::time::Duration;

use super::*;
use crate::cluster::metadata::PartitionState;
use crate::config::ReplicaSelector;
use crate::host::Instant;
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, Offset};

const LAG_MAX: Duration = Duration::from_secs(30);
const BROKER_EPOCH: BrokerEpoch = BrokerEpoch(7);

/// Broker 1 is the leader, with followers 2 and 3 and `min.insync.replicas=2`.
struct Leader {
    followers: Followers,
    now: Instant,
    end: i64,
    high_watermark: Offset,
    partition_epoch: i32,
}

impl Leader {
    fn with_isr(isr: &[i32], end: i64) -> Self {
        let followers = Followers::new(Offset(end));
        let mut leader =
            Self { followers, now: Instant::default(), end, high_watermark: Offset(0), partition_epoch: 0 };
        leader.commit(isr, &[]);
        leader
    }

    fn commit(&mut self, isr: &[i32], eligible: &[i32]) {
        let brokers = |ids: &[i32]| ids.iter().copied().map(BrokerId::numbered).collect();
        self.partition_epoch += 1;
        let state = PartitionState {
            leader: Some(BrokerId::numbered(1)),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: self.partition_epoch,
            replicas: brokers(&[1, 2, 3]),
            isr: brokers(isr),
            elr: brokers(eligible),
            last_known_elr: brokers(&[]),
            adding: brokers(&[]),
            removing: brokers(&[]),
            fsyncing: brokers(&[]),
        };
        self.followers.on_partition_state(self.now, &state, 2);
    }

    fn ack(&mut self, broker: i32, written: i64) {
        let position = FollowerPosition { broker_epoch: BROKER_EPOCH, start: Offset(0), written: Offset(written) };
        self.followers.on_position(self.now, BrokerId::numbered(broker), position, Offset(self.end));
    }

    fn high_watermark(&mut self) -> i64 {
        self.high_watermark = self.high_watermark.max(self.followers.max_high_watermark(Offset(self.end)));
        self.high_watermark.0
    }

    /// Advances the clock by `millis`, and returns the followers in the proposed ISR.
    fn proposal_after(&mut self, millis: u64) -> Option<Vec<i32>> {
        self.now = self.now + Duration::from_millis(millis);
        let offsets = (Offset(self.high_watermark()), Offset(self.end));
        let proposal = self
            .followers
            .maybe_propose_isr(self.now, LAG_MAX, offsets, |_, broker_epoch| broker_epoch == BROKER_EPOCH)?;
        Some(proposal.followers.iter().map(|(broker, _)| broker.number()).collect())
    }
}

#[test]
fn the_high_watermark_waits_for_every_in_sync_replica_and_for_the_leaders_own_write() {
    let mut leader = Leader::with_isr(&[1, 2, 3], 10);
    leader.ack(2, 10);
    assert_eq!(leader.high_watermark(), 0);
    leader.ack(3, 6);
    assert_eq!(leader.high_watermark(), 6);
    leader.ack(3, 10);
    assert_eq!(leader.followers.max_high_watermark(Offset(8)), Offset(8));
}

#[test]
fn a_stalled_follower_is_waited_for_until_the_controller_has_removed_it() {
    let mut leader = Leader::with_isr(&[1, 2, 3], 10);
    leader.ack(2, 10);
    leader.ack(3, 5);
    assert_eq!(leader.proposal_after(30_000), None);
    assert_eq!(leader.proposal_after(1), Some(vec![2]));
    assert_eq!((leader.proposal_after(1), leader.high_watermark()), (Some(vec![2]), 5));
    leader.commit(&[1, 2], &[]);
    assert_eq!((leader.proposal_after(1), leader.high_watermark()), (None, 10));
}

#[test]
fn a_follower_that_keeps_up_stays_though_it_never_reaches_the_end() {
    let mut leader = Leader::with_isr(&[1, 2], 0);
    for _ in 0..100 {
        leader.end += 10;
        leader.ack(2, leader.end - 10);
        assert_eq!(leader.proposal_after(5_000), None);
    }
}

#[test]
fn an_idle_follower_stays_unless_its_connection_is_lost() {
    let mut leader = Leader::with_isr(&[1, 2, 3], 10);
    [2, 3].into_iter().for_each(|broker| leader.ack(broker, 10));
    assert_eq!(leader.proposal_after(1_000_000), None);
    leader.followers.on_disconnected(BrokerId::numbered(3), false);
    assert_eq!((leader.proposal_after(30_000), leader.proposal_after(1)), (None, Some(vec![2])));
}

#[test]
fn a_faulty_follower_is_removed_without_waiting_for_the_lag_limit() {
    let mut leader = Leader::with_isr(&[1, 2, 3], 10);
    leader.followers.on_disconnected(BrokerId::numbered(2), true);
    assert_eq!(leader.proposal_after(1), Some(vec![3]));
}

#[test]
fn a_follower_that_is_close_holds_the_high_watermark_until_it_has_reached_it() {
    let mut leader = Leader::with_isr(&[1, 2], 100);
    leader.ack(3, 0);
    leader.end = 110;
    leader.ack(2, 110);
    assert_eq!((leader.proposal_after(200), leader.high_watermark()), (None, 110));
    leader.ack(3, 100);
    assert_eq!(leader.proposal_after(200), None);
    leader.end = 120;
    leader.ack(2, 120);
    assert_eq!(leader.high_watermark(), 110);
    leader.ack(3, 110);
    assert_eq!(leader.proposal_after(200), Some(vec![2, 3]));
}

#[test]
fn a_proposed_follower_holds_the_high_watermark_even_when_it_is_gone() {
    let mut leader = Leader::with_isr(&[1, 2], 10);
    [2, 3].into_iter().for_each(|broker| leader.ack(broker, 10));
    assert_eq!(leader.proposal_after(1), Some(vec![2, 3]));
    leader.followers.on_disconnected(BrokerId::numbered(3), false);
    leader.end = 20;
    leader.ack(2, 20);
    assert_eq!((leader.proposal_after(5_000), leader.high_watermark()), (Some(vec![2, 3]), 10));
    assert!(!leader.followers.may_truncate_committed(BrokerId::numbered(3)));
    leader.commit(&[1, 2], &[]);
    assert_eq!((leader.proposal_after(1), leader.high_watermark()), (None, 20));
}

#[test]
fn a_follower_must_hold_all_that_an_earlier_leader_may_have_committed() {
    let mut leader = Leader::with_isr(&[1], 50);
    leader.end = 40;
    leader.ack(2, 40);
    leader.end = 50;
    assert_eq!(leader.proposal_after(1), None);
    leader.ack(2, 50);
    assert_eq!(leader.proposal_after(1), Some(vec![2]));
}

#[test]
fn nothing_is_committed_with_too_few_in_sync_or_while_a_replica_is_eligible() {
    let mut leader = Leader::with_isr(&[1], 10);
    assert_eq!((leader.followers.has_min_isr(), leader.high_watermark()), (false, 0));
    leader.ack(2, 10);
    leader.commit(&[1, 2], &[3]);
    assert_eq!(leader.high_watermark(), 0);
    assert!(!leader.followers.may_truncate_committed(BrokerId::numbered(3)));
    leader.commit(&[1, 2], &[]);
    assert_eq!(leader.high_watermark(), 10);
}

#[test]
fn the_fully_replicated_offset_includes_out_of_sync_replicas() {
    let mut leader = Leader::with_isr(&[1, 2], 10);
    leader.ack(2, 10);
    assert_eq!(leader.followers.fully_replicated_offset(Offset(10)), Offset(0));
    leader.ack(3, 4);
    assert_eq!(leader.followers.fully_replicated_offset(Offset(10)), Offset(4));
}

fn chosen(selector: ReplicaSelector, client: &str, leader: &str) -> Option<i32> {
    let followers = [(2, "/AZ2/a", 5), (3, "/AZ2/b", 9), (4, "/AZ2/a", 7), (5, "/AZ1/b", 9)];
    let followers = followers.into_iter().map(|(id, rack, end)| (BrokerId::numbered(id), Some(rack), Offset(end)));
    select_read_replica(selector, client, Some(leader), followers.chain([(BrokerId::numbered(6), None, Offset(9))]))
        .map(|broker| broker.number())
}

#[test]
fn by_rack_the_leader_comes_first_and_then_the_most_caught_up() {
    assert_eq!(chosen(ReplicaSelector::Rack, "/AZ2/a", "/AZ1/a"), Some(4));
    assert_eq!(chosen(ReplicaSelector::Rack, "/AZ2/a", "/AZ2/a"), None);
    assert_eq!(chosen(ReplicaSelector::Rack, "/AZ2/c", "/AZ1/a"), None);
    assert_eq!(chosen(ReplicaSelector::Rack, "", "/AZ1/a"), None);
}

#[test]
fn by_zone_the_same_rack_comes_before_the_rest_of_the_zone() {
    assert_eq!(chosen(ReplicaSelector::Az, "/AZ2/c", "/AZ1/a"), Some(3));
    assert_eq!(chosen(ReplicaSelector::Az, "/AZ2/a", "/AZ2/b"), Some(4));
    assert_eq!(chosen(ReplicaSelector::Az, "/AZ1/c", "/AZ1/a"), None);
    assert_eq!(chosen(ReplicaSelector::Az, "/AZ3/a", "/AZ1/a"), None);
    assert_eq!(chosen(ReplicaSelector::Az, "/", "//"), None);
}
