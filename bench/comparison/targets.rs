//! The brokers that sides run on. Only the one whose turn it is runs, and it starts with an idle disk.

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::signal::{Signal, kill};

use crate::broker::bare::WriteMode;
use crate::broker::cluster::Cluster;
use crate::broker::secured::{Authorizer, Secured};
use crate::broker::{Endpoint, Launch};
use crate::client::eventually;
use crate::environment::Environment;
use crate::kind::Kind;
use crate::load::{BACKLOG_MEMORY_BYTES, Load, Pace, Plan, batch_bytes};
use crate::suite::{Product, Side};
use crate::topic::{self, Topic};
use crate::traffic::{Backlog, GroupType, Traffic};
use crate::warm_up::{WarmUp, WarmUpResult};

pub struct Target<'a> {
    env: &'a Environment<'a>,
    pub endpoint: Endpoint,
    /// `None` if it was already running.
    cluster: Option<RefCell<Cluster<'a>>>,
    /// Whether later workloads use it too.
    is_shared: bool,
    pub is_cold: bool,
}

/// How a Kafka is configured and warmed up.
#[derive(Clone, Copy, PartialEq)]
struct Tuning {
    synced: bool,
    nodes: usize,
    /// Share groups run code that no other load does.
    has_share_groups: bool,
}

/// ringmill starts afresh for each side. Warming up a JVM takes long, so one serves all the workloads that it is tuned
/// for.
pub struct Targets<'a> {
    pub env: &'a Environment<'a>,
    kafkas: Vec<(Tuning, Rc<Target<'a>>)>,
}

fn tuning(kind: &Kind) -> Tuning {
    let synced = matches!(kind, Kind::Traffic(Traffic { synced: true, .. }));
    Tuning { synced, nodes: kind.nodes(), has_share_groups: kind.has_share_groups() }
}

/// The JIT compiler counts calls, so these loads wait for no disk and no clock.
fn warm_up_mix(Tuning { nodes: replicas, has_share_groups, .. }: Tuning) -> Vec<Traffic> {
    let lone = Traffic { groups: 1, replicas, ..Traffic::default() };
    if has_share_groups {
        let single = Traffic { partitions: 4, producers: 4, group_type: GroupType::Share, consumers: 16, ..lone };
        return vec![Traffic { records: 75, retention_mb: Some(1000), ..single.clone() }, single];
    }
    let single = Traffic { partitions: 16, producers: 50, ..lone.clone() };
    let keyed = Traffic { partitions: 200, producers: 4, batches: 50, ..single.clone() };
    vec![single, keyed, Traffic { retention_mb: Some(1000), replicas, ..Traffic::bulk() }, lone]
}

fn launch_for<'a>(side: &Side, env: &'a Environment) -> Launch<'a> {
    let launch = Launch { is_suspended: true, ..env.launch(side.product) };
    match side.kind {
        Kind::Traffic(ref traffic) => Launch {
            synced: traffic.synced,
            default_flush: traffic.default_flush,
            bare_writes: WriteMode::of(traffic.synced, batch_bytes(traffic)),
            secured: traffic.tls.then_some(Secured::Tls),
            busy_poll_us: traffic.busy_poll_us,
            cores: traffic.cores,
            one_port: traffic.one_port,
            memory_bytes: (traffic.backlog == Backlog::Disk).then_some(BACKLOG_MEMORY_BYTES),
            ..launch
        },
        Kind::ClientCost { cores, .. } => Launch { cores, ..launch },
        Kind::Requests { .. } => Launch { secured: Some(Secured::Login(Authorizer::Acls)), ..launch },
        _ => launch,
    }
}

impl<'a> Targets<'a> {
    pub fn new(env: &'a Environment<'a>) -> Self {
        Self { env, kafkas: Vec::new() }
    }

