//! Tests of the ISR, the ELR and leader election.

use super::*;

#[test]
fn alter_partition_applies_once_and_always_bumps_the_partition_epoch() {
    let (mut fixture, id) = Fixture::with_partition(1);
    let shrink = fixture.proposal(id, &brokers(&[1, 2]));
    fixture.submit(shrink.clone()).unwrap();
    let stale = fixture.proposal(id, &brokers(&[1, 2, 3]));
    fixture.restart(3, RestartKind::Crash);
    fixture.submit(stale).unwrap();
    assert_eq!(
        (fixture.show(id).as_str(), fixture.state(id).partition_epoch),
        ("1 isr [1, 2]", 2),
        "3 has restarted since"
    );
    fixture.propose(id, &[1, 2, 3]);
    fixture.submit(shrink).unwrap();
    assert_eq!((fixture.show(id).as_str(), fixture.state(id).leader_epoch), ("1 isr [1, 2, 3]", LeaderEpoch(0)));
    assert_eq!(fixture.entry_bytes, 0);
}

#[test]
fn replicas_enter_the_elr_only_when_the_isr_is_below_min_isr() {
    let (mut fixture, id) = Fixture::with_partition(2);
    fixture.propose(id, &[1, 2]);
    fixture.propose(id, &[1]);
    assert_eq!(fixture.show(id), "1 isr [1] eligible [2]");
    fixture.kill(&[1]);
    assert_eq!(fixture.show(id), "2 isr [2] eligible [1]");
    fixture.propose(id, &[2, 3]);
    assert_eq!(fixture.show(id), "2 isr [2, 3]");
}

#[test]
fn the_kind_of_restart_decides_whether_a_node_may_lead() {
    let cases = [
        (RestartKind::Crash, "2 isr [2] eligible [3]"),
        (RestartKind::CleanReboot, "2 isr [2] eligible [3]"),
        (RestartKind::PowerCut, "none eligible [3] last [2]"),
        (RestartKind::Wipe, "none eligible [3]"),
    ];
    for (kind, expected) in cases {
        let (mut fixture, id) = Fixture::with_partition(2);
        let sole = fixture.assign("sole", &[2]);
        fixture.kill(&[1, 2, 3]);
        fixture.restart(2, kind);
        assert_eq!(fixture.show(id), expected, "{kind:?}");
        if kind == RestartKind::Wipe {
            assert_eq!(fixture.show(sole), "none");
            fixture.elect(sole, ElectionType::Unclean).unwrap();
        }
        assert_eq!(fixture.show(sole), "2 isr [2]", "{kind:?}");
        assert_eq!(fixture.state(sole).leader_epoch, LeaderEpoch(1));
    }
}

#[test]
fn after_a_full_power_cut_all_replicas_report_and_the_latest_log_leads() {
    let (mut fixture, id) = Fixture::with_partition(3);
    fixture.kill(&[1, 2, 3]);
    (1..=3).for_each(|node| fixture.restart(node, RestartKind::PowerCut));
    fixture.report(id, 1, 0, 90);
    fixture.report(id, 3, 1, 99);
    fixture.restart(3, RestartKind::PowerCut);
    fixture.report(id, 2, 1, 50);
    fixture.wait(SESSION * 2, &[1, 2, 3]);
    assert_eq!(fixture.show(id), "none last [1, 2, 3]", "node 3's report from before its restart is ignored");
    fixture.report(id, 3, 1, 40);
    assert_eq!(fixture.show(id), "2 isr [2] last [1, 3]");
}

#[test]
fn lowering_min_isr_clears_the_elr() {
    let (mut fixture, id) = Fixture::with_partition(3);
    fixture.kill(&[3]);
    fixture.set(ConfigResource::Node(NodeId(99)), "min.insync.replicas", "1");
    assert_eq!(fixture.show(id), "1 isr [1, 2] eligible [3]");
    fixture.set(ConfigResource::Cluster, "min.insync.replicas", "2");
    assert_eq!(fixture.show(id), "1 isr [1, 2]");
}

