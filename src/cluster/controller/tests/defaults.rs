//! What counts where nothing is set, and where it is set only in the brokers' files.

use super::*;
use crate::cluster::metadata::StaticConfig;

/// A dedicated controller without settings, and a broker for each of the files.
fn with_brokers(files: &[&[&str]]) -> Desk {
    let mut desk = Desk::new(&[], &[]);
    for (id, file) in (1..).zip(files) {
        let config = Config::load(None, &Vec::from_iter(file.iter().map(ToString::to_string))).unwrap().0;
        desk.join(Node {
            id: NodeId(id),
            cores: 1,
            min_insync_replicas: config.topic_defaults.explicit_min_in_sync().unwrap_or(0),
            static_config: StaticConfig::of(&config),
            ..Node::default()
        });
    }
    desk
}

const NOTHING: &[&str] = &[];

#[test]
fn a_topic_gets_a_replica_on_each_node_up_to_three() {
    let factor = |nodes| with_brokers(&vec![NOTHING; nodes]).create("t", 1, -1).unwrap().replication_factor;
    assert_eq!([1, 2, 3, 4].map(factor), [1, 2, 3, 3]);
    assert_eq!(Desk::new(&[1; 3], &["default.replication.factor=1"]).create("t", 1, -1).unwrap().replication_factor, 1);
}

#[test]
fn three_replicas_need_two_in_sync_unless_the_brokers_say_otherwise() {
    let after_losing = |files: &[&[&str]], replicas: &[i32]| {
        let mut desk = with_brokers(files);
        let id = desk.assign("t", replicas);
        replicas[1..].iter().for_each(|&node| desk.kill(&[node]));
        desk.show(id)
    };
    let one: &[&str] = &["min.insync.replicas=1"];
    assert_eq!(after_losing(&[NOTHING; 3], &[1, 2, 3]), "1 isr [1] eligible [3]");
    assert_eq!(after_losing(&[NOTHING; 3], &[1, 2]), "1 isr [1]");
    assert_eq!(after_losing(&[one; 3], &[1, 2, 3]), "1 isr [1]");
    assert_eq!(after_losing(&[one, one, NOTHING], &[1, 2, 3]), "1 isr [1] eligible [3]", "as in a rolling upgrade");
}

#[test]
fn a_replica_that_is_being_added_does_not_raise_the_minimum() {
    let mut desk = with_brokers(&[NOTHING; 3]);
    let id = desk.assign("t", &[1, 2]);
    desk.reassign(id, Some(&[1, 2, 3])).unwrap();
    desk.propose(id, &[1]);
    assert_eq!(desk.show(id), "1 isr [1] adding [3]");
    desk.propose(id, &[1, 2, 3]);
    desk.propose(id, &[1]);
    assert_eq!(desk.show(id), "1 isr [1] eligible [2, 3]");
}

#[test]
fn an_unclean_election_needs_the_consent_of_every_broker() {
    let leader = |files: &[&[&str]], controllers_file: &[&str]| {
        let mut desk = with_brokers(files);
        let given = ["node.id=99"].iter().chain(controllers_file).map(ToString::to_string);
        desk.config = Config::load(None, &Vec::from_iter(given)).unwrap().0;
        desk.fail_over();
        let id = desk.assign("t", &[1, 2]);
        desk.wait(SESSION, &[1, 2]);
        desk.propose(id, &[1]);
        desk.kill(&[1]);
        desk.report(id, 2, 0, 7);
        desk.wait(SESSION, &[2]);
        desk.state(id).leader.is_some()
    };
    let (yes, no): (&[&str], &[&str]) =
        (&["unclean.leader.election.enable=true"], &["unclean.leader.election.enable=false"]);
    assert!(leader(&[yes, yes], NOTHING) && leader(&[NOTHING, NOTHING], yes));
    assert!(!leader(&[yes, NOTHING], NOTHING) && !leader(&[no, NOTHING], yes) && !leader(&[yes, yes], no));
}

#[test]
fn the_brokers_decide_whether_and_when_leaderships_return() {
    let leader = |file: &[&str], seconds| {
        let mut desk = with_brokers(&[file, file]);
        let id = desk.assign("t", &[1, 2]);
        desk.restart(1, Mishap::Crash);
        desk.propose(id, &[1, 2]);
        desk.wait(Duration::from_secs(seconds), &[1, 2]);
        desk.state(id).leader.unwrap().0
    };
    assert_eq!([leader(NOTHING, 10), leader(NOTHING, 310)], [2, 1]);
    assert_eq!(leader(&["leader.imbalance.check.interval.seconds=5"], 10), 1);
    assert_eq!(leader(&["auto.leader.rebalance.enable=false"], 310), 2);
}

#[test]
fn a_broker_is_fenced_after_its_own_session_timeout() {
    let mut desk = with_brokers(&[NOTHING, &["broker.session.timeout.ms=30000"]]);
    desk.wait(Duration::from_secs(20), &[]);
    assert_eq!([1, 2].map(|id| desk.node(id).is_fenced()), [true, false]);
    desk.wait(Duration::from_secs(11), &[]);
    assert!(desk.node(2).is_fenced());
}

#[test]
fn a_core_takes_as_many_partitions_as_its_own_memory_allows() {
    let mut desk = with_brokers(&[&["core.memory.bytes=67108864"]]);
    assert!(desk.create("t", 4097, 1).unwrap_err().to_string().contains("more than 4096 partitions"));
}

#[test]
fn an_edit_of_the_cleanup_policy_starts_from_the_brokers_default() {
    let mut desk = with_brokers(&[&["log.cleanup.policy="]]);
    desk.assign("t", &[1]);
    let edits = vec![("cleanup.policy".into(), Edit::Append("compact".into()))];
    let alteration = Alteration { subject: Subject::Topic("t".into()), replaces: false, edits };
    assert_eq!(desk.ask(AlterSettings { alterations: vec![alteration] }), Ok(vec![Ok(())]));
    assert_eq!(desk.image.topic("t").unwrap().configs["cleanup.policy"], "compact");
}
