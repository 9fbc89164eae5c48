//! A broker process: started on a fresh directory and one CPU, and killed on drop.

pub mod bare;
pub mod cluster;
pub mod kafka;
pub mod secured;

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringmill::internal::Uuid;
use tempfile::TempDir;

use super::client::{self, SecuredListener};
use super::process::{self, Process};
use super::scratch::{Scratch, last_lines, output_of};
use bare::WriteMode;
use kafka::Kafka;
use secured::Secured;

/// With tens of thousands of partitions, a start or a stop can take minutes.
const START_TIME_MAX: Duration = Duration::from_secs(900);
const STOP_TIME_MAX: Duration = START_TIME_MAX;
const PROPERTIES: &str = "server.properties";
const OUTPUT: &str = "output.log";

/// A broker that is suspended between its turns must not time out its peers, or itself, meanwhile.
const SUSPEND_MS_MAX: u32 = 86_400_000;

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Ringmill(&'a Path),
    Kafka(&'a Kafka),
    Bare,
}

/// Returns the binary and its version.
pub fn find_ringmill(path: Option<&Path>, scratch: &Scratch) -> Result<(PathBuf, String)> {
    let path = path.map_or_else(|| Ok(env::current_exe()?.with_file_name("ringmill")), |it| anyhow::Ok(it.into()))?;
    let remedy = "run `cargo build --release`, or give --ringmill";
    let path = path.canonicalize().with_context(|| format!("cannot find {}: {remedy}", path.display()))?;
    let version = output_of(scratch.command(&path)?.arg("--version"))?;
    Ok((path, version.trim().into()))
}

/// Kafka's default. Given explicitly, it makes ringmill acknowledge a sole replica's batch without an fsync too.
pub const KAFKAS_FLUSH_MESSAGES: i64 = i64::MAX;

/// How to start a broker.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub program: Program<'a>,
    pub scratch: &'a Scratch,
    pub cpu: usize,
    /// Tuned for topics with `flush.messages=1`.
    pub synced: bool,
    /// Without an explicit `log.flush.interval.messages`, which makes no difference to Kafka.
    pub default_flush: bool,
    pub bare_writes: WriteMode,
    /// The limit on open files. `None` means as many as the system allows.
    pub files_max: Option<u64>,
    pub secured: Option<Secured>,
    /// All of them share the one CPU.
    pub cores: u8,
    /// With `advertised.brokers=nodes`.
    pub one_port: bool,
    pub busy_poll_us: u32,
    /// ringmill's `core.memory.bytes`, instead of its default.
    pub memory_bytes: Option<u64>,
    /// It will be suspended with SIGSTOP between its turns.
    pub is_suspended: bool,
}

/// A broker or a cluster as a workload sees it, whoever started it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub secured_listener: Option<SecuredListener>,
    /// Those of all its nodes, or none if they are unknown.
    pub processes: Vec<Process>,
}

pub struct Broker<'a> {
    launch: Launch<'a>,
    address: SocketAddr,
    secured_listener: Option<SecuredListener>,
    child: Child,
    spawned: Instant,
    /// From the spawn until it listed itself in Metadata, with the rest of its cluster.
    pub ready_after: Duration,
    home: TempDir,
}

impl<'a> Launch<'a> {
    pub fn new(program: Program<'a>, scratch: &'a Scratch, cpu: usize) -> Self {
        Self {
            program,
            scratch,
            cpu,
            synced: false,
            default_flush: false,
            bare_writes: WriteMode::PageCache,
            files_max: None,
            secured: None,
            cores: 1,
            one_port: false,
            busy_poll_us: 0,
            memory_bytes: None,
            is_suspended: false,
        }
    }

