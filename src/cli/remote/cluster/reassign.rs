//! Executes a reassignment plan: a few partitions at a time, and then the preferred leader elections.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::plan::Assignment;
use crate::cli::client::{self, Client, TopicPartition, check, check_with};
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::wire::code::{self, Code};
use crate::protocol::wire::elect_leaders::ElectLeadersRequest;
use crate::protocol::wire::list_partition_reassignments::ListPartitionReassignmentsRequest;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The time between two progress lines, when there is no terminal for a bar.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub struct Move {
    pub from: Assignment,
    pub to: Assignment,
}

pub fn brokers(placed: &Assignment) -> Vec<i32> {
    placed.replicas.iter().map(|&(_, broker)| broker).collect()
}

impl Move {
    pub fn between(before: Vec<Assignment>, after: Vec<Assignment>) -> Vec<Self> {
        before.into_iter().zip(after).filter(|(from, to)| from != to).map(|(from, to)| Self { from, to }).collect()
    }

    /// How many replicas are copied to another node. The others only change their core or their order.
    pub fn copies(&self) -> usize {
        self.to.replicas.iter().filter(|new| self.from.replicas.iter().all(|old| old.0 != new.0)).count()
    }
}

/// The reassignments in progress, each with the brokers being added.
pub fn in_progress(client: &mut Client) -> client::Result<BTreeMap<TopicPartition, Vec<i32>>> {
    let listed = client.retry(|client| {
        let listed = client.call_any(&ListPartitionReassignmentsRequest::default())?;
        check_with(listed.error_code, listed.error_message).map(|()| listed.topics)
    })?;
    let moving = listed.into_iter().flat_map(|topic| {
        topic.partitions.into_iter().map(move |it| ((topic.name.clone(), it.partition_index), it.adding_replicas))
    });
    Ok(moving.collect())
}

/// Detects a reassignment that cannot complete.
#[derive(Default)]
struct StallDetector {
    stuck_since: Option<Instant>,
}

impl StallDetector {
    fn moving(&mut self, client: &mut Client) -> Result<BTreeSet<TopicPartition>> {
        let moving = in_progress(client)?;
        let names = Vec::from_iter(BTreeSet::from_iter(moving.keys().map(|(topic, _)| topic.clone())));
        let cluster = client.metadata(Some(&names))?;
        let is_live = |broker: &i32| cluster.brokers.iter().any(|it| it.node_id == *broker);
        let obstacle = moving.iter().find_map(|((name, index), adding)| {
            let topic = cluster.topics.iter().find(|topic| topic.name.as_ref() == Some(name))?;
            let cause = match adding.iter().find(|broker| !is_live(broker)) {
                Some(&broker) => format!("the node of broker {broker} is down"),
                None => (topic.partitions.get(*index as usize)?.leader_id < 0).then(|| "it has no leader".into())?,
            };
            Some(format!("partition {index} of {name} cannot move, because {cause}"))
        });
        self.stuck_since = obstacle.as_ref().map(|_| self.stuck_since.unwrap_or_else(Instant::now));
        match obstacle.zip(self.stuck_since).filter(|(_, since)| since.elapsed() >= client.timeout()) {
            Some((obstacle, _)) => bail!("{obstacle}; fix that, or run `ringmill cluster cancel`"),
            None => Ok(moving.into_keys().collect()),
        }
    }
}

