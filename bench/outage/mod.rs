//! Measures how long writes pause when a node of a cluster stops or freezes.

mod quorum;
mod writer;

use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::broker::cluster::Cluster;
use super::client::{TIMEOUT, eventually};
use super::kind::OutageSignal;
use super::metric::{Figures, Metric};
use super::topic::Topic;
use super::traffic::NODES;
use writer::Writer;

/// The replicas of each partition. Every node leads two, and is the second replica of one of each other node's.
const REPLICAS: [[i32; NODES]; 6] = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];
/// Writes run for this long before the signal.
const LEAD_IN: Duration = Duration::from_secs(3);
/// The undisturbed gap is measured over this time before the signal. After the process has stopped, each partition is
/// written until it acknowledges a record this much later, so that a response already in flight is not taken for the
/// recovery.
const MARGIN: Duration = Duration::from_secs(1);
/// The writers' request timeout with SIGSTOP, which closes no connection.
const FREEZE_TIMEOUT: Duration = Duration::from_millis(250);
/// One for each node, plus spares in case the quorum's leadership keeps moving.
const TURNS_MAX: usize = 2 * NODES;

/// The result of stopping one node.
pub struct Outage {
    node: i32,
    led_quorum: bool,
    pause: Duration,
    undisturbed_gap: Duration,
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.led_quorum { " (the quorum's leader)" } else { "" };
        write!(f, "node {}{role} {} ms", self.node, self.pause.as_millis())
    }
}

pub fn measure(cluster: &mut Cluster, signal: OutageSignal) -> Result<Vec<Outage>> {
    let signal = match signal {
        OutageSignal::Term => Signal::SIGTERM,
        OutageSignal::Kill => Signal::SIGKILL,
        OutageSignal::Stop => Signal::SIGSTOP,
    };
    let (bootstrap, mut turns) = (cluster.endpoint().address, Vec::new());
    while let Some(node) = next_node(&turns, quorum::leader(bootstrap)?) {
        ensure!(turns.len() < TURNS_MAX, "the quorum's lead moves by itself, so its leader could not be stopped");
        turns.push(take_turn(cluster, node, signal).with_context(|| format!("{signal} to node {node}"))?);
    }
    Ok(turns)
}

/// The quorum's leader is stopped last. Stopped first, it could pass leadership to each next node, and no follower
/// would be tested.
fn next_node(turns: &[Outage], quorum_leader: i32) -> Option<i32> {
    let waiting = (1..=NODES as i32).filter(|&node| turns.iter().all(|turn| turn.node != node));
    let leader_is_due = !turns.iter().any(|turn| turn.led_quorum);
    waiting.min_by_key(|&node| node == quorum_leader).or(leader_is_due.then_some(quorum_leader))
}

/// Each turn has a new topic, because a node that has come back does not lead its old partitions for minutes.
fn take_turn(cluster: &mut Cluster, node: i32, signal: Signal) -> Result<Outage> {
    let addresses = cluster.addresses();
    let topic = Topic::create_on(addresses[0], &REPLICAS)?;
    let timeout = if signal == Signal::SIGSTOP { FREEZE_TIMEOUT } else { TIMEOUT };
    let writers = (0..REPLICAS.len()).map(|index| Writer::new(&topic, index, &addresses, timeout));
    let writers = writers.collect::<Result<Vec<_>>>()?;
    let until = &OnceLock::new();
    let (stopped, acknowledgements) = thread::scope(|scope| {
        let threads: Vec<_> = writers.into_iter().map(|writer| scope.spawn(move || writer.run(until))).collect();
        thread::sleep(LEAD_IN);
        let stopped = stop(cluster, &topic, node, signal);
        until.get_or_init(|| Instant::now() + MARGIN);
        (stopped, threads.into_iter().map(|thread| thread.join().expect("a panic aborts")).collect::<Result<Vec<_>>>())
    });
    let ((signalled, led_quorum), acknowledgements) = (stopped?, acknowledgements?);
    let flowed = acknowledgements.iter().all(|times| times[0] < signalled);
    ensure!(flowed, "a partition acknowledged nothing in the {LEAD_IN:?} before the signal");

    if signal == Signal::SIGSTOP {
        cluster.node(node).stop(Signal::SIGKILL)?;
    }
    cluster.restart(node)?;
    // A new leader returns no offset until its high watermark has caught up.
    eventually(|| topic.audit(|index| acknowledgements[index].len() as i64))?;
    let pause = longest_gap(&acknowledgements, |end| end >= signalled);
    let undisturbed_gap = longest_gap(&acknowledgements, |end| (signalled - MARGIN..signalled).contains(&end));
    Ok(Outage { node, led_quorum, pause, undisturbed_gap })
}

/// Returns when the signal was sent, and whether the node led the quorum then.
fn stop(cluster: &mut Cluster, topic: &Topic, node: i32, signal: Signal) -> Result<(Instant, bool)> {
    let leaders = topic.leaders()?.len();
    ensure!(leaders == NODES, "only {leaders} of the nodes lead a partition");
    let led_quorum = quorum::leader(cluster.endpoint().address)? == node;
    let signalled = Instant::now();
    match signal {
        Signal::SIGSTOP => cluster.node(node).signal(signal)?,
        _ => cluster.node(node).stop(signal)?,
    }
    Ok((signalled, led_quorum))
}

/// The longest time between two acknowledgements of one partition, among the gaps whose end `counts`.
fn longest_gap(acknowledgements: &[Vec<Instant>], counts: impl Fn(Instant) -> bool) -> Duration {
    let pairs = acknowledgements.iter().flat_map(|times| times.windows(2));
    pairs.filter(|pair| counts(pair[1])).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
}

/// Each figure is that of the worst turn.
pub fn figures(turns: &[Outage]) -> Figures {
    let mut figures = Figures::new();
    for turn in turns {
        let by_role = if turn.led_quorum { Metric::PauseOfQuorumLeader } else { Metric::PauseOfQuorumFollower };
        for (metric, gap) in
            [(Metric::Pause, turn.pause), (by_role, turn.pause), (Metric::UndisturbedGap, turn.undisturbed_gap)]
        {
            let worst = figures.entry(metric).or_default();
            *worst = gap.as_secs_f64().max(*worst);
        }
    }
    figures
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which nodes are stopped, if the quorum has these leaders before each turn.
    fn order(leaders: &[i32]) -> Vec<i32> {
        let mut turns = Vec::new();
        for &leader in leaders {
            let Some(node) = next_node(&turns, leader) else { break };
            let (pause, undisturbed_gap) = Default::default();
            turns.push(Outage { node, led_quorum: node == leader, pause, undisturbed_gap });
        }
        turns.iter().map(|turn| turn.node).collect()
    }

    #[test]
    fn every_node_goes_and_so_does_the_quorums_leader_even_if_the_lead_moves() {
        assert_eq!(order(&[1, 1, 1, 2, 2]), [2, 3, 1]);
        assert_eq!(order(&[3, 3, 1, 1, 2]), [1, 2, 3, 1]);
    }

    #[test]
    fn one_stalled_partition_sets_the_pause_although_others_flow() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let times = [[0, 900, 905, 1010, 1015].map(at).to_vec(), [0, 990, 995, 1700, 1705].map(at).to_vec()];
        assert_eq!(longest_gap(&times, |end| end >= at(1000)), Duration::from_millis(705));
    }
}