    /// Returns once the broker is ready.
    pub fn start(self) -> Result<Broker<'a>> {
        Ok(self.start_nodes(1)?.remove(0))
    }

    /// Starts the nodes of one cluster, whose ids count from 1. Returns once each lists them all.
    fn start_nodes(self, count: usize) -> Result<Vec<Broker<'a>>> {
        // The ports are held until the last moment, so that nothing else takes one.
        let held =
            (0..3 * count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<io::Result<Vec<_>>>()?;
        let addresses = held.iter().map(TcpListener::local_addr).collect::<io::Result<Vec<_>>>()?;
        let [clients, voters, secured_addresses] = [0, 1, 2].map(|part| &addresses[part * count..][..count]);
        let (cluster, mut homes) = (Uuid::from_random(fastrand::u64(..), fastrand::u64(..)), Vec::new());
        for (id, &address) in (1..).zip(clients) {
            let home = self.scratch.dir()?;
            let properties = home.path().join(PROPERTIES);
            let secured =
                self.secured.map(|secured| secured.prepare(self.scratch, home.path(), secured_addresses[id - 1]));
            let (settings, secured_listener) = secured.transpose()?.unzip();
            let general = self.properties(id, [address, secured_addresses[id - 1]], voters, home.path());
            fs::write(&properties, general + &settings.unwrap_or_default())?;
            if let Program::Kafka(kafka) = self.program {
                kafka.format(self.scratch, &properties, cluster)?;
            }
            homes.push((home, secured_listener));
        }
        drop(held);
        let mut nodes = Vec::new();
        for ((home, secured_listener), &address) in homes.into_iter().zip(clients) {
            let (spawned, child) = (Instant::now(), self.spawn(home.path(), address)?);
            nodes.push(Broker {
                launch: self,
                address,
                secured_listener,
                child,
                spawned,
                ready_after: Duration::ZERO,
                home,
            });
        }
        let brokers = if self.one_port { count } else { count * usize::from(self.cores) };
        nodes.iter_mut().try_for_each(|node| node.await_listing(brokers))?;
        Ok(nodes)
    }

    /// Both brokers leave the size of socket buffers to the kernel, and remove a deleted topic's files after a second.
    fn properties(
        &self,
        id: usize,
        [clients, secured_listener]: [SocketAddr; 2],
        voters: &[SocketAddr],
        home: &Path,
    ) -> String {
        let (clustered, controller) = (voters.len() > 1, voters[id - 1]);
        let own = match self.program {
            Program::Ringmill(_) | Program::Bare => {
                let polling = (self.busy_poll_us > 0).then(|| format!("core.busy.poll.us={}\n", self.busy_poll_us));
                let memory = self.memory_bytes.map(|bytes| format!("core.memory.bytes={bytes}\n"));
                let view = self.one_port.then(|| "advertised.brokers=nodes\n".into());
                let optional: String = polling.into_iter().chain(memory).chain(view).collect();
                format!("cores={}\nmetrics.listener=none\n{optional}", self.cores)
            }
            Program::Kafka(_) => kafka::properties(self.synced, self.is_suspended),
        };
        let rest = format!("broker.session.timeout.ms={SUSPEND_MS_MAX}\nreplica.lag.time.max.ms={SUSPEND_MS_MAX}\n");
        let rest = if self.is_suspended { &rest } else { "" };
        let flush = format!("log.flush.interval.messages={KAFKAS_FLUSH_MESSAGES}\n");
        let flush = if self.default_flush { "" } else { &flush };
        let racks = if clustered { cluster::properties(id) } else { String::new() };
        let (replicas, in_sync) = (voters.len(), voters.len().min(2));
        let groups = super::group::properties();
        let voters = (1..).zip(voters).map(|(id, address)| format!("{id}@{address}")).collect::<Vec<_>>().join(",");
        let data = escaped(&home.join("data"));
        let secured_listener =
            self.secured.map(|secured| format!(",{}://{secured_listener}", secured.listener())).unwrap_or_default();
        format!(
            "node.id={id}\nprocess.roles=broker,controller\n\
             listeners=PLAINTEXT://{clients}{secured_listener},CONTROLLER://{controller}\n\
             advertised.listeners=PLAINTEXT://{clients}{secured_listener}\n\
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT\n\
             controller.listener.names=CONTROLLER\ncontroller.quorum.voters={voters}\nlog.dirs={data}\n\
             socket.send.buffer.bytes=-1\nsocket.receive.buffer.bytes=-1\n\
             transaction.state.log.replication.factor={replicas}\ntransaction.state.log.min.isr={in_sync}\n\
             share.coordinator.state.topic.replication.factor={replicas}\n\
             share.coordinator.state.topic.min.isr={in_sync}\n\
             {flush}log.segment.delete.delay.ms=1000\n\
             log.retention.check.interval.ms=1000\nlog.cleaner.backoff.ms=1000\n{groups}{racks}{rest}{own}"
        )
    }

    fn spawn(&self, home: &Path, address: SocketAddr) -> Result<Child> {
        let (mut command, arguments) = match self.program {
            Program::Ringmill(path) => (self.scratch.command(path)?, vec!["serve".into(), home.join(PROPERTIES)]),
            Program::Kafka(kafka) => (kafka.server(self.scratch)?, vec![home.join(PROPERTIES)]),
            Program::Bare => {
                let mut command = self.scratch.command(env::current_exe()?)?;
                command.args([format!("--serve-bare={address}"), format!("--bare-writes={}", self.bare_writes)]);
                (command, vec!["--dir".into(), home.into()])
            }
        };
        let output = File::options().create(true).append(true).open(home.join(OUTPUT))?;
        command.args(arguments).stdout(output.try_clone()?).stderr(output);
        let (cpu, files_allowed) = (self.cpu, getrlimit(Resource::RLIMIT_NOFILE)?.1);
        let files = self.files_max.map_or(files_allowed, |files| files.min(files_allowed));
        let confine = move || Ok(process::pin(cpu).and(setrlimit(Resource::RLIMIT_NOFILE, files, files))?);
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(confine) };
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

