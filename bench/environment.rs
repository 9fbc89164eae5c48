//! What every workload of a run shares: the programs, the CPUs and the disk.

use std::cell::RefCell;
use std::net::ToSocketAddrs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nix::unistd::Pid;

use super::broker::cluster::Cluster;
use super::broker::kafka::Kafka;
use super::broker::{Endpoint, Launch, Program, find_ringmill};
use super::client::{self};
use super::kind::{Client, Kind};
use super::machine;
use super::options::Options;
use super::process::{self, Process};
use super::progress::Progress;
use super::results::{FORMAT, Results};
use super::scratch::Scratch;
use super::suite::{Product, Side, Workload};
use super::traffic::Traffic;
use super::warm_up::WarmUp;

pub struct Environment<'a> {
    pub options: &'a Options,
    pub scratch: &'a Scratch,
    pub progress: Progress,
    /// The cluster of `--bootstrap`.
    pub running: Option<Endpoint>,
    /// The brokers' block device.
    pub disk: Option<PathBuf>,
    pub needs_tls: bool,
    pub broker_cpu: usize,
    pub results: RefCell<Results>,
    ringmill: Option<PathBuf>,
    kafka: Option<Kafka>,
}

impl<'a> Environment<'a> {
    /// Finds all that the workloads need, and pins this thread to the generator's CPU.
    pub fn new(options: &'a Options, scratch: &'a Scratch, workloads: &[Workload]) -> Result<Self> {
        let (broker_cpu, load_cpu) = choose_cpus(options)?;
        let running = options.bootstrap.as_deref().map(|address| reach(address, &options.pid)).transpose()?;
        let any = |test: &dyn Fn(&Side) -> bool| workloads.iter().flat_map(|workload| &workload.sides).any(test);
        let starts = |product| running.is_none() && any(&|side| side.product == product);
        let has_java = |side: &Side| {
            matches!(
                side.kind,
                Kind::KafkaTools { .. }
                    | Kind::ClientCost { client: Client::Java, .. }
                    | Kind::ClientLoad { client: Client::Java, .. }
            )
        };
        let ringmill = starts(Product::Ringmill).then(|| find_ringmill(options.ringmill.as_deref(), scratch));
        let kafka = (starts(Product::Kafka) || any(&has_java))
            .then(|| Kafka::find(options.java.as_deref(), options.kafka_libs.as_deref(), scratch));
        let ((ringmill, version), kafka) = (ringmill.transpose()?.unzip(), kafka.transpose()?);
        process::pin(load_cpu)?;

        let place =
            running.as_ref().map_or(format!("on CPU {broker_cpu}"), |running| format!("at {}", running.address));
        let (began, repeats, turn) = (jiff::Timestamp::now().strftime("%F %R UTC"), options.repeats, options.turn());
        let mut setting = vec![
            format!("Begun at {began}, on {}", machine::describe()),
            format!("Brokers run {place}, and the load on CPU {load_cpu}."),
            format!(
                "A figure is the median of {repeats} turns: {turn:?} each at a set rate, and half of that at the \
                 highest."
            ),
        ];
        setting.extend(version.map(|version| format!("{version}.")));
        setting.extend(kafka.as_ref().map(|kafka| format!("Kafka {}.", kafka.description)));
        setting.extend(cfg!(debug_assertions).then(|| "This is a debug build, whose load generator is slow.".into()));
        Ok(Self {
            options,
            scratch,
            progress: Progress::new(workloads.len()),
            disk: scratch.device().filter(|_| running.is_none()),
            running,
            needs_tls: any(&|side| matches!(side.kind, Kind::Traffic(Traffic { tls: true, .. }))),
            broker_cpu,
            results: RefCell::new(Results { format: FORMAT, setting, ..Results::default() }),
            ringmill,
            kafka,
        })
    }

    pub fn kafka(&self) -> &Kafka {
        self.kafka.as_ref().expect("it was found for the workloads that need it")
    }

    pub fn launch(&self, product: Product) -> Launch<'_> {
        let program = match product {
            Product::Ringmill => Program::Ringmill(self.ringmill.as_deref().expect("it was found for its sides")),
            Product::Kafka => Program::Kafka(self.kafka()),
            Product::Bare => Program::Bare,
        };
        Launch::new(program, self.scratch, self.broker_cpu)
    }

    /// For one workload, on a broker that runs already.
    pub fn warm_up(&self, product: Product) -> WarmUp {
        match product {
            _ if self.options.cold => WarmUp::COLD,
            Product::Ringmill | Product::Bare => WarmUp::RINGMILL,
            Product::Kafka => WarmUp::KAFKA,
        }
    }

    pub fn note(&self, sentence: String) {
        self.results.borrow_mut().setting.push(sentence);
    }

    /// Keeps those of the first broker of each kind.
    pub fn note_settings(&self, product: Product, synced: bool, cluster: &Cluster) -> Result<()> {
        let (synced, nodes) = (if synced { " synced" } else { "" }, cluster.nodes());
        let name = format!("{product}{synced}{}", if nodes.len() > 1 { " in a cluster" } else { "" });
        if product != Product::Bare {
            self.results.borrow_mut().settings.entry(name).or_insert(nodes[0].settings()?);
        }
        Ok(())
    }
}

fn choose_cpus(options: &Options) -> Result<(usize, usize)> {
    let allowed = ringmill::internal::usable_cpus();
    let broker = options.broker_cpu.or_else(|| allowed.iter().copied().find(|&cpu| Some(cpu) != options.load_cpu));
    let load = options.load_cpu.or_else(|| allowed.iter().copied().rfind(|&cpu| Some(cpu) != broker));
    match broker.zip(load) {
        Some((broker, load)) if broker != load && allowed.contains(&broker) && allowed.contains(&load) => {
            Ok((broker, load))
        }
        _ => bail!("--broker-cpu and --load-cpu must be two different CPUs out of {allowed:?}"),
    }
}

fn reach(address: &str, pids: &[i32]) -> Result<Endpoint> {
    let mut resolved = address.to_socket_addrs().with_context(|| format!("cannot use --bootstrap {address}"))?;
    let found = resolved.find(|&address| client::connect(address).is_ok());
    let address = found.with_context(|| format!("no broker answers in plaintext at {address}"))?;
    let processes: Vec<_> = pids.iter().map(|&pid| Process(Pid::from_raw(pid))).collect();
    processes.iter().try_for_each(|process| process.cpu_time().map(drop))?;
    Ok(Endpoint { address, secured_listener: None, processes })
}
