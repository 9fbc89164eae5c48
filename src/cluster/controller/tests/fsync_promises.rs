//! Tests of elections among replicas that fsync every batch.

use super::*;

/// The partition `[1, 2, 3]`, of whose replicas these have made the promise.
fn promised_by(brokers: &[i32]) -> (Fixture, PartitionId) {
    let mut fixture = Fixture::new(&[], &["min.insync.replicas=2"]);
    let peer_version_max = AlterFsyncPromises::PEER_VERSION;
    (1..=3).for_each(|id| fixture.join(Node { id: NodeId(id), cores: 1, peer_version_max, ..Node::default() }));
    let id = fixture.assign("t", &[1, 2, 3]);
    brokers.iter().for_each(|&broker| fixture.promise_fsync(id, broker, 0, true));
    (fixture, id)
}

#[test]
fn only_a_replica_that_has_promised_may_lead_after_power_loss() {
    let (mut fixture, id) = promised_by(&[2]);
    fixture.fail_over();
    fixture.kill(&[1, 2, 3]);
    fixture.restart(1, RestartKind::PowerCut);
    assert_eq!(fixture.show(id), "none eligible [2, 3] last [1]");
    fixture.promise_fsync(id, 1, fixture.state(id).leader_epoch.0, true);
    assert_eq!(fixture.state(id).fsyncing[..], brokers(&[2]), "a promise after the loss comes too late");
    fixture.restart(2, RestartKind::PowerCut);
    assert_eq!(fixture.show(id), "2 isr [2] eligible [3] last [1]");
}

#[test]
fn a_torn_log_may_lead_only_after_comparison_with_a_second_fsynced_one() {
    for (promised, expected) in
        [(&[1, 2][..], "2 isr [2] eligible [3] last [1]"), (&[1], "none eligible [3] last [1, 2]")]
    {
        let (mut fixture, id) = promised_by(promised);
        fixture.fail_over();
        fixture.kill(&[1, 2, 3]);
        for node in [1, 2] {
            assert_eq!(fixture.state(id).leader, None);
            fixture.register_after(node, RestartKind::PowerCut).unwrap();
            fixture.fault(id, node, ReplicaFault::Torn);
            fixture.heartbeat(node, BrokerState::Unfenced);
            fixture.report(id, node, 0, node.into());
        }
        assert_eq!(fixture.show(id), expected);
    }
}

#[test]
fn a_release_fences_the_promises_that_are_in_flight() {
    let (mut fixture, id) = promised_by(&[1, 2, 2]);
    assert_eq!(fixture.state(id).fsyncing[..], brokers(&[1, 2]));
    fixture.promise_fsync(id, 3, 0, false);
    fixture.promise_fsync(id, 3, 0, true);
    assert_eq!((fixture.state(id).fsyncing.len(), fixture.state(id).leader_epoch), (0, LeaderEpoch(1)));
}

#[test]
fn no_promise_is_recorded_while_a_node_runs_an_older_release() {
    let (mut fixture, partition) = Fixture::with_partition(2);
    let changes = vec![FsyncPromiseChange { partition, leader_epoch: LeaderEpoch(0), fsyncs: true }];
    let result = fixture.submit(AlterFsyncPromises { replica: fixture.member(BrokerId::numbered(1)), changes });
    assert!(matches!(result, Err(ControllerError::Incompatible(_))) && fixture.entry_bytes == 0);
}