/// Java reads a properties file as Latin-1, with backslash escapes.
fn escaped(path: &Path) -> String {
    let escape = |character: char| match character {
        ' '..='~' if character != '\\' => String::from(character),
        _ => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    path.to_string_lossy().chars().map(escape).collect()
}

impl Broker<'_> {
    /// The files in its data directory. Some may be deleted during the listing.
    pub fn data_files(&self) -> Vec<PathBuf> {
        let (mut files, mut unseen) = (Vec::new(), vec![self.home.path().join("data")]);
        while let Some(path) = unseen.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => unseen.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => files.push(path),
            }
        }
        files
    }

    pub fn data_bytes(&self) -> Result<u64> {
        let bytes = self.data_files().iter().map(|path| fs::metadata(path).map_or(0, |file| file.len())).sum();
        Some(bytes).filter(|&bytes| bytes > 0).context("the data directory is empty")
    }

    /// Its properties, except those that only hold addresses and paths.
    pub fn settings(&self) -> Result<String> {
        let is_location = |key: &str| ["listeners", ".voters", ".dirs", ".location"].iter().any(|it| key.ends_with(it));
        let properties = fs::read_to_string(self.home.path().join(PROPERTIES))?;
        let kept = properties.lines().filter(|line| line.split_once('=').is_some_and(|(key, _)| !is_location(key)));
        Ok(kept.collect::<Vec<_>>().join("\n"))
    }

    pub fn process(&self) -> Process {
        Process(Pid::from_raw(self.child.id().cast_signed()))
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint {
            address: self.address,
            secured_listener: self.secured_listener.clone(),
            processes: vec![self.process()],
        }
    }

    /// Sends SIGKILL, and starts it again.
    pub fn crash(&mut self) -> Result<()> {
        self.stop(Signal::SIGKILL)?;
        self.respawn()
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // A child that has been waited for may have lost its id to another process.
        ensure!(self.child.try_wait()?.is_none(), "the broker has ended by itself");
        Ok(kill(self.process().0, signal)?)
    }

    /// Returns once the process has ended.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let deadline = Instant::now() + STOP_TIME_MAX;
        while self.child.try_wait()?.is_none() {
            ensure!(Instant::now() < deadline, "the broker still runs {STOP_TIME_MAX:?} after {signal}");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Starts a stopped broker on the same directory and ports.
    pub fn respawn(&mut self) -> Result<()> {
        self.spawned = Instant::now();
        self.child = self.launch.spawn(self.home.path(), self.address)?;
        Ok(())
    }

    fn await_listing(&mut self, brokers: usize) -> Result<()> {
        let (address, is_bare) = (self.address, matches!(self.launch.program, Program::Bare));
        self.ready_after = self.time_until(|| {
            if is_bare {
                return client::connect_to_bare(address).map(drop);
            }
            let listed = client::count_brokers(&mut client::connect(address)?)?;
            ensure!(listed == brokers, "Metadata lists {listed} brokers, and not {brokers}");
            Ok(())
        })?;
        Ok(())
    }

    /// The time from the last spawn until `probe` succeeds.
    pub fn time_until(&mut self, mut probe: impl FnMut() -> Result<()>) -> Result<Duration> {
        while let Err(error) = probe() {
            if self.child.try_wait()?.is_some() || self.spawned.elapsed() > START_TIME_MAX {
                return Err(self.explain(error.context("the broker did not get ready")));
            }
            // A probe costs the broker CPU time, so probes back off. They add at most 2% to a long startup.
            thread::sleep((self.spawned.elapsed() / 50).max(Duration::from_millis(1)));
        }
        Ok(self.spawned.elapsed())
    }

    /// Adds the broker's last log lines to an error.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        let output = fs::read(self.home.path().join(OUTPUT)).unwrap_or_default();
        let ended = self.child.try_wait().ok().flatten().map(|status| format!(" ended with {status}, and"));
        let output = last_lines(&String::from_utf8_lossy(&output));
        anyhow!("{error:#}\nThe broker at {}{} printed:\n{output}", self.address, ended.unwrap_or_default())
    }
}

impl Drop for Broker<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
