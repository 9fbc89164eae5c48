//! Who is in sync, who is eligible, and who leads.

use super::*;

#[test]
fn a_proposal_counts_once_and_always_raises_the_revision() {
    let (mut desk, id) = Desk::with_partition(1);
    let shrink = desk.proposal(id, &brokers(&[1, 2]));
    desk.ask(shrink.clone()).unwrap();
    let overtaken = desk.proposal(id, &brokers(&[1, 2, 3]));
    desk.restart(3, Mishap::Crash);
    desk.ask(overtaken).unwrap();
    assert_eq!((desk.show(id).as_str(), desk.state(id).revision), ("1 isr [1, 2]", 2), "3 has restarted since");
    desk.propose(id, &[1, 2, 3]);
    desk.ask(shrink).unwrap();
    assert_eq!((desk.show(id).as_str(), desk.state(id).leader_epoch), ("1 isr [1, 2, 3]", LeaderEpoch(0)));
    assert_eq!(desk.entry_bytes, 0);
}

#[test]
fn only_those_who_leave_too_small_an_isr_are_eligible() {
    let (mut desk, id) = Desk::with_partition(2);
    desk.propose(id, &[1, 2]);
    desk.propose(id, &[1]);
    assert_eq!(desk.show(id), "1 isr [1] eligible [2]");
    desk.kill(&[1]);
    assert_eq!(desk.show(id), "2 isr [2] eligible [1]");
    desk.propose(id, &[2, 3]);
    assert_eq!(desk.show(id), "2 isr [2, 3]");
}

#[test]
fn what_a_node_went_through_decides_whether_it_may_lead() {
    let cases = [
        (Mishap::Crash, "2 isr [2] eligible [3]"),
        (Mishap::CleanReboot, "2 isr [2] eligible [3]"),
        (Mishap::PowerCut, "none eligible [3] last [2]"),
        (Mishap::Wipe, "none eligible [3]"),
    ];
    for (mishap, expected) in cases {
        let (mut desk, id) = Desk::with_partition(2);
        let sole = desk.assign("sole", &[2]);
        desk.kill(&[1, 2, 3]);
        desk.restart(2, mishap);
        assert_eq!(desk.show(id), expected, "{mishap:?}");
        if mishap == Mishap::Wipe {
            assert_eq!(desk.show(sole), "none");
            desk.elect(sole, Election::Unclean).unwrap();
        }
        assert_eq!(desk.show(sole), "2 isr [2]", "{mishap:?}");
        assert_eq!(desk.state(sole).leader_epoch, LeaderEpoch(1));
    }
}

#[test]
fn after_a_power_cut_everywhere_all_are_heard_and_the_latest_log_leads() {
    let (mut desk, id) = Desk::with_partition(3);
    desk.kill(&[1, 2, 3]);
    (1..=3).for_each(|node| desk.restart(node, Mishap::PowerCut));
    desk.report(id, 1, 0, 90);
    desk.report(id, 3, 1, 99);
    desk.restart(3, Mishap::PowerCut);
    desk.report(id, 2, 1, 50);
    desk.wait(SESSION * 2, &[1, 2, 3]);
    assert_eq!(desk.show(id), "none last [1, 2, 3]", "what 3 said before its last start is void");
    desk.report(id, 3, 1, 40);
    assert_eq!(desk.show(id), "2 isr [2] last [1, 3]");
}

#[test]
fn a_lower_minimum_ends_eligibility() {
    let (mut desk, id) = Desk::with_partition(3);
    desk.kill(&[3]);
    desk.set(Subject::Node(NodeId(99)), "min.insync.replicas", "1");
    assert_eq!(desk.show(id), "1 isr [1, 2] eligible [3]");
    desk.set(Subject::Cluster, "min.insync.replicas", "2");
    assert_eq!(desk.show(id), "1 isr [1, 2]");
}