#[test]
fn an_unclean_election_must_be_enabled_and_picks_the_longest_log() {
    let leaderless = || {
        let (mut fixture, id) = Fixture::with_partition(1);
        fixture.propose(id, &[1]);
        assert_eq!(fixture.elect(id, ElectionType::Unclean), Err(ControllerError::ElectionNotNeeded));
        fixture.kill(&[1]);
        fixture.report(id, 3, 0, 7);
        (fixture, id)
    };
    let allow = |fixture: &mut Fixture| {
        fixture.set(ConfigResource::Topic("t".into()), "unclean.leader.election.enable", "true")
    };

    let (mut fixture, id) = leaderless();
    fixture.wait(SESSION, &[2, 3]);
    assert_eq!(fixture.show(id), "none eligible [1]");
    assert_eq!((fixture.elect(id, ElectionType::Unclean), fixture.show(id).as_str()), (Ok(()), "3 isr [3]"));

    let (mut fixture, id) = leaderless();
    allow(&mut fixture);
    fixture.report(id, 2, 0, 8);
    assert_eq!(fixture.show(id), "2 isr [2]");

    let (mut fixture, id) = leaderless();
    allow(&mut fixture);
    fixture.wait(SESSION, &[2, 3]);
    assert_eq!(fixture.show(id), "3 isr [3]", "a replica that never reports is not awaited forever");

    let (mut fixture, id) = leaderless();
    fixture.kill(&[2, 3]);
    assert_eq!(fixture.elect(id, ElectionType::Unclean), Err(ControllerError::NoLiveReplica));
}

#[test]
fn a_faulty_leader_is_demoted_according_to_its_fault() {
    let cases = [
        (ReplicaFault::Unwritable, "2 isr [2] eligible [1]", "1 isr [1]"),
        (ReplicaFault::Corrupt, "2 isr [2] last [1]", "1 isr [1]"),
        (ReplicaFault::Lost, "2 isr [2]", "none"),
    ];
    for (fault, with_a_peer, without) in cases {
        let (mut fixture, id) = Fixture::with_partition(2);
        let sole = fixture.assign("sole", &[1]);
        let alone = fixture.assign("alone", &[1, 2]);
        fixture.propose(id, &[1, 2]);
        fixture.fault(alone, 2, ReplicaFault::Lost);
        [id, alone, sole].into_iter().for_each(|id| fixture.fault(id, 1, fault));
        assert_eq!([id, alone, sole].map(|id| fixture.show(id)), [with_a_peer, without, without], "{fault:?}");
    }
}

#[test]
fn a_faulty_replica_stays_a_candidate_while_its_only_peer_may_have_lost_power() {
    for fault in [ReplicaFault::Unwritable, ReplicaFault::Corrupt, ReplicaFault::Torn] {
        for min_insync in [1, 2] {
            let (mut fixture, id) = Fixture::with_partition(min_insync);
            fixture.propose(id, &[1, 2]);
            fixture.fault(id, 1, fault);
            fixture.restart(2, RestartKind::PowerCut);
            fixture.report(id, 2, 0, 5);
            fixture.report(id, 1, 0, 9);
            assert_eq!(fixture.state(id).leader, Some(BrokerId::numbered(1)), "{fault:?} {min_insync}");
        }
        let (mut fixture, id) = Fixture::with_partition(1);
        fixture.propose(id, &[1, 2]);
        fixture.fault(id, 1, fault);
        fixture.heartbeat(2, BrokerState::Unfenced);
        assert_eq!(fixture.show(id), "2 isr [2]", "{fault:?}");
    }
}

#[test]
fn an_in_flight_alter_partition_cannot_add_a_replica_that_lost_its_log() {
    let (mut fixture, id) = Fixture::with_partition(1);
    fixture.propose(id, &[1, 2]);
    let admission = fixture.proposal(id, &brokers(&[1, 2, 3]));
    fixture.fault(id, 3, ReplicaFault::Lost);
    fixture.submit(admission).unwrap();
    assert_eq!(fixture.show(id), "1 isr [1, 2]");
}

#[test]
fn leadership_returns_to_the_preferred_replica_on_request_or_in_time() {
    for (automatic, expected) in [(true, "1 isr [1, 2]"), (false, "2 isr [1, 2]")] {
        let switch = format!("auto.leader.rebalance.enable={automatic}");
        let mut fixture = Fixture::new(&[1, 1], &[&switch, "leader.imbalance.check.interval.seconds=30"]);
        let [asked, left] = ["asked", "left"].map(|name| fixture.assign(name, &[1, 2]));
        assert_eq!(fixture.elect(asked, ElectionType::Preferred), Err(ControllerError::ElectionNotNeeded));
        fixture.restart(1, RestartKind::Crash);
        assert_eq!(fixture.elect(asked, ElectionType::Preferred), Err(ControllerError::PreferredUnavailable));
        [asked, left].into_iter().for_each(|id| fixture.propose(id, &[1, 2]));
        assert_eq!(
            (fixture.elect(asked, ElectionType::Preferred), fixture.show(asked).as_str()),
            (Ok(()), "1 isr [1, 2]")
        );
        fixture.wait(Duration::from_secs(29), &[1, 2]);
        assert_eq!(fixture.show(left), "2 isr [1, 2]");
        fixture.wait(Duration::from_secs(1), &[1, 2]);
        assert_eq!(fixture.show(left), expected);
    }
}
