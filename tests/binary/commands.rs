use std::fs;
use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::node::{Node, PORT};
use crate::shell::Shell;

const STANDALONE: &str = "offsets.topic.replication.factor=1\noffsets.topic.num.partitions=2\n";

#[test]
fn a_topic_is_created_altered_described_and_deleted() {
    let node = Node::started("");
    let shell = Shell::at(&node);
    shell.run("topic create t -p 2 --set retention.ms=1000");
    shell.fails("topic create t", 6, "TOPIC_ALREADY_EXISTS");
    shell.fails("topic alter t -p 1 --set segment.ms=5000", 1, "INVALID_PARTITIONS");
    shell.run("topic alter t -p 3 --unset retention.ms --set cleanup.policy=compact");
    let described = shell.json("topic describe t");
    assert_eq!(described["settings"], json!([{ "setting": "cleanup.policy", "value": "compact", "own": true }]));
    assert_eq!(described["partitions"][2]["end"], 0);
    assert_eq!(
        shell.run("topic list").lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(),
        ["t", "3", "1", "0", "0"]
    );
    shell.run("topic delete t");
    shell.fails("topic describe t", 5, "no such topic");
    shell.fails("topic alter t", 2, "required");
    shell.fails(&format!("topic list -b {}:1", node.host), 3, "cannot connect");
}

#[test]
fn records_come_back_with_their_keys_and_headers_from_any_start() {
    let node = Node::started("");
    let shell = Shell::at(&node);
    shell.feed("produce t -K : -H from=shop -z zstd --tombstones", b"a:one\nb:\xff:\nc:\n");
    assert_eq!(shell.output("consume t -e -K =", b"").stdout, b"a=one\nb=\xff:\nc=\n");
    let second = shell.json("consume t --from 1 -n 1");
    assert_eq!(
        (&second["value"], &second["headers"]),
        (&json!({ "base64": "/zo=" }), &json!([{ "name": "from", "value": "shop" }]))
    );
    assert_eq!(shell.json("consume t --from -1 -e")["value"], json!(null));
    assert_eq!(shell.run("consume t --from 24h -n 1"), "one\n");
    assert_eq!(shell.run("consume t --from 2999-01-01T00:00:00Z -e"), "");
    let refused = shell.output("produce t -K :", b"d:four\nfive\n");
    assert!(String::from_utf8(refused.stderr).unwrap().contains("acknowledged 1 records: line 2 lacks"));
}

#[test]
fn a_file_fits_a_topic_with_small_batches_and_comes_back_through_small_replies() {
    let node = Node::started("fetch.max.bytes=1024\n");
    let shell = Shell::at(&node);
    shell.run("topic create t -p 3 --set max.message.bytes=100000");
    shell.feed("produce t", String::from_iter((0..50_000).map(|it| format!("{it:020}\n"))).as_bytes());
    let mut numbers: Vec<u32> = shell.run("consume t -e").lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..50_000));
}

#[test]
fn a_bootstrap_server_that_disconnects_is_skipped() {
    let node = Node::started("");
    let closing = std::net::TcpListener::bind((&*node.host, 0)).unwrap();
    let arguments = format!("topic list -b {},{}", closing.local_addr().unwrap(), node.address());
    std::thread::spawn(move || drop(closing.accept()));
    assert_eq!(Shell::at(&node).json(&arguments), json!([]));
}

#[test]
fn keys_go_where_other_clients_put_them_and_aborted_records_stay_hidden() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    let node = Node::started("transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n");
    let (shell, timeout) = (Shell::at(&node), std::time::Duration::from_secs(60));
    shell.run("topic create t -p 7");
    let mut config = rdkafka::ClientConfig::new();
    config.set("bootstrap.servers", node.address()).set("partitioner", "murmur2").set("transactional.id", "x");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(timeout).unwrap();
    for value in ["aborted", "committed"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::to("t").key("some key").payload(value)).unwrap();
        producer.flush(timeout).unwrap();
        if value == "aborted" { producer.abort_transaction(timeout) } else { producer.commit_transaction(timeout) }
            .unwrap();
    }
    shell.feed("produce t -K :", b"some key:ours\n");
    assert_eq!(shell.run("consume t -n 3"), "aborted\ncommitted\nours\n");
    assert_eq!(shell.run("consume t -n 2 --read-committed"), "committed\nours\n");
}

