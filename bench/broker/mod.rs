//! A broker's process: started on a fresh folder and one CPU, and killed when it is dropped.

pub mod kafka;

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::client::Connection;
use super::figures::Product;
use super::process::{self, Process};
use super::scratch::{Scratch, last_lines};
use super::workload::MEMORY_BUDGET;
use kafka::Kafka;

const START_TIME_MAX: Duration = Duration::from_secs(300);
const PROPERTIES: &str = "server.properties";
const OUTPUT: &str = "output.log";

pub enum Program {
    Ringmill(PathBuf),
    Kafka(Kafka),
}

impl Program {
    pub fn ringmill(path: Option<&Path>) -> Result<Self> {
        let path = match path {
            Some(path) => path.to_owned(),
            None => env::current_exe()?.with_file_name("ringmill"),
        };
        let remedy = "run `cargo build --release`, or give --ringmill";
        Ok(Self::Ringmill(path.canonicalize().with_context(|| format!("cannot find {}: {remedy}", path.display()))?))
    }

    pub fn product(&self) -> Product {
        match self {
            Self::Ringmill(_) => Product::Ringmill,
            Self::Kafka(_) => Product::Kafka,
        }
    }

    pub fn description(&self) -> String {
        match self {
            Self::Ringmill(path) => path.display().to_string(),
            Self::Kafka(kafka) => kafka.description.clone(),
        }
    }
}

/// How to start a broker.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub program: &'a Program,
    pub scratch: &'a Scratch,
    pub cpu: usize,
    /// Tuned for topics with `flush.messages=1`.
    pub synced: bool,
    /// With none, as many as the system allows.
    pub files_max: Option<u64>,
}

/// A broker as a workload sees it, whoever started it.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub process: Option<Process>,
}

pub struct Broker<'a> {
    launch: Launch<'a>,
    address: SocketAddr,
    child: Child,
    spawned: Instant,
    /// From the spawn until it first listed itself in Metadata.
    pub ready_after: Duration,
    home: TempDir,
}

impl<'a> Launch<'a> {
    /// Returns once the broker is ready.
    pub fn start(self) -> Result<Broker<'a>> {
        let home = self.scratch.folder()?;
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (clients, controller) = (bind()?, bind()?);
        let (address, properties) = (clients.local_addr()?, home.path().join(PROPERTIES));
        fs::write(&properties, self.properties(address, controller.local_addr()?, home.path()))?;
        if let Program::Kafka(kafka) = self.program {
            kafka.format(self.scratch, &properties)?;
        }
        drop((clients, controller));
        let (spawned, child) = (Instant::now(), self.spawn(home.path())?);
        let mut broker = Broker { launch: self, address, child, spawned, ready_after: Duration::ZERO, home };
        broker.ready_after = broker.time_until(|| {
            ensure!(Connection::open(address)?.count_brokers()? == 1, "Metadata does not list the broker");
            Ok(())
        })?;
        Ok(broker)
    }

    /// Both brokers leave the size of socket buffers to the kernel.
    fn properties(&self, clients: SocketAddr, controller: SocketAddr, home: &Path) -> String {
        let own = match self.program {
            Program::Ringmill(_) => format!("cores=1\ncpu.list={}\ncore.memory.bytes={MEMORY_BUDGET}\n", self.cpu),
            Program::Kafka(_) => kafka::properties(self.synced),
        };
        let groups = super::group::properties();
        let data: String = home.join("data").to_string_lossy().chars().map(escape).collect();
        format!(
            "node.id=1\nprocess.roles=broker,controller\n\
             listeners=PLAINTEXT://{clients},CONTROLLER://{controller}\nadvertised.listeners=PLAINTEXT://{clients}\n\
             controller.listener.names=CONTROLLER\ncontroller.quorum.voters=1@{controller}\nlog.dirs={data}\n\
             socket.send.buffer.bytes=-1\nsocket.receive.buffer.bytes=-1\n\
             log.retention.check.interval.ms=1000\nlog.cleaner.backoff.ms=1000\n{groups}{own}"
        )
    }

    fn spawn(&self, home: &Path) -> Result<Child> {
        let mut command = match self.program {
            Program::Ringmill(path) => {
                let mut command = self.scratch.command(path)?;
                command.arg("serve");
                command
            }
            Program::Kafka(kafka) => kafka.server(self.scratch)?,
        };
        let output = File::options().create(true).append(true).open(home.join(OUTPUT))?;
        command.arg(home.join(PROPERTIES)).stdout(output.try_clone()?).stderr(output);
        let (cpu, files_allowed) = (self.cpu, getrlimit(Resource::RLIMIT_NOFILE)?.1);
        let files = self.files_max.map_or(files_allowed, |files| files.min(files_allowed));
        let confine = move || Ok(process::pin(cpu).and(setrlimit(Resource::RLIMIT_NOFILE, files, files))?);
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(confine) };
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

/// Java reads a properties file as Latin-1, with backslash escapes.
fn escape(character: char) -> String {
    match character {
        ' '..='~' if character != '\\' => character.into(),
        _ => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    }
}

impl Broker<'_> {
    /// The lengths of the files in its data folder. Some go while they are counted.
    pub fn data_bytes(&self) -> Result<u64> {
        fn bytes(path: &Path) -> u64 {
            match fs::read_dir(path) {
                Ok(entries) => entries.flatten().map(|entry| bytes(&entry.path())).sum(),
                Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
            }
        }
        Some(bytes(&self.home.path().join("data"))).filter(|&bytes| bytes > 0).context("the data folder is empty")
    }

    pub fn process(&self) -> Process {
        Process(Pid::from_raw(self.child.id().cast_signed()))
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address, process: Some(self.process()) }
    }

    /// Sends SIGKILL, and starts it again on the same folder and port.
    pub fn crash(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        self.spawned = Instant::now();
        self.child = self.launch.spawn(self.home.path())?;
        Ok(())
    }

    /// The time from the last spawn until `probe` succeeds.
    pub fn time_until(&mut self, mut probe: impl FnMut() -> Result<()>) -> Result<Duration> {
        while let Err(error) = probe() {
            if self.child.try_wait()?.is_some() || self.spawned.elapsed() > START_TIME_MAX {
                return Err(self.explain(error.context("the broker did not get ready")));
            }
            // A probe costs the broker CPU time, so probes thin out. They add at most 2% to a long start.
            thread::sleep((self.spawned.elapsed() / 50).max(Duration::from_millis(1)));
        }
        Ok(self.spawned.elapsed())
    }

    /// Adds the broker's last words to an error.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        let output = fs::read(self.home.path().join(OUTPUT)).unwrap_or_default();
        let ended = self.child.try_wait().ok().flatten().map(|status| format!(" ended with {status}, and"));
        let output = last_lines(&String::from_utf8_lossy(&output));
        anyhow!("{error:#}\nThe broker{} printed:\n{output}", ended.unwrap_or_default())
    }
}

impl Drop for Broker<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
