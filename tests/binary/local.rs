use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Nine free ports in a row, below those that the kernel hands out.
fn free_ports() -> u16 {
    let are_free = |&first: &u16| (first..first + 9).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    (20_000 + std::process::id() as u16 % 1000 * 9..30_000).step_by(9).find(are_free).unwrap()
}

fn local(dir: &TempDir, port: u16) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill"));
    command.args(["local", "--port", &port.to_string()]).current_dir(dir.path());
    command
}

#[test]
fn a_local_cluster_starts_stops_and_leaves_no_child() {
    let (dir, port) = (TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), free_ports());
    let mut process = local(&dir, port).env("KAFKA_NODE_ID", "9").stdout(Stdio::piped()).spawn().unwrap();
    let banner = BufReader::new(process.stdout.take().unwrap()).lines();
    let banner: Vec<_> = banner.take(4).map(Result::unwrap).collect();
    let mut top = Command::new(env!("CARGO_BIN_EXE_ringmill"));
    let top = top.args(["top", "--json", "-b", &format!("127.0.0.1:{port}")]).output().unwrap();
    kill(Pid::from_raw(process.id().cast_signed()), Signal::SIGINT).unwrap();
    assert!(process.wait().unwrap().success());
    assert!(banner[0].contains(&format!("bootstrap.servers=127.0.0.1:{port},")), "{banner:?}");
    let top: serde_json::Value = serde_json::from_slice(&top.stdout).unwrap();
    assert_eq!(top["cores"][0]["node"], format!("127.0.0.1:{}", port + 6), "{top}");
    for line in &banner[1..4] {
        let child = line.split(", ").find_map(|part| part.strip_prefix("process ")).unwrap();
        assert!(kill(Pid::from_raw(child.parse().unwrap()), None).is_err());
    }

    let refused = local(&dir, port).args(["--override", "num.partitions=many"]).output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8(refused.stderr).unwrap().contains("num.partitions=many"));
}
