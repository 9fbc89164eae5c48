//! Tests of broker registration, session expiry, controlled shutdown and restart.

use super::*;

#[test]
fn a_retried_registration_is_idempotent_across_controllers() {
    let mut fixture = Fixture::new(&[1, 1], &[]);
    let registration = BrokerRegistration { node: fixture.node(1), previous_broker_epoch: None };
    fixture.fail_over();
    assert_eq!((fixture.submit(registration), fixture.entry_bytes), (Ok(BrokerEpoch(1)), 0));
    assert_eq!(fixture.node(1).state, BrokerState::Unfenced);

    assert_eq!(fixture.register_after(1, RestartKind::Crash), Ok(BrokerEpoch(3)));
    let stale = BrokerHeartbeat { node: NodeId(1), broker_epoch: BrokerEpoch(1), wanted_state: BrokerState::Unfenced };
    assert_eq!(
        (fixture.submit(stale), fixture.node(1).state),
        (Err(ControllerError::StaleBrokerEpoch), BrokerState::Fenced)
    );
}

#[test]
fn a_node_that_needs_this_release_does_not_join_while_a_dedicated_controller_runs_an_older_one() {
    let mut fixture = Fixture::new(&[], &[]);
    let node = |id, peer_version_min| Node {
        id: NodeId(id),
        cores: 2,
        peer_version_min,
        peer_version_max: 1,
        ..Node::default()
    };
    fixture.controller.set_member_versions(vec![(NodeId(98), Some(0))]);
    assert!(matches!(fixture.register(node(10_001, 1), None), Err(ControllerError::Incompatible(_))));
    assert!(fixture.register(node(2, 0), None).is_ok());
    fixture.controller.set_member_versions(vec![(NodeId(97), None), (NodeId(98), Some(1))]);
    assert!(fixture.register(node(10_001, 1), None).is_ok());
}

#[test]
fn a_duplicate_node_id_and_an_incompatible_protocol_are_rejected() {
    let mut fixture = Fixture::new(&[1], &[]);
    assert!(matches!(fixture.register_after(1, RestartKind::Wipe), Err(ControllerError::IdTaken(_))));
    let newer =
        |peer_version_min| Node { id: NodeId(2), cores: 1, peer_version_min, peer_version_max: 9, ..Node::default() };
    assert!(matches!(fixture.register(newer(8), None), Err(ControllerError::Incompatible(_))));
    assert_eq!(fixture.register(newer(0), None), Ok(BrokerEpoch(2)));
    fixture.kill(&[1]);
    assert_eq!(fixture.register_after(1, RestartKind::Wipe), Ok(BrokerEpoch(3)));
}

#[test]
fn a_node_is_fenced_when_its_session_expires_and_a_heartbeat_unfences_it() {
    let (mut fixture, id) = Fixture::with_partition(2);
    fixture.wait(SESSION - Duration::from_millis(1), &[2, 3]);
    fixture.heartbeat(2, BrokerState::Unfenced);
    assert_eq!((fixture.show(id).as_str(), fixture.entry_bytes), ("1 isr [1, 2, 3]", 0));
    fixture.wait(Duration::from_millis(1), &[2, 3]);
    assert_eq!((fixture.show(id).as_str(), fixture.state(id).leader_epoch), ("2 isr [2, 3]", LeaderEpoch(1)));
    fixture.heartbeat(1, BrokerState::Unfenced);
    fixture.propose(id, &[1, 2, 3]);
    assert_eq!((fixture.show(id).as_str(), fixture.state(id).leader_epoch), ("2 isr [1, 2, 3]", LeaderEpoch(1)));
}

#[test]
fn a_new_or_paused_controller_renews_every_session() {
    let (mut fixture, id) = Fixture::with_partition(2);
    fixture.wait(SESSION * 3 / 4, &[]);
    fixture.fail_over();
    fixture.wait(SESSION * 3 / 4, &[]);
    fixture.now = fixture.now + SESSION * 5;
    fixture.delta(Controller::on_tick);
    assert_eq!(fixture.show(id), "1 isr [1, 2, 3]");
    fixture.wait(SESSION, &[]);
    assert_eq!((fixture.show(id).as_str(), fixture.state(id).partition_epoch), ("none eligible [1, 2, 3]", 1));
}

