//! A node on a simulated machine, with the operations available to an operator.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{TestConnection, code};
use crate::cluster::driver::QuorumRecovery;
use crate::config::{AdvertisedBrokers, Config};
use crate::host::{BackgroundJob, Event, Host, LogDirHealth, Signal};
use crate::metrics::Registry;
use crate::model::BrokerId;
use crate::security::audit::AuditLog;
use crate::server::node::{self, ProcessEnv};
use crate::storage;
use crate::testing::sim::{Machine, Process, World};

pub const ADDRESS: &str = "node";

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// The observed status of a node process.
#[derive(Default)]
struct ProcessStatus {
    ready: Cell<bool>,
    is_frozen: Cell<bool>,
    is_stopping: Cell<bool>,
    end: RefCell<Option<Result<(), String>>>,
    changed: Event,
    stop: Signal,
}

pub struct Server {
    pub world: World,
    pub machine: Machine,
    /// These take effect at the next startup. The memory may be below the minimum that an operator could set.
    pub config: Config,
    pub file_limit: u64,
    pub audit: AuditLog,
    pub grouped_logs_min: usize,
    /// This and the next are those of the latest process.
    pub registry: Arc<Registry>,
    pub log_dirs: LogDirHealth,
    running: Option<(Process, Rc<ProcessStatus>)>,
}

impl Server {
    pub fn new(world: &World, settings: &[&str]) -> Self {
        Self::on(world, world.machine(ADDRESS), settings)
    }

    /// A second node on the same machine.
    pub fn on_same_machine(other: &Self, settings: &[&str]) -> Self {
        Self::on(&other.world, other.machine.clone(), settings)
    }

    pub fn on(world: &World, machine: Machine, settings: &[&str]) -> Self {
        let usual = [
            "listeners=PLAINTEXT://node:9092",
            "log.dirs=/data",
            "core.memory.bytes=67108864",
            "log.retention.check.interval.ms=86400000",
        ];
        let settings: Vec<_> = usual.iter().chain(settings).map(|setting| setting.to_string()).collect();
        let config = Config::load(None, &settings).unwrap().0;
        let log_dirs = LogDirHealth::new(&config.log_dirs, &config.metadata_log_dir);
        Self {
            log_dirs,
            world: world.clone(),
            machine,
            config,
            audit: AuditLog::default(),
            file_limit: 4096,
            grouped_logs_min: storage::Limits::GROUPED_LOGS_MIN,
            registry: Arc::default(),
            running: None,
        }
    }

    pub fn host(&self) -> Host {
        self.world.host()
    }

    pub async fn pause(&self, span: Duration) {
        self.host().sleep(span).await;
    }

    /// Starts the process without waiting for it to be ready.
    pub fn boot(&mut self) {
        assert!(!self.is_running());
        let (process, status) = (self.machine.boot(), Rc::new(ProcessStatus::default()));
        self.running = Some((process.clone(), status.clone()));
        let (host, config) = (process.host(), Arc::new(self.config.clone()));
        let (host_name, own_process) = (self.machine.name().into(), process.clone());
        let launch = Box::new(move |_, shard: BackgroundJob| {
            let host = process.host();
            host.spawn_boxed(shard(host.clone()));
        });
        self.registry = Arc::default();
        self.log_dirs = LogDirHealth::new(&self.config.log_dirs, &self.config.metadata_log_dir);
        let env = ProcessEnv {
            default_cores: 2,
            file_limit: self.file_limit,
            grouped_logs_min: self.grouped_logs_min,
            usable_memory: u64::MAX,
            host_name,
            log_dirs: self.log_dirs.clone(),
            unusable_dirs: Default::default(),
            ranger: None,
            audit: self.audit.clone(),
            registry: self.registry.clone(),
            set_log_levels: drop,
            launch,
        };
        host.clone().spawn(async move {
            let on_ready = |_| {
                status.ready.set(true);
                status.changed.notify();
            };
            let end = node::run(&host, config, env, on_ready, status.stop.wait()).await;
            status.end.replace(Some(end.map_err(|error| error.to_string())));
            own_process.kill();
        });
    }

    fn running(&self) -> (Process, Rc<ProcessStatus>) {
        self.running.clone().expect("the node was started")
    }

    pub fn is_running(&self) -> bool {
        self.running.as_ref().is_some_and(|(process, _)| process.is_alive())
    }

    pub fn is_serving(&self) -> bool {
        self.is_running()
            && self
                .running
                .as_ref()
                .is_some_and(|(_, status)| status.ready.get() && !status.is_frozen.get() && !status.is_stopping.get())
    }

    /// The error with which the process exited on its own, if any.
    pub fn failure(&self) -> Option<String> {
        self.halted().or_else(|| self.running.as_ref()?.1.end.borrow().clone()?.err())
    }

