//! `ringmill local`: three nodes on loopback, each a child process, so that one can be killed to watch a failover.

use std::error::Error;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use crate::config::Environment;
use crate::runtime;

const NODES: u16 = 3;
const SETTINGS: &str = "server.properties";
const LOG: &str = "log";

enum NodeEvent {
    Ready,
    Ended(usize),
    Stop,
}

struct LocalNode {
    id: u16,
    home: PathBuf,
    /// `None` once it has been waited for.
    process: Option<Child>,
}

/// Clients use `port` and the next two, the quorum the three after those, and metrics three more.
pub fn run(dir: &Path, port: u16, overrides: &[String]) -> Result<(), Box<dyn Error>> {
    let (sender, events) = mpsc::channel();
    let stop_sender = sender.clone();
    runtime::on_stop_signal(move || _ = stop_sender.send(NodeEvent::Stop));
    let mut nodes = Vec::new();
    for id in 1..=NODES {
        let home = dir.join(format!("node-{id}"));
        let node = LocalNode::launch(id, &home, port, overrides, sender.clone());
        nodes.push(node.map_err(|error| format!("cannot start a node in {}: {error}", home.display()))?);
    }
    let mut starting = nodes.len();
    for events in events {
        match events {
            NodeEvent::Ready => {
                starting -= 1;
                if starting == 0 {
                    // A closed standard output is no reason to stop serving.
                    let _ = io::stdout().write_all(banner(&nodes, port).as_bytes());
                }
            }
            NodeEvent::Ended(index) if starting > 0 => return Err(nodes[index].failure_message().into()),
            NodeEvent::Ended(index) => {
                nodes[index].wait();
                let LocalNode { id, home, .. } = &nodes[index];
                tracing::warn!(
                    "node {id} has exited; `ringmill serve {SETTINGS}` in {} starts it again",
                    home.display()
                );
                if nodes.iter().all(|node| node.process.is_none()) {
                    return Err("every node has ended".into());
                }
            }
            NodeEvent::Stop => break,
        }
    }
    nodes.iter().for_each(LocalNode::send_sigterm);
    let unclean: Vec<_> = nodes.iter_mut().filter_map(|node| (!node.wait()).then(|| node.failure_message())).collect();
    if unclean.is_empty() { Ok(()) } else { Err(unclean.join("\n").into()) }
}

impl LocalNode {
    fn launch(
        id: u16,
        home: &Path,
        port: u16,
        overrides: &[String],
        sender: mpsc::Sender<NodeEvent>,
    ) -> io::Result<Self> {
        // The overrides may hold passwords.
        DirBuilder::new().recursive(true).mode(0o700).create(home)?;
        let settings = settings(id, port, overrides);
        check_ports_are_unchanged(home, &settings)?;
        fs::write(home.join(SETTINGS), settings)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", SETTINGS]).current_dir(home).stdin(Stdio::null()).stdout(Stdio::piped());
        command.stderr(File::options().create(true).append(true).open(home.join(LOG))?);
        // The variables would win over each node's own settings. KAFKA_OPTS can only name a JAAS file.
        for name in Environment::of_process().kafka_variables().filter(|&name| name != "KAFKA_OPTS") {
            command.env_remove(name);
        }
        let mut process = runtime::spawn_child(&mut command)?;
        let output = BufReader::new(process.stdout.take().expect("it is piped"));
        let node = Self { id, home: home.into(), process: Some(process) };
        std::thread::Builder::new().spawn(move || {
            // A node prints nothing but its banner.
            let mut lines = output.lines().map_while(Result::ok);
            if lines.next().is_some() {
                _ = sender.send(NodeEvent::Ready);
            }
            lines.for_each(drop);
            _ = sender.send(NodeEvent::Ended(usize::from(id - 1)));
        })?;
        Ok(node)
    }

    fn send_sigterm(&self) {
        self.process.iter().for_each(runtime::send_sigterm);
    }

    /// Waits for the process to exit. Returns false if it has just exited with a failure.
    fn wait(&mut self) -> bool {
        self.process.take().is_none_or(|mut process| process.wait().is_ok_and(|status| status.success()))
    }

    fn failure_message(&self) -> String {
        let path = self.home.join(LOG);
        let log = fs::read_to_string(&path).unwrap_or_default();
        format!("node {} has failed, and {} ends with: {}", self.id, path.display(), log.lines().last().unwrap_or(""))
    }
}

impl Drop for LocalNode {
    fn drop(&mut self) {
        self.send_sigterm();
        self.wait();
    }
}

/// Nodes that have all moved would wait for one that has not, and say so only in their logs.
fn check_ports_are_unchanged(home: &Path, settings: &str) -> io::Result<()> {
    const CHECK_OFF: &str = "metadata.address.check.enable=false";
    let voters = |text: &str| text.lines().rfind(|it| it.starts_with("controller.quorum.voters=")).map(String::from);
    let previous = fs::read_to_string(home.join(SETTINGS)).ok().and_then(|text| voters(&text));
    let has_data = home.join("data").join(crate::storage::DIR_IDENTITY).exists();
    match previous.filter(|previous| Some(previous) != voters(settings).as_ref()) {
        Some(previous) if has_data && !settings.contains(CHECK_OFF) => Err(io::Error::other(format!(
            "it last ran with {previous}; use the same --port, or if no cluster runs there, add --override {CHECK_OFF}"
        ))),
        _ => Ok(()),
    }
}

fn client_port(id: u16, first: u16) -> u16 {
    first + (id - 1)
}

/// For a repeated key the later line wins, so the overrides come last.
fn settings(id: u16, port: u16, overrides: &[String]) -> String {
    let quorum_port = |id| client_port(id, port) + NODES;
    let voters: Vec<_> = (1..=NODES).map(|id| format!("{id}@127.0.0.1:{}", quorum_port(id))).collect();
    let cpus = runtime::usable_cpus();
    let usual = [
        "# `ringmill local` rewrites this file at each start.".into(),
        format!("node.id={id}"),
        format!("listeners=PLAINTEXT://127.0.0.1:{},CONTROLLER://127.0.0.1:{}", client_port(id, port), quorum_port(id)),
        "controller.listener.names=CONTROLLER".into(),
        format!("controller.quorum.voters={}", voters.join(",")),
        format!("cpu.list={}", cpus[usize::from(id - 1) % cpus.len()]),
        format!("metrics.listener=127.0.0.1:{}", quorum_port(id) + NODES),
        "log.dirs=data".into(),
    ];
    usual.iter().chain(overrides).map(|line| format!("{line}\n")).collect()
}

fn banner(nodes: &[LocalNode], port: u16) -> String {
    let address = |node: &LocalNode| format!("127.0.0.1:{}", client_port(node.id, port));
    let line = |node: &LocalNode| {
        let process = node.process.as_ref().map_or(0, Child::id);
        format!("  node {}  {}, process {process}, in {}\n", node.id, address(node), node.home.display())
    };
    let (bootstrap, lines) =
        (Vec::from_iter(nodes.iter().map(address)).join(","), String::from_iter(nodes.iter().map(line)));
    format!("A local cluster is ready, until Ctrl-C: bootstrap.servers={bootstrap}\n{lines}")
}
