//! `ringmill serve`: checks the machine, and starts a thread for each of the node's cores.

mod audit_thread;
mod completion;
mod cpu_placement;
mod metrics_server;
mod ranger_threads;

use std::error::Error;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, mpsc};

use futures_util::future::{Either, select};
use sd_notify::NotifyState;

use self::audit_thread::AuditThread;
pub use self::cpu_placement::CpuPlacement;
use self::ranger_threads::StartedRanger;
use super::banner::banner;
use super::data_dirs;
use crate::cli::tuning::System;
use crate::config::{Config, ConfigError, Environment, METRICS_ADDRESS, MetricsListener, Sources};
use crate::host::{BackgroundJob, LogDirHealth, mailbox};
use crate::metrics::Registry;
use crate::model::{Map, Set, ShardId};
use crate::runtime;
use crate::security::audit::{AuditLog, AuditLogFormat, Auditor};
use crate::server::node::{self, NodeError, ProcessEnv, Ready};
use crate::storage;

/// A request from the node to the main thread, which is not pinned and so starts every shard with the same affinity.
enum MainThreadRequest {
    Launch(ShardId, BackgroundJob),
    Announce(Box<Ready>),
    Finish(Result<(), NodeError>),
}

/// The parts of security whose threads belong to the process.
struct ProcessSecurity {
    ranger: Option<StartedRanger>,
    audit: AuditLog,
}

#[derive(clap::Args)]
pub struct NodeSettings {
    /// Kafka's server.properties. Without it the node listens on 127.0.0.1:9092 and keeps its data in ./ringmill-data
    file: Option<PathBuf>,
    /// Properties that apply only where nothing else sets their key
    #[arg(long, value_name = "FILE")]
    defaults: Option<PathBuf>,
    /// Apply the KAFKA_* variables over FILE even if clients use all their names too
    #[arg(long)]
    all_variables: bool,
    /// A setting that overrides the file's and the KAFKA_* variables. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl NodeSettings {
    pub fn load(&self) -> Result<Config, ConfigError> {
        let (config, notices) = Config::load_from(Sources {
            defaults: self.defaults.as_deref(),
            file: self.file.as_deref(),
            environment: Environment::of_process(),
            all_variables: self.all_variables,
            overrides: &self.overrides,
        })?;
        runtime::set_log_levels(config.log_levels);
        for notice in notices {
            if notice.is_warning() { tracing::warn!("{notice}") } else { tracing::info!("{notice}") }
        }
        Ok(config)
    }
}

pub fn run(settings: &NodeSettings) -> Result<(), Box<dyn Error>> {
    let ((stopper, stop), registry) = (mailbox::queue(1), Arc::new(Registry::default()));
    let watched = registry.clone();
    runtime::on_stop_signal(move || {
        watched.set_serving(false);
        _ = sd_notify::notify(&[NotifyState::Stopping]);
        stopper.try_send(());
    });
    let config = Arc::new(settings.load()?);
    let CpuPlacement { cpus, default_cores } = CpuPlacement::of(&config, &System::below("/"))?;
    data_dirs::check(&config)?;
    runtime::check_io_uring()?;
    let mut unusable_dirs = Map::default();
    for directory in Set::from_iter(config.log_dirs.iter().chain([&config.metadata_log_dir])) {
        match runtime::check_direct_io(directory) {
            Ok(()) => runtime::make_private(directory, node::is_data_entry),
            Err(cause) if *directory == config.metadata_log_dir => return Err(cause.into()),
            Err(cause) => _ = unusable_dirs.insert(directory.clone(), cause),
        }
    }

    let (ranger, ranger_threads) = config.ranger.as_ref().map(ranger_threads::start_ranger).transpose()?.unzip();
    let auditor =
        config.audit.as_ref().map(|audit| Auditor::open(audit, AuditLogFormat(config.node_id))).transpose()?;
    let security = ProcessSecurity { ranger, audit: auditor.as_ref().map(AuditLog::to).unwrap_or_default() };
    let audit_thread = auditor.map(AuditThread::start).transpose()?;
    let (requests, inbox) = mpsc::channel();
    registry.set_shows_names(config.metrics_show_names());
    let metrics = open_metrics(&config.metrics_listener, &registry)?;
    let first = first_shard(config.clone(), default_cores, unusable_dirs, security, registry.clone(), requests, stop);
    let mut threads = vec![spawn(ShardId(0), &cpus, &config, first)?];
    for request in inbox {
        match request {
            MainThreadRequest::Launch(shard, main) => threads.push(spawn(shard, &cpus, &config, main)?),
            MainThreadRequest::Announce(ready) => {
                registry.set_serving(true);
                announce(&config, &ready, &cpus, metrics);
                _ = sd_notify::notify(&[NotifyState::Ready]);
            }
            MainThreadRequest::Finish(Err(NodeError::CoreNotStarted(shard))) => {
                return Err(thread_error(threads.swap_remove(shard.0.into())));
            }
            MainThreadRequest::Finish(result) => {
                drop((ranger_threads, audit_thread));
                return Ok(result.inspect(|()| tracing::info!("stopped cleanly"))?);
            }
        }
    }
    Err(thread_error(threads.swap_remove(0)))
}

