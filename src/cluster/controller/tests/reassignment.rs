//! Replicas move between nodes and between cores.

use super::*;

fn pair_on_four_nodes() -> (Desk, PartitionId) {
    let mut desk = Desk::new(&[2; 4], &[]);
    let id = desk.assign("t", &[1, 2]);
    (desk, id)
}

#[test]
fn a_move_completes_when_the_added_replicas_are_in_sync() {
    let (mut desk, id) = pair_on_four_nodes();
    desk.reassign(id, Some(&[4, 3])).unwrap();
    desk.propose(id, &[1, 2, 3]);
    assert_eq!(desk.show(id), "1 isr [3, 1, 2] adding [4, 3] removing [1, 2]");
    assert_eq!((desk.reassign(id, Some(&[4, 3])), desk.entry_bytes), (Ok(()), 0));
    desk.propose(id, &[1, 2, 3, 4]);
    assert_eq!((desk.show(id).as_str(), desk.state(id).leader_epoch), ("4 isr [4, 3]", LeaderEpoch(1)));
    assert_eq!([1, 2, 3, 4].map(|broker| desk.image.replica_count(BrokerId(broker))), [0, 0, 1, 1]);
}

#[test]
fn fewer_replicas_wait_for_all_that_remain() {
    let (mut desk, id) = Desk::with_partition(1);
    desk.propose(id, &[1, 2]);
    desk.reassign(id, Some(&[2, 3])).unwrap();
    assert_eq!(desk.show(id), "1 isr [2, 1] removing [1]");
    desk.propose(id, &[1, 2, 3]);
    assert_eq!(desk.show(id), "2 isr [2, 3]");
}

#[test]
fn a_move_between_cores_is_made_at_once_under_a_new_epoch() {
    let (mut desk, id) = pair_on_four_nodes();
    desk.reassign(id, Some(&[1, 10_002])).unwrap();
    desk.reassign(id, Some(&[10_001, 10_002])).unwrap();
    assert_eq!((desk.show(id).as_str(), desk.state(id).leader_epoch), ("10001 isr [10001, 10002]", LeaderEpoch(2)));
}

#[test]
fn a_move_can_be_redirected_and_cancelled_unless_that_loses_records() {
    let (mut desk, id) = pair_on_four_nodes();
    assert_eq!(desk.reassign(id, None), Err(Refusal::NoReassignment));
    desk.reassign(id, Some(&[1, 3])).unwrap();
    desk.reassign(id, Some(&[1, 4])).unwrap();
    assert_eq!(desk.show(id), "1 isr [1, 2] adding [4] removing [2]");
    desk.reassign(id, None).unwrap();
    assert_eq!((desk.show(id).as_str(), &desk.state(id).replicas[..]), ("1 isr [1, 2]", &brokers(&[1, 2])[..]));

    desk.reassign(id, Some(&[3, 4])).unwrap();
    desk.propose(id, &[1, 3]);
    desk.kill(&[1]);
    assert!(matches!(desk.reassign(id, None), Err(Refusal::InvalidAssignment(_))));
    desk.propose(id, &[3, 2]);
    assert_eq!((desk.reassign(id, None), desk.show(id).as_str()), (Ok(()), "2 isr [2]"));
}

#[test]
fn a_bad_target_is_refused_with_its_cause() {
    let (mut desk, id) = pair_on_four_nodes();
    let cases: [(&[i32], _); 5] = [
        (&[], "at least 1 replica"),
        (&[1, 5], "no broker 5"),
        (&[1, 20_002], "no broker 20002"),
        (&[3, 10_003], "two replicas are on node 3"),
        (&[10_001, 2, 3], "from 2 to 3"),
    ];
    for (target, cause) in cases {
        let reassignments = vec![Reassignment { partition: id, target: Some(brokers(target)) }];
        let refusal = desk.ask(Reassign { reassignments, may_change_factor: false }).unwrap().remove(0).unwrap_err();
        assert!(refusal.to_string().contains(cause) && desk.entry_bytes == 0, "{refusal}");
    }
    assert_eq!(desk.reassign(PartitionId { index: 1, ..id }, Some(&[1])), Err(Refusal::UnknownPartition));
}
