//! Nodes come, fall silent, leave and return.

use super::*;

#[test]
fn a_registration_that_is_sent_twice_counts_once_also_at_another_controller() {
    let mut desk = Desk::new(&[1, 1], &[]);
    let registration = Registration { node: desk.node(1), stopped_cleanly_as: None };
    desk.fail_over();
    assert_eq!((desk.ask(registration), desk.entry_bytes), (Ok(Incarnation(1)), 0));
    assert_eq!(desk.node(1).standing, Standing::Live);

    assert_eq!(desk.register_after(1, Mishap::Crash), Ok(Incarnation(3)));
    let stale = Heartbeat { node: NodeId(1), incarnation: Incarnation(1), wish: Standing::Live };
    assert_eq!((desk.ask(stale), desk.node(1).standing), (Err(Refusal::StaleIncarnation), Standing::Fenced));
}

#[test]
fn a_taken_id_and_a_foreign_protocol_are_refused() {
    let mut desk = Desk::new(&[1], &[]);
    assert!(matches!(desk.register_after(1, Mishap::Wipe), Err(Refusal::IdTaken(_))));
    let newer =
        |peer_version_min| Node { id: NodeId(2), cores: 1, peer_version_min, peer_version_max: 9, ..Node::default() };
    assert!(matches!(desk.register(newer(8), None), Err(Refusal::Incompatible(_))));
    assert_eq!(desk.register(newer(0), None), Ok(Incarnation(2)));
    desk.kill(&[1]);
    assert_eq!(desk.register_after(1, Mishap::Wipe), Ok(Incarnation(3)));
}

#[test]
fn a_silent_node_is_fenced_when_its_session_ends_and_a_heartbeat_brings_it_back() {
    let (mut desk, id) = Desk::with_partition(2);
    desk.wait(SESSION - Duration::from_millis(1), &[2, 3]);
    desk.wish(2, Standing::Live);
    assert_eq!((desk.show(id).as_str(), desk.entry_bytes), ("1 isr [1, 2, 3]", 0));
    desk.wait(Duration::from_millis(1), &[2, 3]);
    assert_eq!((desk.show(id).as_str(), desk.state(id).leader_epoch), ("2 isr [2, 3]", LeaderEpoch(1)));
    desk.wish(1, Standing::Live);
    desk.propose(id, &[1, 2, 3]);
    assert_eq!((desk.show(id).as_str(), desk.state(id).leader_epoch), ("2 isr [1, 2, 3]", LeaderEpoch(1)));
}

#[test]
fn a_controller_that_is_new_or_was_paused_gives_everybody_a_fresh_session() {
    let (mut desk, id) = Desk::with_partition(2);
    desk.wait(SESSION * 3 / 4, &[]);
    desk.fail_over();
    desk.wait(SESSION * 3 / 4, &[]);
    desk.now = desk.now + SESSION * 5;
    desk.draft(Controller::on_tick);
    assert_eq!(desk.show(id), "1 isr [1, 2, 3]");
    desk.wait(SESSION, &[]);
    assert_eq!((desk.show(id).as_str(), desk.state(id).revision), ("none eligible [1, 2, 3]", 1));
}

#[test]
fn a_fencing_that_was_not_committed_is_decided_again() {
    let (mut desk, id) = Desk::with_partition(2);
    desk.drops_drafts = true;
    desk.wait(SESSION, &[2, 3]);
    desk.drops_drafts = false;
    desk.wait(TICK, &[2, 3]);
    assert_eq!(desk.show(id), "2 isr [2, 3]");
}

#[test]
fn the_controller_does_not_fence_its_own_process() {
    let mut desk = Desk::new(&[1, 1], &["node.id=1"]);
    desk.wait(SESSION * 2, &[]);
    assert_eq!([1, 2].map(|id| desk.node(id).standing), [Standing::Live, Standing::Fenced]);
}

#[test]
fn a_leaving_node_keeps_only_what_nobody_can_take_until_somebody_can() {
    let (mut desk, led) = Desk::with_partition(1);
    let [followed, lagging, sole] =
        [("f", &[2, 1][..]), ("l", &[1, 3]), ("s", &[1])].map(|(name, on)| desk.assign(name, on));
    desk.propose(lagging, &[1]);
    desk.wish(1, Standing::Leaving);
    desk.wish(1, Standing::Live);
    assert_eq!(
        [led, followed, lagging, sole].map(|id| desk.show(id)),
        ["2 isr [2, 3]", "2 isr [2]", "1 isr [1]", "1 isr [1]"]
    );
    desk.propose(led, &[1, 2, 3]);
    desk.propose(lagging, &[1, 3]);
    desk.wish(1, Standing::Fenced);
    assert_eq!([led, lagging, sole].map(|id| desk.show(id)), ["2 isr [2, 3]", "3 isr [3]", "none eligible [1]"]);
}

#[test]
fn nobody_waits_for_an_unregistered_node_and_its_incarnation_is_not_reused() {
    let (mut desk, id) = Desk::with_partition(2);
    desk.kill(&[1, 2, 3]);
    desk.restart(2, Mishap::PowerCut);
    desk.restart(3, Mishap::PowerCut);
    desk.kill(&[3]);
    desk.report(id, 2, 0, 5);
    let third = desk.node(3);
    assert_eq!(desk.ask(Unregister { node: third.id }), Ok(()));
    assert_eq!(
        (desk.show(id).as_str(), desk.ask(Unregister { node: third.id })),
        ("2 isr [2]", Err(Refusal::UnknownNode))
    );

    let snapshot = std::mem::take(&mut desk.image);
    snapshot.snapshot().for_each(|record| desk.image.replay(record));
    assert_eq!(desk.register(third.clone(), None), Ok(Incarnation(third.incarnation.0 + 1)));
}

#[test]
fn fencing_a_node_with_ten_thousand_partitions_takes_a_small_entry() {
    let mut desk = Desk::new(&[4, 4, 4], &["min.insync.replicas=2"]);
    for index in 0..100 {
        desk.create(&format!("t{index}"), 100, 3).unwrap();
    }
    desk.kill(&[1]);
    assert!(desk.entry_bytes < 21_000, "{}", desk.entry_bytes);
    let is_taken_over = |state: &PartitionState| state.isr.len() == 2 && state.leader == Some(state.isr[0]);
    assert!(desk.image.partitions().all(|(_, _, state)| is_taken_over(state) && node_of(state.isr[0]) != NodeId(1)));

    let mut alone = Desk::new(&[4], &[]);
    alone.create("t", 10_000, 1).unwrap();
    alone.register_after(1, Mishap::PowerCut).unwrap();
    assert!(alone.entry_bytes < 512, "{}", alone.entry_bytes);
}

#[test]
fn a_node_with_other_cores_keeps_its_place_and_its_leaders_stay_even() {
    let mut desk = Desk::new(&[4, 2, 2], &["min.insync.replicas=3"]);
    desk.create("t", 36, 3).unwrap();
    desk.join(Node { cores: 3, ..desk.node(1) });
    let load = desk.image.load();
    let counts: Vec<_> = desk.node(1).brokers().map(|broker| (load.firsts(broker), load.replicas(broker))).collect();
    assert_eq!(counts, [(4, 12); 3]);
    let is_eligible = |state: &PartitionState| matches!(state.eligible[..], [broker] if desk.image.is_live(broker));
    assert!(desk.image.partitions().all(|(_, _, state)| is_eligible(state)));
}