#[test]
fn an_unclean_election_needs_leave_and_takes_the_longest_log() {
    let orphaned = || {
        let (mut desk, id) = Desk::with_partition(1);
        desk.propose(id, &[1]);
        assert_eq!(desk.elect(id, Election::Unclean), Err(Refusal::ElectionNotNeeded));
        desk.kill(&[1]);
        desk.report(id, 3, 0, 7);
        (desk, id)
    };
    let allow = |desk: &mut Desk| desk.set(Subject::Topic("t".into()), "unclean.leader.election.enable", "true");

    let (mut desk, id) = orphaned();
    desk.wait(SESSION, &[2, 3]);
    assert_eq!(desk.show(id), "none eligible [1]");
    assert_eq!((desk.elect(id, Election::Unclean), desk.show(id).as_str()), (Ok(()), "3 isr [3]"));

    let (mut desk, id) = orphaned();
    allow(&mut desk);
    desk.report(id, 2, 0, 8);
    assert_eq!(desk.show(id), "2 isr [2]");

    let (mut desk, id) = orphaned();
    allow(&mut desk);
    desk.wait(SESSION, &[2, 3]);
    assert_eq!(desk.show(id), "3 isr [3]", "a replica that never reports is not awaited for ever");

    let (mut desk, id) = orphaned();
    desk.kill(&[2, 3]);
    assert_eq!(desk.elect(id, Election::Unclean), Err(Refusal::NoLiveReplica));
}

#[test]
fn a_faulty_leader_steps_aside_as_far_as_its_fault_demands() {
    let cases = [
        (Fault::Unwritable, "2 isr [2] eligible [1]", "1 isr [1]"),
        (Fault::Damaged, "2 isr [2]", "1 isr [1]"),
        (Fault::Lost, "2 isr [2]", "none"),
    ];
    for (fault, with_a_peer, without) in cases {
        let (mut desk, id) = Desk::with_partition(2);
        let sole = desk.assign("sole", &[1]);
        let alone = desk.assign("alone", &[1, 2]);
        desk.propose(id, &[1, 2]);
        desk.fault(alone, 2, Fault::Lost);
        [id, alone, sole].into_iter().for_each(|id| desk.fault(id, 1, fault));
        assert_eq!([id, alone, sole].map(|id| desk.show(id)), [with_a_peer, without, without], "{fault:?}");
    }
}

#[test]
fn a_replica_that_lost_its_log_is_not_admitted_by_a_proposal_under_way() {
    let (mut desk, id) = Desk::with_partition(1);
    desk.propose(id, &[1, 2]);
    let admission = desk.proposal(id, &brokers(&[1, 2, 3]));
    desk.fault(id, 3, Fault::Lost);
    desk.ask(admission).unwrap();
    assert_eq!(desk.show(id), "1 isr [1, 2]");
}

#[test]
fn leadership_returns_to_the_preferred_replica_on_request_or_in_time() {
    for (automatic, expected) in [(true, "1 isr [1, 2]"), (false, "2 isr [1, 2]")] {
        let switch = format!("auto.leader.rebalance.enable={automatic}");
        let mut desk = Desk::new(&[1, 1], &[&switch, "leader.imbalance.check.interval.seconds=30"]);
        let [asked, left] = ["asked", "left"].map(|name| desk.assign(name, &[1, 2]));
        assert_eq!(desk.elect(asked, Election::Preferred), Err(Refusal::ElectionNotNeeded));
        desk.restart(1, Mishap::Crash);
        assert_eq!(desk.elect(asked, Election::Preferred), Err(Refusal::PreferredUnavailable));
        [asked, left].into_iter().for_each(|id| desk.propose(id, &[1, 2]));
        assert_eq!((desk.elect(asked, Election::Preferred), desk.show(asked).as_str()), (Ok(()), "1 isr [1, 2]"));
        desk.wait(Duration::from_secs(29), &[1, 2]);
        assert_eq!(desk.show(left), "2 isr [1, 2]");
        desk.wait(Duration::from_secs(1), &[1, 2]);
        assert_eq!(desk.show(left), expected);
    }
}
