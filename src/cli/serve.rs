//! `ringmill serve`: checks the machine, and gives the node a thread for each of its cores.

use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, mpsc};

use futures_util::future::{Either, select};

use super::banner::banner;
use crate::config::Config;
use crate::host::{Job, mailbox};
use crate::model::ShardId;
use crate::node::{self, NodeError, Ready, Surroundings};
use crate::runtime::{self, StartedRanger};

/// Clients pay for each broker that they see, so more than this must be asked for.
const DEFAULT_CORES_MAX: usize = 8;

/// What the node asks of the main thread, which is not pinned and so starts every shard alike.
enum Errand {
    Launch(ShardId, Job),
    Announce(Ready),
    Finish(Result<(), NodeError>),
}

pub fn run(file: Option<&Path>, overrides: &[String]) -> Result<(), Box<dyn Error>> {
    let (stopper, stop) = mailbox::queue(1);
    runtime::on_stop_signal(move || stopper.offer(()));
    let config = Arc::new(load(file, overrides)?);
    let cpus = choose_cpus(&config)?;
    runtime::check_io_uring()?;
    config.log_dirs.iter().chain([&config.metadata_log_dir]).try_for_each(|dir| runtime::check_direct_io(dir))?;

    let (ranger, ranger_threads) = config.ranger.as_ref().map(runtime::start_ranger).transpose()?.unzip();
    let (errands, inbox) = mpsc::channel();
    let default_cores = if config.cpu_list.is_some() { cpus.len() } else { cpus.len().min(DEFAULT_CORES_MAX) };
    let first = first_shard(config.clone(), default_cores as u16, ranger, errands, stop);
    let mut threads = vec![spawn(ShardId(0), &cpus, first)?];
    for errand in inbox {
        match errand {
            Errand::Launch(shard, life) => threads.push(spawn(shard, &cpus, life)?),
            Errand::Announce(ready) => announce(&config, &ready, &cpus),
            Errand::Finish(Err(NodeError::Unstarted(shard))) => {
                return Err(why_it_ended(threads.swap_remove(shard.0.into())));
            }
            Errand::Finish(outcome) => {
                drop(ranger_threads);
                return Ok(outcome.inspect(|()| tracing::info!("stopped cleanly"))?);
            }
        }
    }
    Err(why_it_ended(threads.swap_remove(0)))
}

fn load(file: Option<&Path>, overrides: &[String]) -> Result<Config, Box<dyn Error>> {
    let (config, notices) = Config::load(file, overrides)?;
    for notice in notices {
        if notice.is_warning() { tracing::warn!("{notice}") } else { tracing::info!("{notice}") }
    }
    Ok(config)
}

fn choose_cpus(config: &Config) -> Result<Vec<usize>, String> {
    let usable = runtime::usable_cpus();
    match config.cpu_list.iter().flatten().find(|cpu| !usable.contains(cpu)) {
        Some(cpu) => Err(format!("cpu.list names CPU {cpu}, but this process may use only {usable:?}; name those")),
        None => Ok(config.cpu_list.clone().unwrap_or(usable)),
    }
}

fn first_shard(
    config: Arc<Config>,
    default_cores: u16,
    ranger: Option<StartedRanger>,
    errands: mpsc::Sender<Errand>,
    stop: mailbox::Receiver<()>,
) -> Job {
    let (file_limit, usable_memory, host_name) =
        (runtime::raise_file_limit(), runtime::usable_memory(), runtime::host_name());
    Box::new(move |host| {
        Box::pin(async move {
            // The main thread stops listening only to end the process.
            let ask = move |errand| drop(errands.send(errand));
            let ask_to_launch = ask.clone();
            let launch = Box::new(move |shard, life| ask_to_launch(Errand::Launch(shard, life)));
            let mut stop = pin!(async { _ = stop.receive().await });
            if let Some(ranger) = &ranger
                && let Either::Right(_) = select(pin!(ranger.await_first_poll(&host)), &mut stop).await
            {
                return ask(Errand::Finish(Ok(())));
            }
            let ranger = ranger.map(|started| started.ranger);
            let surroundings = Surroundings { default_cores, file_limit, usable_memory, host_name, ranger, launch };
            ask(Errand::Finish(
                node::run(&host, config, surroundings, |ready| ask(Errand::Announce(ready)), stop).await,
            ));
        })
    })
}

type ShardThread = std::thread::JoinHandle<Result<(), String>>;

fn spawn(shard: ShardId, cpus: &[usize], life: Job) -> Result<ShardThread, String> {
    runtime::spawn_shard(format!("shard-{shard}"), cpus[usize::from(shard.0) % cpus.len()], life)
        .map_err(|error| format!("cannot start a thread for core {shard}: {error}"))
}

fn why_it_ended(thread: ShardThread) -> Box<dyn Error> {
    thread.join().expect("a panic aborts").expect_err("a shard that starts reports its end").into()
}

fn announce(config: &Config, ready: &Ready, cpus: &[usize]) {
    let cores = ready.node.as_ref().map_or(1, |node| node.cores);
    if usize::from(cores) > cpus.len() {
        tracing::warn!("{cores} cores share {} CPUs, which costs speed; set cores={}", cpus.len(), cpus.len());
    }
    let (budget, usable) = (u64::from(cores) * (ready.core_memory_bytes as u64 >> 20), runtime::usable_memory() >> 20);
    if budget > usable / 4 * 3 {
        tracing::warn!(
            "the cores may use {budget} MiB of the {usable} MiB that this process can have, and sockets need more; \
             lower core.memory.bytes or cores"
        );
    }
    // A closed standard output is no reason to stop serving.
    let _ = std::io::stdout().write_all(banner(config, ready, cpus).as_bytes());
}