#[test]
fn a_group_resumes_at_its_committed_offset_and_can_be_reset() {
    let node = Node::started(STANDALONE);
    let shell = Shell::at(&node);
    shell.feed("produce t", b"1\n2\n3\n");
    shell.fails("group lag g", 5, "no such group");
    assert_eq!(shell.run("consume t -g g -n 2"), "1\n2\n");
    assert_eq!(
        (shell.json("group lag g")["lag"].clone(), shell.json("top -m 127.0.0.1:1")["groups"][0]["lag"].clone()),
        (json!(1), json!(1))
    );
    shell.run("group reset g --to start --dry-run");
    assert_eq!(shell.run("consume t -g g -e"), "3\n");
    assert_eq!(shell.json("group reset g --to -2"), json!([{ "topic": "t", "partition": 0, "before": 3, "after": 1 }]));
    assert_eq!(shell.run("consume t -g g -e"), "2\n3\n");
    shell.run("group delete g");
    assert_eq!(shell.json("group list"), json!([]));
}

#[test]
fn a_partition_without_a_commit_lags_by_all_its_records() {
    let node = Node::started(STANDALONE);
    let shell = Shell::at(&node);
    shell.run("topic create t -p 1");
    shell.feed("produce t", b"1\n");
    shell.run("group reset g --to end -t t");
    shell.run("topic alter t -p 2");
    shell.feed("produce t -p 1", b"2\n3\n");
    let lag = shell.json("group lag g");
    assert_eq!((&lag["lag"], &lag["partitions"][1]["committed"]), (&json!(2), &json!(null)));
    assert_eq!(shell.json("top")["groups"][0]["lag"], 2);
}

#[test]
fn lines_may_end_in_crlf_and_only_the_last_ones_may_be_blank() {
    let node = Node::started("");
    let shell = Shell::at(&node);
    shell.feed("produce t -K :", b"a:1\r\nb:2\r3\r\n\r\n \n");
    shell.feed("produce t", b"\r\n4\r\n");
    assert_eq!(shell.run("consume t -e"), "1\n2\r3\n\n4\n");
    let refused = shell.output("produce t -K :", b"c:5\n\nd:6\n");
    assert!(String::from_utf8(refused.stderr).unwrap().contains("acknowledged 1 records: line 2 lacks"));
}

#[test]
fn the_flags_of_kafkas_tools_work() {
    let node = Node::started(&format!(
        "{STANDALONE}authorizer.class.name=kafka.security.authorizer.AclAuthorizer\nsuper.users=User:ANONYMOUS\n"
    ));
    let (shell, server) = (Shell::at(&node), format!("--bootstrap-server {}", node.address()));
    let create = "--create --topic t --partitions 1 --replication-factor 1 --config retention.ms=-1 --if-not-exists";
    assert!(shell.run(&format!("topic {server} {create}")).starts_with("Created"));
    assert!(shell.run(&format!("topic {create} {server}")).contains("exists"));
    assert_eq!(shell.json("topic --describe --topic t")["settings"][0]["value"], "-1");
    shell.feed("produce --topic t --property parse.key=true --property key.separator=:", b"a:1\nb:2\n");
    let consume = "consume --topic t --from-beginning --max-messages 1 --isolation-level read_committed";
    assert_eq!(shell.run(&format!("{consume} --group g --property print.key=true")), "a\t1\n");
    for (target, lag) in [
        ("--to-latest", 1),
        ("--to-latest --execute", 0),
        ("--to-earliest --execute", 2),
        ("--to-offset 1 --execute", 1),
        ("--to-datetime 2001-01-01T00:00:00.000 --execute", 2),
    ] {
        shell.run(&format!("group --reset-offsets --group g --all-topics {target}"));
        assert_eq!(shell.json("group --describe --group g")["lag"], lag, "{target}");
    }
    let rule = "--deny-principal User:ann --deny-host 10.0.0.1 --operation DescribeConfigs --topic t";
    let added = shell.json(&format!("acl --add {rule} --resource-pattern-type PREFIXED"));
    assert_eq!(added, shell.json("acl remove -u ann --deny --host 10.0.0.1 -o describe-configs --topic t --prefixed"));
    shell.run("topic --delete --topic t");
    assert!(shell.run("topic --delete --topic t --if-exists").starts_with("There is no"));
}

