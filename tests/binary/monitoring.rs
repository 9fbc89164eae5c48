use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::node::{METRICS_PORT, Node};
use crate::shell::Shell;

fn get(node: &Node, request: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect((&*node.host, METRICS_PORT)).unwrap(), String::new());
    write!(stream, "{request} HTTP/1.1\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn a_scrape_counts_what_has_happened() {
    let node = Node::started(
        "cores=1\noffsets.topic.replication.factor=1\noffsets.topic.num.partitions=1\nmessage.max.bytes=500\n",
    );
    let shell = Shell::at(&node);
    shell.feed("produce t", b"1\n2\n3\n");
    assert!(!shell.output("produce t", &[b'x'; 600]).status.success());
    shell.run("consume t -g \"g\" -n 2");
    let scrape = get(&node, "GET /metrics");
    for line in [
        "ringmill_ready 1",
        "ringmill_produced_records_total{core=\"0\"} 3",
        "ringmill_request_seconds_count{api=\"produce\"} 2",
        "ringmill_refusals_total{error=\"MESSAGE_TOO_LARGE\"} 1",
        "ringmill_partition_end_offset{topic=\"t\",partition=\"0\"} 3",
        "ringmill_group_offset{group=\"\\\"g\\\"\",topic=\"t\",partition=\"0\"} 2",
    ] {
        assert!(scrape.lines().any(|it| it == line), "{line} is not in {scrape}");
    }
    let value = |series: &str| scrape.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<u64>().ok());
    let of_core =
        |name| value(&format!("ringmill_{name}_bytes_total{{core=\"0\"}}")).filter(|&bytes| bytes > 0).unwrap();
    for (name, total) in
        [("produced_bytes_total", "produced"), ("fetched_bytes_total", "fetched"), ("stored_bytes", "produced")]
    {
        assert_eq!(value(&format!("ringmill_topic_{name}{{topic=\"t\"}}")), Some(of_core(total)), "{name}");
    }
    assert_eq!(shell.json(&format!("top -m {}:{METRICS_PORT}", node.host))["cores"][0]["leaders"], 2);
    let statuses =
        ["GET /readyz?x", "GET /healthz", "GET /", "POST /metrics", "\0"].map(|it| get(&node, it)[9..12].to_owned());
    assert_eq!(statuses, ["200", "200", "404", "405", "400"]);
    assert!(get(&node, &format!("GET /{}", "x".repeat(100_000))).ends_with("malformed, or too long\n"));
}

#[test]
fn a_node_that_waits_for_its_quorum_is_healthy_and_not_ready() {
    let mut node = Node::new("");
    node.add_settings(&format!(
        "listeners=PLAINTEXT://{0}:19092,CONTROLLER://{0}:19093\ncontroller.listener.names=CONTROLLER\n\
         controller.quorum.voters=1@{0}:19093,2@{0}:19094\n",
        node.host
    ));
    let mut process = node.command().stderr(Stdio::null()).spawn().unwrap();
    while TcpStream::connect((&*node.host, METRICS_PORT)).is_err() {
        assert!(process.try_wait().unwrap().is_none());
    }
    assert!(
        get(&node, "GET /healthz").ends_with("ok\n") && get(&node, "GET /readyz").ends_with("starting or stopping\n")
    );
    process.kill().and_then(|()| process.wait()).unwrap();
}