    pub fn find(&mut self, side: &Side) -> Result<Rc<Target<'a>>> {
        let (env, tuning @ Tuning { synced, nodes, .. }) = (self.env, tuning(&side.kind));
        if let Some(endpoint) = env.running.clone() {
            return Ok(Rc::new(Target { env, endpoint, cluster: None, is_shared: true, is_cold: false }));
        }
        let is_jvm = side.product == Product::Kafka;
        let is_shared = is_jvm && side.kind.shares_kafka();
        if let Some((_, target)) = self.kafkas.iter().find(|(known, _)| is_shared && *known == tuning) {
            return Ok(target.clone());
        }
        env.progress.step(&format!("{}, starting", side.name));
        let mut launch = launch_for(side, env);
        if is_shared && env.needs_tls && nodes == 1 {
            launch.secured = Some(Secured::Tls);
        }
        let cluster = Cluster::start(launch, nodes)?;
        env.note_settings(side.product, synced && is_shared, &cluster)?;
        let (endpoint, cluster) = (cluster.endpoint(), Some(RefCell::new(cluster)));
        let mut target = Target { env, endpoint, cluster, is_shared, is_cold: is_jvm };
        if is_jvm && !env.options.cold {
            target.is_cold = target.while_resumed(|| target.warm_jvm(tuning))? == WarmUpResult::CutShort;
        }
        let target = Rc::new(target);
        self.kafkas.extend(is_shared.then(|| (tuning, target.clone())));
        Ok(target)
    }

    /// Ends the JVMs that none of these sides will need.
    pub fn keep_for<'s>(&mut self, sides: impl Iterator<Item = &'s Side> + Clone) {
        let wanted = sides.filter(|side| side.product == Product::Kafka && side.kind.shares_kafka());
        self.kafkas.retain(|(known, _)| wanted.clone().any(|side| tuning(&side.kind) == *known));
    }
}

impl Target<'_> {
    /// Resumes the broker for `act`. Afterwards it is suspended and its page cache is written back, so that it leaves
    /// no work for another's turn.
    pub fn while_resumed<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(cluster) = &self.cluster else { return act() };
        let signal = |signal| self.endpoint.processes.iter().try_for_each(|process| kill(process.0, signal));
        signal(Signal::SIGCONT)?;
        let result = act().map_err(|error| cluster.borrow_mut().explain(error))?;
        signal(Signal::SIGSTOP)?;
        self.env.scratch.sync()?;
        Ok(result)
    }

    /// Drops a topic's files from the page cache, as far as they are ours to reach. Other sides keep theirs.
    pub fn evict(&self, topic: &Topic) -> Result<()> {
        let is_its = |path: &&PathBuf| path.to_string_lossy().contains(&topic.name);
        for file in self.files().iter().filter(is_its).filter_map(|path| File::open(path).ok()) {
            posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
        Ok(())
    }

    fn files(&self) -> Vec<PathBuf> {
        let files =
            |cluster: &RefCell<Cluster>| cluster.borrow().nodes().iter().flat_map(|it| it.data_files()).collect();
        self.cluster.as_ref().map(files).unwrap_or_default()
    }

    /// Runs `delete` if the broker outlives the workload, and waits until the deleted topics' files are gone.
    pub fn clear(&self, delete: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.is_shared { delete().and_then(|()| self.await_deletion()) } else { Ok(()) }
    }

    /// Waits until Kafka has removed the files of deleted topics.
    pub fn await_deletion(&self) -> Result<()> {
        let is_deleted = |path: &PathBuf| {
            let dir = path.parent().and_then(|dir| dir.file_name()?.to_str());
            dir.is_some_and(|name| name.starts_with(topic::PREFIX) && name.ends_with("-delete"))
        };
        // A broker learns of a deletion a moment after the controller has responded.
        thread::sleep(Duration::from_millis(500));
        eventually(|| {
            ensure!(!self.files().iter().any(is_deleted), "the files of deleted topics are still there");
            Ok(())
        })
    }

    fn warm_jvm(&self, tuning @ Tuning { nodes: replicas, .. }: Tuning) -> Result<WarmUpResult> {
        let loads = warm_up_mix(tuning).into_iter().map(|traffic| Load::new(self.endpoint.address, &traffic));
        let mut loads = loads.collect::<Result<Vec<_>>>()?;
        let (warm_up, start) = (if replicas > 1 { WarmUp::JVM_CLUSTER } else { WarmUp::JVM }, Instant::now());
        let (plan, count) = (Plan::new(Pace::Flood, warm_up.round / loads.len() as u32), loads.len() as f64);
        let warm_up_result = warm_up.run(|| {
            self.env.progress.step(&format!("Kafka, warming its JVM for {:.0?}", start.elapsed()));
            let rate = |load: &mut Load| {
                let began = Instant::now();
                anyhow::Ok(load.run(plan)?.acknowledged.records as f64 / began.elapsed().as_secs_f64())
            };
            let rates = loads.iter_mut().map(|load| load.with_share_consumers(rate));
            Ok(Some(rates.product::<Result<f64>>()?.powf(count.recip())))
        })?;
        self.env.note(format!("A Kafka of {replicas} JVM(s) first ran for {:.0?} on a mix of loads.", start.elapsed()));
        loads.into_iter().try_for_each(|load| load.audit().and_then(|()| load.delete()))?;
        self.await_deletion().map(|()| warm_up_result)
    }
}