#[test]
fn a_fencing_that_was_not_committed_is_decided_again() {
    let (mut fixture, id) = Fixture::with_partition(2);
    fixture.drops_deltas = true;
    fixture.wait(SESSION, &[2, 3]);
    fixture.drops_deltas = false;
    fixture.wait(TICK, &[2, 3]);
    assert_eq!(fixture.show(id), "2 isr [2, 3]");
}

#[test]
fn the_controller_does_not_fence_its_own_process() {
    let mut fixture = Fixture::new(&[1, 1], &["node.id=1"]);
    fixture.wait(SESSION * 2, &[]);
    assert_eq!([1, 2].map(|id| fixture.node(id).state), [BrokerState::Unfenced, BrokerState::Fenced]);
}

#[test]
fn controlled_shutdown_keeps_a_leadership_only_until_there_is_a_successor() {
    let (mut fixture, led) = Fixture::with_partition(1);
    let [followed, lagging, sole] =
        [("f", &[2, 1][..]), ("l", &[1, 3]), ("s", &[1])].map(|(name, on)| fixture.assign(name, on));
    fixture.propose(lagging, &[1]);
    fixture.heartbeat(1, BrokerState::ControlledShutdown);
    fixture.heartbeat(1, BrokerState::Unfenced);
    assert_eq!(
        [led, followed, lagging, sole].map(|id| fixture.show(id)),
        ["2 isr [2, 3]", "2 isr [2]", "1 isr [1]", "1 isr [1]"]
    );
    fixture.propose(led, &[1, 2, 3]);
    fixture.propose(lagging, &[1, 3]);
    fixture.heartbeat(1, BrokerState::Fenced);
    assert_eq!([led, lagging, sole].map(|id| fixture.show(id)), ["2 isr [2, 3]", "3 isr [3]", "none eligible [1]"]);
}

#[test]
fn an_unregistered_node_is_not_awaited_and_its_broker_epoch_is_not_reused() {
    let (mut fixture, id) = Fixture::with_partition(2);
    fixture.kill(&[1, 2, 3]);
    fixture.restart(2, RestartKind::PowerCut);
    fixture.restart(3, RestartKind::PowerCut);
    fixture.kill(&[3]);
    fixture.report(id, 2, 0, 5);
    let third = fixture.node(3);
    assert_eq!(fixture.submit(UnregisterBroker { node: third.id }), Ok(()));
    assert_eq!(
        (fixture.show(id).as_str(), fixture.submit(UnregisterBroker { node: third.id })),
        ("2 isr [2]", Err(ControllerError::UnknownNode))
    );

    let snapshot = std::mem::take(&mut fixture.image);
    snapshot.snapshot().for_each(|record| fixture.image.replay(record));
    assert_eq!(fixture.register(third.clone(), None), Ok(BrokerEpoch(third.broker_epoch.0 + 1)));
}

#[test]
fn fencing_a_node_with_ten_thousand_partitions_takes_a_small_entry() {
    let mut fixture = Fixture::new(&[4, 4, 4], &["min.insync.replicas=2"]);
    for index in 0..100 {
        fixture.create(&format!("t{index}"), 100, 3).unwrap();
    }
    fixture.kill(&[1]);
    assert!(fixture.entry_bytes < 21_000, "{}", fixture.entry_bytes);
    let is_taken_over = |state: &PartitionState| state.isr.len() == 2 && state.leader == Some(state.isr[0]);
    assert!(fixture.image.partitions().all(|(_, _, state)| is_taken_over(state) && state.isr[0].node != NodeId(1)));

    let mut alone = Fixture::new(&[4], &[]);
    alone.create("t", 10_000, 1).unwrap();
    alone.register_after(1, RestartKind::PowerCut).unwrap();
    assert!(alone.entry_bytes < 512, "{}", alone.entry_bytes);
}

#[test]
fn a_node_with_a_new_core_count_stays_eligible_and_its_leaders_stay_even() {
    let mut fixture = Fixture::new(&[4, 2, 2], &["min.insync.replicas=3"]);
    fixture.create("t", 36, 3).unwrap();
    fixture.join(Node { cores: 3, ..fixture.node(1) });
    let load = fixture.image.load();
    let counts: Vec<_> =
        fixture.node(1).brokers().map(|broker| (load.preferred_leaders(broker), load.replicas(broker))).collect();
    assert_eq!(counts, [(4, 12); 3]);
    let is_eligible = |state: &PartitionState| matches!(state.elr[..], [broker] if fixture.image.is_live(broker));
    assert!(fixture.image.partitions().all(|(_, _, state)| is_eligible(state)));
}
