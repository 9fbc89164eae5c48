//! A `ringmill serve` process with a directory and a loopback address of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Not Kafka's default port, on which something else may listen for every address.
pub const PORT: u16 = 19092;
pub const METRICS_PORT: u16 = 19644;

pub struct Node {
    pub host: String,
    pub environment: Vec<(&'static str, &'static str)>,
    dir: TempDir,
    process: Option<Child>,
}

impl Node {
    /// The directory is on the build's disk, because /tmp is often a tmpfs, which has no real direct I/O.
    pub fn new(settings: &str) -> Self {
        static NODES: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let host = format!("127.{}.{low}.{}", high | 0x80, NODES.fetch_add(1, Ordering::Relaxed));
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let usual = format!(
            "listeners=PLAINTEXT://{host}:{PORT}\nlog.dirs=data\ncores=2\nmetrics.listener={host}:{METRICS_PORT}\n"
        );
        fs::write(dir.path().join("server.properties"), usual + settings).unwrap();
        Self { host, environment: Vec::new(), dir, process: None }
    }

    pub fn add_settings(&mut self, settings: &str) {
        let path = self.path("server.properties");
        fs::write(&path, fs::read_to_string(&path).unwrap() + settings).unwrap();
    }

    pub fn started(settings: &str) -> Self {
        let mut node = Self::new(settings);
        node.start();
        node
    }

    pub fn address(&self) -> String {
        format!("{}:{PORT}", self.host)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill"));
        command.args(["serve", "server.properties"]).current_dir(self.dir.path()).envs(self.environment.clone());
        // SAFETY: prctl is safe to call between fork and exec.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        command
    }

    /// Returns the first line of the banner, which says that the node is ready.
    pub fn start(&mut self) -> String {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let process = self.process.insert(self.command().stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        let first = BufReader::new(process.stdout.take().unwrap()).lines().next();
        first.unwrap_or_else(|| panic!("the node did not start: {}", self.log())).unwrap()
    }

    pub fn stop_with(&mut self, signal: Signal) -> ExitStatus {
        let mut process = self.process.take().unwrap();
        kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
        process.wait().unwrap()
    }

    /// Makes the kernel refuse to let any of the node's files grow past `bytes`.
    pub fn limit_files_to(&self, bytes: u64) {
        self.set_limit(libc::RLIMIT_FSIZE, libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY });
    }

    pub fn set_limit(&self, resource: libc::__rlimit_resource_t, limit: libc::rlimit) {
        let pid = self.process.as_ref().unwrap().id().cast_signed();
        // SAFETY: the limit is valid for the call, and the old one is not asked for.
        assert_eq!(unsafe { libc::prlimit(pid, resource, &limit, std::ptr::null_mut()) }, 0);
    }

    /// How many io_uring instances the process has.
    pub fn rings(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.process.as_ref().unwrap().id())).unwrap();
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().contains("io_uring")).count()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.stop_with(Signal::SIGKILL);
        }
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
