use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use ringmill::internal::wire::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest, SET,
};
use ringmill::internal::wire::{self, Writer};

use crate::clients::TIMEOUT;
use crate::node::{Node, PORT};
use crate::shell::Shell;

/// Asserts that startup fails, and that the last log line contains all of `parts`.
fn assert_refused(command: &mut Command, parts: &[&str]) {
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(parts.iter().all(|part| log.lines().last().unwrap().contains(part)), "{log}");
}

#[test]
fn a_node_announces_itself_and_stops_cleanly() {
    let mut node = Node::new("node.id=7");
    assert!(node.start().contains("is ready: node 7 of cluster"));
    assert!(node.stop_with(Signal::SIGTERM).success());
    assert!(node.log().contains("stopped cleanly"));
}

#[test]
fn a_bad_value_names_its_key_and_line() {
    assert_refused(&mut Node::new("num.partitions=many").command(), &["num.partitions=many", "line 5"]);
    assert_refused(Node::new("").command().args(["--override", "cpu.list=1023"]), &["cpu.list", "CPU 1023"]);
}

#[test]
fn a_taken_directory_or_port_names_the_remedy() {
    let running = Node::started("");
    assert_refused(
        running.command().args(["--override", "metrics.listener=none"]),
        &["another process is using the data directory", "log.dirs"],
    );
    assert_refused(&mut running.command(), &["for metrics", "metrics.listener"]);
    let node = Node::new("");
    let _occupied = TcpListener::bind((&*node.host, PORT + 100)).unwrap();
    assert_refused(&mut node.command(), &[&format!(":{} for core 1", PORT + 100), "core.port.step", "cores=1"]);
}

#[test]
fn a_low_file_limit_names_the_remedy() {
    let node = Node::new("");
    let mut command = node.command();
    // SAFETY: setrlimit is safe to call between fork and exec.
    unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_NOFILE, 100, 100)?)) };
    assert_refused(&mut command, &["open files is 100", "ulimit -n"]);
}

#[test]
fn variables_configure_a_node_and_their_secrets_stay_out_of_its_log() {
    let mut node = Node::new("node.id=7");
    node.environment = vec![
        ("KAFKA_NODE_ID", "8"),
        ("CLUSTER_ID", "MkU3OEVBNTcwNTJENDM2Qk"),
        ("KAFKA_SSL_KEY_PASSWORD", "sesame"),
        ("KAFKA_API_TOKEN", "sesame"),
        ("KAFKA_PORT", "tcp://127.0.0.1:9092"),
    ];
    assert!(node.start().contains("node 8 of cluster MkU3OEVBNTcwNTJENDM2Qk,"));
    assert_eq!(Shell::at(&node).json("cluster status")["cluster"], "MkU3OEVBNTcwNTJENDM2Qk");
    assert!(node.log().contains("node.id, ssl.key.password") && !node.log().contains("sesame"));
}

#[test]
fn records_on_tmpfs_survive_a_crash_of_the_process() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut node = Node::started(&format!("log.dirs={}", dir.path().display()));
    assert!(node.log().contains("is on tmpfs"));
    let lines = format!("small\n{}\n", "x".repeat(500_000));
    Shell::at(&node).feed("produce t", lines.as_bytes());
    node.stop_with(Signal::SIGKILL);
    node.start();
    assert!(Shell::at(&node).run("consume t -e") == lines);
}

/// `isolcpus` leaves a process with such a mask.
#[test]
fn the_cpu_list_may_name_a_cpu_outside_the_inherited_mask() {
    let cpus = ringmill::internal::usable_cpus();
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    assert!(ringmill::internal::pin_to_cpu(first));
    let mut node = Node::started(&format!("cores=1\ncpu.list={last}"));
    assert!(node.stop_with(Signal::SIGTERM).success());
}

#[test]
fn log_levels_apply_from_the_start_and_change_live() {
    let mut node = Node::started("log.level=WARN,ringmill.server.api=DEBUG\nnum.io.threads=4");
    let client: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", node.address()).create().unwrap();
    client.inner().fetch_metadata(None, TIMEOUT).unwrap();
    drop(client);

    let configs = [("root", "INFO"), ("ringmill.server.api", "ERROR")].map(|(name, level)| AlterableConfig {
        name: name.into(),
        config_operation: SET,
        value: Some(level.into()),
    });
    let resource = AlterConfigsResource { resource_type: 8, resource_name: "1".into(), configs: configs.into() };
    let (request, mut frame) =
        (IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false }, Writer::default());
    wire::encode_request(&mut frame, 1, 0, "levels", &request);
    let mut socket = TcpStream::connect(node.address()).unwrap();
    socket.write_all(&frame.finish().0).unwrap();
    socket.read_exact(&mut [0; 4]).unwrap();

    assert!(node.stop_with(Signal::SIGTERM).success());
    let log = node.log();
    assert!(log.contains("MetadataRequest v") && log.contains("stopped cleanly"), "{log}");
    assert!(!log.contains("num.io.threads") && !log.contains("IncrementalAlterConfigsRequest"), "{log}");
}