#[test]
fn a_given_timeout_waits_for_a_node_that_starts_later() {
    let mut node = Node::new("");
    let (shell, starting) = (Shell::at(&node), std::net::TcpListener::bind(node.address()).unwrap());
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| shell.run("topic create t --timeout 600"));
        // The command has made its first attempt. The next ones are refused until the node listens.
        drop((starting.accept(), starting));
        node.start();
        assert!(waiting.join().unwrap().starts_with("Created"));
    });
    node.stop_with(Signal::SIGTERM);
    shell.fails("topic list --timeout 1", 3, "refused");
}

#[test]
fn a_given_timeout_does_not_outwait_a_rejected_certificate() {
    let mut node = Node::new("");
    let certified = rcgen::generate_simple_self_signed([node.host.clone()]).unwrap();
    fs::write(node.path("keys.pem"), certified.signing_key.serialize_pem() + &certified.cert.pem()).unwrap();
    node.add_settings(&format!(
        "listeners=SSL://{}:{PORT}\nssl.keystore.location=keys.pem\nssl.truststore.location=keys.pem\n\
         ssl.client.auth=required\n",
        node.host
    ));
    node.start();
    let command = "topic list -X security.protocol=SSL -X ssl.truststore.location=keys.pem --timeout 60";
    Shell::at(&node).fails(command, 4, "CertificateRequired");
}

#[test]
fn q_ends_top() {
    let node = Node::started("");
    assert!(Shell::at(&node).at_terminal("top", "q").0);
}

#[test]
fn a_new_user_authenticates_over_tls_and_has_only_its_permissions() {
    let mut node = Node::new("");
    let certified = rcgen::generate_simple_self_signed([node.host.clone()]).unwrap();
    fs::write(node.path("keys.pem"), certified.signing_key.serialize_pem() + &certified.cert.pem()).unwrap();
    fs::write(node.path("trust.pem"), certified.cert.pem()).unwrap();
    node.add_settings(&format!(
        "listeners=SASL_SSL://{}:{PORT}\nssl.keystore.location=keys.pem\nsasl.enabled.mechanisms=SCRAM-SHA-512\n\
         sasl.scram.initial.users=SCRAM-SHA-512=[name=admin,password=first]\nsuper.users=User:admin\n\
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n",
        node.host
    ));
    node.start();
    let usual = "security.protocol=SASL_SSL\nssl.truststore.location=trust.pem\nsasl.mechanism=SCRAM-SHA-512\n";
    fs::write(node.path("admin"), format!("{usual}sasl.username=admin\nsasl.password=first\n")).unwrap();
    fs::write(node.path("ann"), format!("{usual}sasl.username=ann\nsasl.password=open sesame\n")).unwrap();
    let shell = Shell::at(&node);
    shell.fails("topic list", 3, "security.protocol");
    shell.fails("topic list --command-config ann", 4, "the login failed");
    shell.feed("user set ann --command-config admin", b"open sesame\n");
    shell.fails("topic create ann-1 --command-config ann", 4, "TOPIC_AUTHORIZATION_FAILED");
    let rule = "-u ann -o create --topic ann- --prefixed --command-config admin";
    assert_eq!(shell.json(&format!("acl add {rule}")), shell.json("acl list --command-config admin"));
    shell.run("topic create ann-1 --command-config ann");
    shell.run(&format!("acl remove {rule}"));
    shell.fails(&format!("acl remove {rule}"), 5, "no such ACL");
    shell.run("user delete ann --command-config admin");
    assert_eq!(shell.json("user list --command-config admin").as_array().unwrap().len(), 1);
}