/// Waits for earlier reassignments. A plan made meanwhile would take their adding and removing replicas as settled.
pub fn await_others(client: &mut Client) -> Result<()> {
    let (mut detector, mut has_said) = (StallDetector::default(), false);
    while let count @ 1.. = detector.moving(client)?.len() {
        if !std::mem::replace(&mut has_said, true) {
            eprintln!("Waiting for {count} partitions that are already being reassigned.");
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Cancels every reassignment in progress, and returns how many there were.
pub fn cancel(client: &mut Client) -> Result<usize> {
    let moving = in_progress(client)?;
    reassign(client, moving.keys().map(|(topic, index)| (topic, *index, None)))?;
    Ok(moving.len())
}

/// If this is interrupted, the reassignments that have started continue, and no others start.
pub fn execute(client: &mut Client, moves: &[Move], parallel: usize) -> Result<()> {
    let style =
        ProgressStyle::with_template("{bar:30} {pos} of {len} partitions moved, {elapsed}").expect("it is valid");
    let (bar, mut last_line) = (ProgressBar::new(moves.len() as u64).with_style(style), Instant::now());
    // Each running move, with the last time that it was listed as in progress.
    let (mut waiting, mut running) = (moves.iter(), Vec::<(&Move, Instant)>::new());
    let (mut detector, timeout) = (StallDetector::default(), client.timeout());
    while waiting.len() + running.len() > 0 {
        let wave: Vec<_> = waiting.by_ref().take(parallel - running.len()).collect();
        reassign(client, wave.iter().map(|it| (&it.to.topic, it.to.index, Some(brokers(&it.to)))))?;
        running.extend(wave.into_iter().map(|it| (it, Instant::now())));
        thread::sleep(POLL_INTERVAL);
        let names = Vec::from_iter(BTreeSet::from_iter(running.iter().map(|(it, _)| it.to.topic.clone())));
        let (moving, topics) = (detector.moving(client)?, client.metadata(Some(&names))?.topics);
        running.retain(|(it, _)| {
            let topic = topics.iter().find(|topic| topic.name.as_ref() == Some(&it.to.topic));
            let now = topic.and_then(|topic| topic.partitions.get(it.to.index as usize));
            now.is_some_and(|now| now.replica_nodes != brokers(&it.to))
        });
        for (Move { to: Assignment { topic, index, .. }, .. }, seen) in &mut running {
            *seen = if moving.contains(&(topic.clone(), *index)) { Instant::now() } else { *seen };
            ensure!(
                seen.elapsed() < timeout,
                "another client has changed the reassignment of partition {index} of {topic}"
            );
        }
        bar.set_position((moves.len() - waiting.len() - running.len()) as u64);
        if !io::stderr().is_terminal() && last_line.elapsed() >= PROGRESS_INTERVAL {
            eprintln!("{} of {} partitions moved", bar.position(), moves.len());
            last_line = Instant::now();
        }
    }
    bar.finish_and_clear();
    Ok(())
}

fn reassign<'a>(
    client: &mut Client,
    partitions: impl Iterator<Item = (&'a String, i32, Option<Vec<i32>>)>,
) -> Result<()> {
    // The partition was deleted, or its reassignment has completed meanwhile.
    const IGNORED: [Code; 2] = [code::UNKNOWN_TOPIC_OR_PARTITION, code::NO_REASSIGNMENT_IN_PROGRESS];
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, partition_index, replicas) in partitions {
        topics.entry(topic.clone()).or_default().push(ReassignablePartition { partition_index, replicas });
    }
    let topics: Vec<_> = topics.into_iter().map(|(name, partitions)| ReassignableTopic { name, partitions }).collect();
    if topics.is_empty() {
        return Ok(());
    }
    let request = AlterPartitionReassignmentsRequest { topics, timeout_ms: client.timeout_ms(), ..Default::default() };
    let responses = client.retry(|client| {
        let response = client.call_any(&request)?;
        check_with(response.error_code, response.error_message).map(|()| response.responses)
    })?;
    for topic in responses {
        for it in topic.partitions.into_iter().filter(|it| !IGNORED.contains(&it.error_code)) {
            check_with(it.error_code, it.error_message)
                .with_context(|| format!("partition {} of {}", it.partition_index, topic.name))?;
        }
    }
    Ok(())
}

/// Elects each partition's preferred replica, if it is in sync.
pub fn elect_preferred(client: &mut Client) -> client::Result<()> {
    client.retry(|client| check(client.call_any(&ElectLeadersRequest::default())?.error_code))
}