/// The default metrics port is optional, so that several nodes can run on one machine: only the first gets it.
fn open_metrics(listener: &MetricsListener, registry: &Arc<Registry>) -> Result<Option<SocketAddr>, Box<dyn Error>> {
    let port = match listener {
        MetricsListener::None => return Ok(None),
        MetricsListener::Default => match TcpListener::bind(METRICS_ADDRESS) {
            Ok(port) => port,
            Err(error) => {
                tracing::warn!("metrics are off: cannot listen on {METRICS_ADDRESS}: {error}; set metrics.listener");
                return Ok(None);
            }
        },
        MetricsListener::At(host, port) => runtime::listen_for_metrics(host, *port)
            .map_err(|error| format!("cannot listen on {host}:{port} for metrics: {error}; change metrics.listener"))?,
    };
    let address = port.local_addr()?;
    metrics_server::serve_metrics(port, registry.clone())?;
    Ok(Some(address))
}

fn first_shard(
    config: Arc<Config>,
    default_cores: u16,
    unusable_dirs: Map<PathBuf, String>,
    ProcessSecurity { ranger, audit }: ProcessSecurity,
    registry: Arc<Registry>,
    requests: mpsc::Sender<MainThreadRequest>,
    stop: mailbox::Receiver<()>,
) -> BackgroundJob {
    let (file_limit, usable_memory, host_name) =
        (runtime::raise_file_limit(), runtime::usable_memory(), runtime::host_name());
    Box::new(move |host| {
        Box::pin(async move {
            // The main thread stops receiving only when the process is about to exit.
            let send = move |request| drop(requests.send(request));
            let send_launch = send.clone();
            let launch = Box::new(move |shard, main| send_launch(MainThreadRequest::Launch(shard, main)));
            let mut stop = pin!(async { _ = stop.receive().await });
            if let Some(ranger) = &ranger
                && let Either::Right(_) = select(pin!(ranger.await_first_poll(&host)), &mut stop).await
            {
                return send(MainThreadRequest::Finish(Ok(())));
            }
            let ranger = ranger.map(|started| started.ranger);
            let process_env = ProcessEnv {
                default_cores,
                file_limit,
                grouped_logs_min: storage::Limits::GROUPED_LOGS_MIN,
                usable_memory,
                host_name,
                log_dirs: LogDirHealth::new(&config.log_dirs, &config.metadata_log_dir),
                unusable_dirs,
                ranger,
                audit,
                registry,
                set_log_levels: runtime::set_log_levels,
                launch,
            };
            send(MainThreadRequest::Finish(
                node::run(&host, config, process_env, |ready| send(MainThreadRequest::Announce(ready.into())), stop)
                    .await,
            ));
        })
    })
}

type ShardThread = std::thread::JoinHandle<Result<(), String>>;

fn spawn(shard: ShardId, cpus: &[usize], config: &Config, main: BackgroundJob) -> Result<ShardThread, String> {
    runtime::spawn_shard(format!("shard-{shard}"), cpus[usize::from(shard.0) % cpus.len()], config.core_busy_poll, main)
        .map_err(|error| format!("cannot start a thread for core {shard}: {error}"))
}

fn thread_error(thread: ShardThread) -> Box<dyn Error> {
    thread.join().expect("a panic aborts").expect_err("a shard that starts reports its end").into()
}

fn announce(config: &Config, ready: &Ready, cpus: &[usize], metrics: Option<SocketAddr>) {
    let cores = ready.node.as_ref().map_or(1, |node| node.cores);
    if usize::from(cores) > cpus.len() {
        tracing::warn!("{cores} cores share {} CPUs, which is slower; set cores={}", cpus.len(), cpus.len());
    }
    let (budget, usable) = (u64::from(cores) * (ready.core_memory_bytes as u64 >> 20), runtime::usable_memory() >> 20);
    if ready.node.is_some() {
        runtime::set_memory_budget(budget << 20);
    }
    if budget > usable / 4 * 3 {
        tracing::warn!(
            "the cores may use {budget} MiB of the {usable} MiB that this process can have, and sockets need more; \
             lower core.memory.bytes or cores"
        );
    }
    // A closed standard output is no reason to stop serving.
    let _ = std::io::stdout().write_all(banner(config, ready, cpus, metrics).as_bytes());
}