#[test]
fn a_new_password_ends_the_old_one_under_both_mechanisms() {
    let mut node = Node::new("");
    node.add_settings(&format!(
        "listeners=SASL_PLAINTEXT://{}:{PORT}\nsasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512\n\
         sasl.scram.initial.users=SCRAM-SHA-256=[name=ann,password=old]\n",
        node.host
    ));
    node.start();
    let login = |bits, password| {
        format!(
            "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=SCRAM-SHA-{bits} -X sasl.username=ann -X \
             sasl.password={password}"
        )
    };
    let shell = Shell::at(&node);
    shell.feed(&format!("user set ann {}", login(256, "old")), b"new\n");
    for bits in [256, 512] {
        shell.fails(&format!("topic list {}", login(bits, "old")), 4, "the login failed");
        shell.run(&format!("topic list {}", login(bits, "new")));
    }
}

#[test]
fn at_a_terminal_a_deletion_or_a_reset_is_shown_and_needs_a_yes() {
    let node = Node::started("offsets.topic.num.partitions=1\n");
    let shell = Shell::at(&node);
    shell.feed("produce t", b"1\n2\n3\n");
    shell.run("group reset g --to 2 -t t");
    let words = |shown: String| shown.split_whitespace().collect::<Vec<_>>().join(" ");
    for (command, plan) in [
        ("group reset g --to start", "t 0 2 0 Move these offsets of the group g? [y/N]"),
        ("group delete g", "t 0 2 Delete the group g"),
        ("topic delete t", "t 1 0 3 Delete the topic t"),
    ] {
        for typed in ["\n", "no\n"] {
            let (has_worked, shown) = shell.at_terminal(command, typed);
            assert!(!has_worked && words(shown.clone()).contains(plan), "{shown}");
        }
    }
    assert_eq!(shell.json("group lag g")["lag"], 1);
    assert!(shell.at_terminal("group reset g --to start --dry-run", "n\n").0);
    assert!(shell.at_terminal("group reset g --to start", "y\n").0);
    assert_eq!(shell.json("group lag g")["lag"], 3);
    assert!(shell.at_terminal("topic delete t --yes", "n\n").0);
    shell.fails("topic delete t", 5, "UNKNOWN_TOPIC");
}

#[test]
fn an_inspection_passes_a_crash_and_finds_a_flipped_byte_and_a_lost_segment() {
    let mut node = Node::started("");
    let shell = Shell::at(&node);
    shell.feed("produce t", b"1\n2\n3\n");
    shell.fails("inspect data", 1, "a node is using it");
    node.stop_with(Signal::SIGKILL);
    // io_uring may hold the lock for a moment.
    while shell.output("inspect data", b"").status.code() == Some(1) {}
    assert_eq!(shell.json("inspect data")["damaged"], 0);
    node.start();
    node.stop_with(Signal::SIGTERM);
    while shell.output("inspect data", b"").status.code() == Some(1) {}
    assert_eq!(shell.json("inspect data")["partitions"][0]["end"], 3);
    fs::rename(node.path("data/journal"), node.path("journal")).unwrap();
    shell.fails("inspect data", 7, "is corrupt");
    fs::rename(node.path("journal"), node.path("data/journal")).unwrap();
    let segment = node.path("data/t-0/00000000000000000000.log");
    fs::File::options().write(true).open(&segment).unwrap().write_all_at(b"!", 66).unwrap();
    let corrupt = shell.output("inspect data", b"");
    assert_eq!(corrupt.status.code(), Some(7));
    assert!(String::from_utf8(corrupt.stdout).unwrap().contains("corrupt at byte 0: a batch's CRC"));
    fs::remove_file(segment).unwrap();
    shell.fails("inspect data", 7, "is corrupt");
    shell.fails("inspect .", 1, "no data directory");
}
