//! Tests of reassignment between nodes and between cores.

use super::*;

fn pair_on_four_nodes() -> (Fixture, PartitionId) {
    let mut fixture = Fixture::new(&[2; 4], &[]);
    let id = fixture.assign("t", &[1, 2]);
    (fixture, id)
}

#[test]
fn a_move_completes_when_the_added_replicas_are_in_sync() {
    let (mut fixture, id) = pair_on_four_nodes();
    fixture.reassign(id, Some(&[4, 3])).unwrap();
    fixture.propose(id, &[1, 2, 3]);
    assert_eq!(fixture.show(id), "1 isr [3, 1, 2] adding [4, 3] removing [1, 2]");
    assert_eq!((fixture.reassign(id, Some(&[4, 3])), fixture.entry_bytes), (Ok(()), 0));
    fixture.propose(id, &[1, 2, 3, 4]);
    assert_eq!((fixture.show(id).as_str(), fixture.state(id).leader_epoch), ("4 isr [4, 3]", LeaderEpoch(1)));
    assert_eq!([1, 2, 3, 4].map(|broker| fixture.image.replica_count(BrokerId::numbered(broker))), [0, 0, 1, 1]);
}

#[test]
fn fewer_replicas_wait_for_all_that_remain() {
    let (mut fixture, id) = Fixture::with_partition(1);
    fixture.propose(id, &[1, 2]);
    fixture.reassign(id, Some(&[2, 3])).unwrap();
    assert_eq!(fixture.show(id), "1 isr [2, 1] removing [1]");
    fixture.propose(id, &[1, 2, 3]);
    assert_eq!(fixture.show(id), "2 isr [2, 3]");
}

#[test]
fn a_move_between_cores_is_made_at_once_under_a_new_epoch() {
    let (mut fixture, id) = pair_on_four_nodes();
    fixture.reassign(id, Some(&[1, 10_002])).unwrap();
    fixture.reassign(id, Some(&[10_001, 10_002])).unwrap();
    assert_eq!(
        (fixture.show(id).as_str(), fixture.state(id).leader_epoch),
        ("10001 isr [10001, 10002]", LeaderEpoch(2))
    );
}

#[test]
fn a_move_can_be_redirected_and_cancelled_unless_that_loses_records() {
    let (mut fixture, id) = pair_on_four_nodes();
    assert_eq!(fixture.reassign(id, None), Err(ControllerError::NoReassignment));
    fixture.reassign(id, Some(&[1, 3])).unwrap();
    fixture.reassign(id, Some(&[1, 4])).unwrap();
    assert_eq!(fixture.show(id), "1 isr [1, 2] adding [4] removing [2]");
    fixture.reassign(id, None).unwrap();
    assert_eq!((fixture.show(id).as_str(), &fixture.state(id).replicas[..]), ("1 isr [1, 2]", &brokers(&[1, 2])[..]));

    fixture.reassign(id, Some(&[3, 4])).unwrap();
    fixture.propose(id, &[1, 3]);
    fixture.kill(&[1]);
    assert!(matches!(fixture.reassign(id, None), Err(ControllerError::InvalidAssignment(_))));
    fixture.propose(id, &[3, 2]);
    assert_eq!((fixture.reassign(id, None), fixture.show(id).as_str()), (Ok(()), "2 isr [2]"));
}

#[test]
fn a_bad_target_is_refused_with_its_cause() {
    let (mut fixture, id) = pair_on_four_nodes();
    let cases: [(&[i32], _); 5] = [
        (&[], "at least 1 replica"),
        (&[1, 5], "no broker 5"),
        (&[1, 20_002], "no broker 20002"),
        (&[3, 10_003], "two replicas are on node 3"),
        (&[10_001, 2, 3], "from 2 to 3"),
    ];
    for (target, cause) in cases {
        let reassignments = vec![Reassignment { partition: id, target: Some(brokers(target)) }];
        let error =
            fixture.submit(Reassign { reassignments, may_change_factor: false }).unwrap().remove(0).unwrap_err();
        assert!(error.to_string().contains(cause) && fixture.entry_bytes == 0, "{error}");
    }
    assert_eq!(fixture.reassign(PartitionId { index: 1, ..id }, Some(&[1])), Err(ControllerError::UnknownPartition));
}
