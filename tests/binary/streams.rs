//! The commands, on a streams group.

use std::time::Duration;

use ringmill::internal::client::Connector;
use ringmill::internal::wire::group::streams_group_heartbeat::{StreamsGroupHeartbeatRequest, Subtopology, Topology};
use serde_json::json;

use crate::node::Node;
use crate::shell::Shell;

const TIMEOUT: Duration = Duration::from_secs(60);
const APPLICATION: Connector = Connector {
    client_id: "application",
    tls: None,
    login: None,
    version_limits: &[],
    timeout: TIMEOUT,
    attempt_timeout: TIMEOUT,
    response_grace: Duration::ZERO,
};

#[test]
fn a_streams_group_is_described_reset_and_deleted() {
    let node = Node::started(
        "advertised.brokers=nodes\noffsets.topic.num.partitions=1\ngroup.streams.initial.rebalance.delay.ms=0\n",
    );
    let shell = Shell::at(&node);
    shell.feed("produce t", b"1\n2\n3\n");
    // This also waits for the coordinator.
    shell.fails("group lag s", 5, "no such group");
    let mut member = APPLICATION.open(&node.address()).unwrap();
    let request = StreamsGroupHeartbeatRequest { group_id: "s".into(), member_id: "m".into(), ..Default::default() };
    let reading_t = Subtopology { subtopology_id: "0".into(), source_topics: vec!["t".into()], ..Default::default() };
    let join = StreamsGroupHeartbeatRequest {
        rebalance_timeout_ms: 60_000,
        topology: Some(Topology { epoch: 0, subtopologies: vec![reading_t] }),
        active_tasks: Some(Vec::new()),
        standby_tasks: Some(Vec::new()),
        warmup_tasks: Some(Vec::new()),
        process_id: Some("p".into()),
        ..request.clone()
    };
    assert_eq!(member.call(&join).unwrap().error_code, 0);

    assert_eq!(shell.json("group list")[0]["protocol"], "streams");
    let lag = shell.json("group lag s");
    assert_eq!((&lag["members"], &lag["lag"]), (&json!(1), &json!(3)));
    assert_eq!(lag["partitions"][0]["client"], "application");
    shell.fails("group reset s --to end -t t", 1, "NON_EMPTY_GROUP");

    assert_eq!(member.call(&StreamsGroupHeartbeatRequest { member_epoch: -1, ..request }).unwrap().error_code, 0);
    shell.run("group reset s --to -1 -t t");
    assert_eq!(shell.json("top")["groups"], json!([{ "group": "s", "lag": 1 }]));
    assert_eq!(shell.json("group list"), json!([{ "group": "s", "state": "Empty", "protocol": "streams" }]));
    shell.run("group delete s");
    assert_eq!(shell.json("group list"), json!([]));
}