#[test]
fn systemd_is_notified_of_startup_and_shutdown_and_the_log_can_be_json() {
    let (node, short) = (Node::new(""), tempfile::tempdir().unwrap());
    let systemd = UnixDatagram::bind(short.path().join("notify")).unwrap();
    let mut command = node.command();
    command.args(["--log-format", "json"]).env("NOTIFY_SOCKET", short.path().join("notify"));
    let process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let hear = || {
        let mut words = [0; 64];
        systemd.recv(&mut words).map(|len| words[..len].to_vec()).unwrap()
    };
    assert_eq!(hear(), b"READY=1\n");
    kill(Pid::from_raw(process.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert_eq!(hear(), b"STOPPING=1\n");
    let log = String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap();
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.last().unwrap()["message"], "stopped cleanly");
}

#[test]
fn the_scrubber_finds_corruption_that_nobody_reads() {
    let mut node = Node::started("cores=1\nlog.scrub.interval.ms=50\n");
    Shell::at(&node).feed("produce t", b"a record\n");
    node.stop_with(Signal::SIGTERM);
    let segment = node.path("data/t-0/00000000000000000000.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[70] ^= 1;
    std::fs::write(&segment, &bytes).unwrap();
    node.start();
    // A core has no series until it has answered a scrape in time.
    let value = |scrape: &str, name: &str| -> u64 {
        scrape.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0)
    };
    let scrapes = std::iter::repeat_with(|| get(&node, "GET /metrics"));
    let mut scrapes = scrapes.inspect(|_| std::thread::sleep(std::time::Duration::from_millis(10)));
    let scrape = scrapes.find(|scrape| value(scrape, "ringmill_scrub_passes_total{core=\"0\"}") > 0).unwrap();
    assert_eq!(["ringmill_corrupt_ranges_total", "ringmill_damaged_replicas"].map(|it| value(&scrape, it)), [1, 1]);
    assert!(value(&scrape, "ringmill_scrubbed_bytes_total{core=\"0\"}") >= bytes.len() as u64);
    assert_eq!(node.log().matches("00000000000000000000.log is corrupt at byte 0").count(), 1);
}

#[test]
fn cluster_status_names_a_lost_sole_replica_until_its_loss_is_accepted() {
    let mut node = Node::started("");
    let shell = Shell::at(&node);
    ["produce lost", "produce whole"].into_iter().for_each(|command| _ = shell.feed(command, b"old\n"));
    node.stop_with(Signal::SIGTERM);
    std::fs::remove_dir_all(node.path("data/lost-0")).unwrap();
    node.start();
    shell.fails("cluster status", 7, "lost until `ringmill cluster elect-unclean` accepts the loss: 1");
    let status: serde_json::Value = serde_json::from_slice(&shell.output("cluster status --json", b"").stdout).unwrap();
    assert_eq!(status["offline_partitions"][0]["offline_topic"], "lost");
    assert_eq!(shell.run("consume whole -e"), "old\n");

    shell.fails("cluster elect-unclean lots", 5, "there is no topic lots");
    assert_eq!(shell.json("cluster elect-unclean whole")["partitions"], 0);
    assert!(!shell.at_terminal("cluster elect-unclean lost", "n\n").0);
    assert_eq!(shell.json("cluster elect-unclean lost")["partitions"], 1);
    shell.feed("produce lost", b"new\n");
    assert_eq!(shell.run("consume lost -e"), "new\n");
    shell.run("cluster status");
}

#[test]
fn a_scrape_says_when_a_listeners_certificate_expires() {
    let (mut node, key) = (Node::new(""), rcgen::KeyPair::generate().unwrap());
    let mut params = rcgen::CertificateParams::new([node.host.clone()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2100, 1, 1);
    std::fs::write(node.path("keys.pem"), key.serialize_pem() + &params.self_signed(&key).unwrap().pem()).unwrap();
    node.add_settings(&format!("listeners=SSL://{}:19092\nssl.keystore.location=keys.pem\n", node.host));
    node.start();
    let expected = "ringmill_certificate_expiry_timestamp_seconds{listener=\"SSL\"} 4102444800";
    assert!(get(&node, "GET /metrics").lines().any(|line| line == expected));
}

#[test]
fn cluster_status_counts_the_free_space_of_a_file_system_once() {
    let node = Node::started("log.dirs=a,b,c,d,e,f,g,h\n");
    let volume = nix::sys::statvfs::statvfs(&node.path("a")).unwrap();
    let free = Shell::at(&node).json("cluster status")["nodes"][0]["free_bytes"].as_u64().unwrap();
    let available = volume.blocks_available() * volume.fragment_size();
    assert!((available / 2..2 * available).contains(&free), "{free} of {available}");
}
