//! Tests of defaults, both when nothing is set and when it is set only in the brokers' config files.

use super::*;
use crate::cluster::metadata::StaticConfig;

/// A dedicated controller with no settings, and one broker for each of `files`.
fn with_brokers(files: &[&[&str]]) -> Fixture {
    let mut fixture = Fixture::new(&[], &[]);
    for (id, file) in (1..).zip(files) {
        let config = Config::load(None, &Vec::from_iter(file.iter().map(ToString::to_string))).unwrap().0;
        fixture.join(Node {
            id: NodeId(id),
            cores: 1,
            min_insync_replicas: config.topic_defaults.explicit_min_isr().unwrap_or(0),
            static_config: StaticConfig::of(&config),
            ..Node::default()
        });
    }
    fixture
}

const NOTHING: &[&str] = &[];

#[test]
fn a_topic_gets_a_replica_on_each_node_up_to_three() {
    let factor = |nodes| with_brokers(&vec![NOTHING; nodes]).create("t", 1, -1).unwrap().replication_factor;
    assert_eq!([1, 2, 3, 4].map(factor), [1, 2, 3, 3]);
    assert_eq!(
        Fixture::new(&[1; 3], &["default.replication.factor=1"]).create("t", 1, -1).unwrap().replication_factor,
        1
    );
}

#[test]
fn min_isr_defaults_to_two_for_three_replicas_unless_brokers_set_it() {
    let after_losing = |files: &[&[&str]], replicas: &[i32]| {
        let mut fixture = with_brokers(files);
        let id = fixture.assign("t", replicas);
        replicas[1..].iter().for_each(|&node| fixture.kill(&[node]));
        fixture.show(id)
    };
    let one: &[&str] = &["min.insync.replicas=1"];
    assert_eq!(after_losing(&[NOTHING; 3], &[1, 2, 3]), "1 isr [1] eligible [3]");
    assert_eq!(after_losing(&[NOTHING; 3], &[1, 2]), "1 isr [1]");
    assert_eq!(after_losing(&[one; 3], &[1, 2, 3]), "1 isr [1]");
    assert_eq!(after_losing(&[one, one, NOTHING], &[1, 2, 3]), "1 isr [1] eligible [3]", "as in a rolling upgrade");
}

#[test]
fn an_adding_replica_does_not_raise_min_isr() {
    let mut fixture = with_brokers(&[NOTHING; 3]);
    let id = fixture.assign("t", &[1, 2]);
    fixture.reassign(id, Some(&[1, 2, 3])).unwrap();
    fixture.propose(id, &[1]);
    assert_eq!(fixture.show(id), "1 isr [1] adding [3]");
    fixture.propose(id, &[1, 2, 3]);
    fixture.propose(id, &[1]);
    assert_eq!(fixture.show(id), "1 isr [1] eligible [2, 3]");
}

#[test]
fn an_unclean_election_must_be_enabled_on_every_broker() {
    let leader = |files: &[&[&str]], controllers_file: &[&str]| {
        let mut fixture = with_brokers(files);
        let given = ["node.id=99"].iter().chain(controllers_file).map(ToString::to_string);
        fixture.config = Config::load(None, &Vec::from_iter(given)).unwrap().0;
        fixture.fail_over();
        let id = fixture.assign("t", &[1, 2]);
        fixture.wait(SESSION, &[1, 2]);
        fixture.propose(id, &[1]);
        fixture.kill(&[1]);
        fixture.report(id, 2, 0, 7);
        fixture.wait(SESSION, &[2]);
        fixture.state(id).leader.is_some()
    };
    let (yes, no): (&[&str], &[&str]) =
        (&["unclean.leader.election.enable=true"], &["unclean.leader.election.enable=false"]);
    assert!(leader(&[yes, yes], NOTHING) && leader(&[NOTHING, NOTHING], yes));
    assert!(!leader(&[yes, NOTHING], NOTHING) && !leader(&[no, NOTHING], yes) && !leader(&[yes, yes], no));
}

#[test]
fn broker_settings_control_leader_rebalancing() {
    let leader = |file: &[&str], seconds| {
        let mut fixture = with_brokers(&[file, file]);
        let id = fixture.assign("t", &[1, 2]);
        fixture.restart(1, RestartKind::Crash);
        fixture.propose(id, &[1, 2]);
        fixture.wait(Duration::from_secs(seconds), &[1, 2]);
        fixture.state(id).leader.unwrap().number()
    };
    assert_eq!([leader(NOTHING, 10), leader(NOTHING, 310)], [2, 1]);
    assert_eq!(leader(&["leader.imbalance.check.interval.seconds=5"], 10), 1);
    assert_eq!(leader(&["auto.leader.rebalance.enable=false"], 310), 2);
}

#[test]
fn a_broker_is_fenced_after_its_own_session_timeout() {
    let mut fixture = with_brokers(&[NOTHING, &["broker.session.timeout.ms=30000"]]);
    fixture.wait(Duration::from_secs(20), &[]);
    assert_eq!([1, 2].map(|id| fixture.node(id).is_fenced()), [true, false]);
    fixture.wait(Duration::from_secs(11), &[]);
    assert!(fixture.node(2).is_fenced());
}

#[test]
fn a_core_takes_as_many_partitions_as_its_own_memory_allows() {
    let mut fixture = with_brokers(&[&["core.memory.bytes=67108864"]]);
    assert!(fixture.create("t", 4097, 1).unwrap_err().to_string().contains("more than 4096 partitions"));
}

#[test]
fn an_edit_of_the_cleanup_policy_starts_from_the_brokers_default() {
    let mut fixture = with_brokers(&[&["log.cleanup.policy="]]);
    fixture.assign("t", &[1]);
    let edits = vec![("cleanup.policy".into(), ConfigOp::Append("compact".into()))];
    let change = ConfigChange { subject: ConfigResource::Topic("t".into()), replaces: false, edits };
    assert_eq!(fixture.submit(AlterSettings { changes: vec![change] }), Ok(vec![Ok(())]));
    assert_eq!(fixture.image.topic("t").unwrap().configs["cleanup.policy"], "compact");
}