    pub async fn await_ready(&mut self) -> Result<(), String> {
        let (process, status) = self.running();
        process.run(status.changed.until(|| status.ready.get())).await;
        self.failure().map_or(Ok(()), Err).inspect_err(|_| self.kill())
    }

    pub async fn try_start(&mut self) -> Result<(), String> {
        self.boot();
        self.await_ready().await
    }

    pub async fn start(&mut self) {
        self.try_start().await.unwrap();
    }

    /// Sends SIGTERM without waiting.
    pub fn terminate(&self) {
        let status = self.running().1;
        status.is_stopping.set(true);
        status.stop.notify();
    }

    pub async fn try_stop(&mut self) -> Result<(), String> {
        self.terminate();
        self.running().0.run(std::future::pending::<()>()).await;
        let failure = self.failure();
        self.kill();
        failure.map_or(Ok(()), Err)
    }

    pub async fn stop(&mut self) {
        self.try_stop().await.unwrap();
    }

    pub fn kill(&mut self) {
        self.running.take().expect("the node runs").0.kill();
    }

    pub fn cut_power(&mut self) {
        self.running = None;
        self.machine.cut_power();
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) {
        let (process, status) = self.running();
        status.is_frozen.set(true);
        process.freeze();
    }

    pub fn thaw(&self) {
        let (process, status) = self.running();
        status.is_frozen.set(false);
        process.thaw();
    }

    /// Deletes all of the node's data, as if its disk were replaced.
    pub fn wipe(&self) {
        self.config.log_dirs.iter().chain([&self.config.metadata_log_dir]).for_each(|dir| self.wipe_dir(dir));
    }

    pub fn wipe_dir(&self, dir: impl AsRef<Path>) {
        assert!(!self.is_running());
        if self.machine.paths().iter().any(|path| path.starts_with(&dir)) {
            self.machine.remove(dir);
        }
    }

    /// Runs `ringmill recover-quorum` on the node's machine.
    pub async fn recover_quorum(&self) -> Result<(), String> {
        let process = self.machine.boot();
        let (host, name) = (process.host(), self.machine.name());
        let recover = async { QuorumRecovery::open(&host, &self.config, name).await?.commit().await };
        let result = process.run(recover).await.ok_or("it was killed")?;
        process.kill();
        result.map_err(|error| error.to_string())
    }

    pub async fn crash_and_restart(&mut self) {
        self.kill();
        self.start().await;
    }

    pub fn halted(&self) -> Option<String> {
        self.running.as_ref()?.0.halted()
    }

    pub fn has_one_port(&self) -> bool {
        self.config.listeners.iter().all(|listener| listener.brokers == AdvertisedBrokers::Nodes)
    }

    /// If the node has one port, it picks the core itself.
    pub async fn connect(&self, shard: u16) -> TestConnection {
        let step = if self.has_one_port() { 0 } else { 100 };
        TestConnection::dial(&self.host(), self.machine.name(), 9092 + step * shard).await.unwrap()
    }

    pub async fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        assert_eq!(self.connect(0).await.create_topic(topic, partitions, settings).await.error_code, code::NONE);
    }

    pub async fn shard_of(&self, topic: &str, partition: i32) -> u16 {
        let leader = self.connect(0).await.describe(topic).await.partitions[partition as usize].leader_id;
        BrokerId::numbered(leader).shard.0
    }

    pub async fn leader(&self, topic: &str, partition: i32) -> TestConnection {
        self.connect(self.shard_of(topic, partition).await).await
    }

    /// Creates a single-partition topic, and connects to its leader.
    pub async fn topic(&self, topic: &str, settings: &[(&str, &str)]) -> TestConnection {
        self.create(topic, 1, settings).await;
        self.leader(topic, 0).await
    }

    pub fn copy_files(&self) -> Files {
        self.machine.paths().into_iter().map(|path| (path.clone(), self.machine.read_file(path))).collect()
    }

    /// Writes files to the machine's disk before the node starts.
    pub async fn install(&self, files: impl IntoIterator<Item = (&PathBuf, &Vec<u8>)>) {
        let host = self.machine.boot().host();
        for (path, bytes) in files {
            host.ensure_dir(path.parent().expect("a file lies in a directory")).await.unwrap();
            host.disk().write_file(path, bytes.clone()).await.unwrap();
        }
    }

    /// The files whose paths contain `part` and end with `suffix`, sorted by path.
    pub fn files(&self, part: &str, suffix: &str) -> Vec<PathBuf> {
        let fits = |path: &str| path.contains(part) && path.ends_with(suffix);
        let mut paths: Vec<_> = self.machine.paths().into_iter().filter(|path| fits(path.to_str().unwrap())).collect();
        paths.sort();
        paths
    }
}
