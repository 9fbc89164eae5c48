//! The commands, on share groups.

use std::io::{BufRead, BufReader, Read};
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::node::Node;
use crate::shell::Shell;

const STANDALONE: &str = "offsets.topic.replication.factor=1\noffsets.topic.num.partitions=2\n";

/// Creates the topic `t` with these lines, and the share group `q` at its start.
fn queue(node: &Node, partitions: usize, lines: &str) -> Shell {
    let shell = Shell::at(node);
    shell.run(&format!("topic create t -p {partitions}"));
    shell.feed("produce t", lines.as_bytes());
    shell.run("group reset q --share --to start -t t");
    shell
}

fn interrupt(child: &Child) {
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();
}

#[test]
fn a_share_group_is_consumed_described_reset_and_deleted() {
    let node = Node::started(STANDALONE);
    let shell = queue(&node, 1, "1\n2\n3\n");
    assert_eq!(shell.run("consume t --share q -n 2"), "1\n2\n");
    assert_eq!(shell.json("group list"), json!([{ "group": "q", "state": "Empty", "protocol": "share" }]));
    let lag = shell.json("group lag q");
    assert_eq!((&lag["lag"], &lag["partitions"][0]["end"], &lag["members"]), (&json!(1), &json!(3), &json!(0)));
    assert_eq!(shell.json("top")["groups"], json!([{ "group": "q", "lag": 1 }]));
    assert_eq!(shell.run("consume t --share q -e"), "3\n");
    assert_eq!(shell.json("group reset q --to -2")[0]["after"], 1);
    assert_eq!(shell.run("consume t --share q -e"), "2\n3\n");
    shell.run("group delete q");
    shell.fails("group lag q", 5, "no such group");
}

#[test]
fn a_count_acquires_no_record_that_it_does_not_print() {
    let node = Node::started(STANDALONE);
    let shell = queue(&node, 2, "");
    (0..2).for_each(|partition| _ = shell.feed(&format!("produce t -p {partition}"), b"a\nb\nc\n"));
    let mut records = Vec::from_iter((0..6).map(|_| shell.json("consume t --share q -n 1")));
    assert!(records.iter().all(|record| record["delivery_count"] == 1), "{records:?}");
    records.sort_by_key(Value::to_string);
    records.dedup();
    assert_eq!((records.len(), &shell.json("group lag q")["lag"]), (6, &json!(0)));
}

#[test]
fn an_interrupted_consumer_accepts_what_it_wrote_and_releases_the_rest() {
    let node = Node::started(STANDALONE);
    // A pipe holds far fewer than these.
    let all = String::from_iter((0..400).map(|number| format!("{number:03000}\n")));
    let shell = queue(&node, 1, &all);
    let mut consumer = shell.spawn("consume t --share q");
    let (mut stdout, mut written) = (BufReader::new(consumer.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut written).unwrap();
    assert_eq!(shell.json("group lag q")["partitions"][0]["members"], 1);
    shell.fails("group reset q --to start", 1, "NON_EMPTY_GROUP");
    shell.fails("group delete q", 1, "NON_EMPTY_GROUP");
    interrupt(&consumer);
    assert!(consumer.wait().unwrap().success());
    stdout.read_to_string(&mut written).unwrap();
    let rest = shell.run("consume t --share q -e");
    let mut lines = Vec::from_iter(written.lines().chain(rest.lines()));
    lines.sort_unstable();
    assert!(!rest.is_empty() && lines.into_iter().eq(all.lines()));
}

#[test]
fn a_share_consumer_goes_on_after_its_broker_has_crashed() {
    let mut node = Node::started(STANDALONE);
    let shell = queue(&node, 2, "before\n");
    let mut consumer = shell.spawn("consume t --share q --timeout 600");
    let mut lines = BufReader::new(consumer.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "before");
    node.stop_with(Signal::SIGKILL);
    node.start();
    shell.feed("produce t", b"after\n");
    // The crash may have come before the acceptance.
    assert_eq!(lines.find(|line| line != "before").unwrap(), "after");
    interrupt(&consumer);
    assert!(consumer.wait().unwrap().success());
    assert_eq!(shell.json("group lag q")["members"], 0);
}

#[test]
fn a_flag_or_a_group_of_the_wrong_type_is_refused() {
    let node = Node::started(STANDALONE);
    let shell = queue(&node, 1, "1\n");
    for flag in ["--from end", "--from-beginning", "--group g", "--partitions 0", "--read-committed"] {
        shell.fails(&format!("consume t --share q {flag}"), 2, "cannot be used with");
    }
    shell.run("consume t --group g -n 1");
    shell.fails("consume t --share g", 5, "not a share group");
    shell.fails("group reset g --share --to start", 1, "not a share group");
    shell.fails("consume t --group q", 5, "not a consumer group");
}
