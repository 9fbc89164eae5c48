//! Offline partitions: what each is waiting for, and the unclean election that ends the wait.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::view::ClusterView;
use crate::cli::client::{self, Client, check, check_with};
use crate::cli::confirmation::Confirmation;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};
use crate::cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::protocol::wire::code::ELECTION_NOT_NEEDED;
use crate::protocol::wire::describe_topic_partitions::{DescribeTopicPartitionsRequest, TopicRequest};
use crate::protocol::wire::elect_leaders::{ElectLeadersRequest, TopicPartitions};

/// ElectLeaders' election type.
const UNCLEAN: i8 = 1;

pub struct OfflinePartition {
    topic: String,
    index: i32,
    cause: Cause,
    /// The nodes that are down, and whose replicas may hold committed records that the live ones lack.
    awaited_nodes: Vec<i32>,
    /// The nodes among which an unclean election would choose.
    live_nodes: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    /// No replica is known to have held every committed record, so only an unclean election helps.
    Lost,
    /// No live replica has held every committed record.
    CandidatesDown,
    /// Live replicas have, but may have lost some since.
    UncleanShutdown,
    /// Nothing is down, and the election is in progress.
    Electing,
}

impl OfflinePartition {
    /// Each set is given as node ids.
    fn new(topic: String, index: i32, [elr, last_known_elr]: [Vec<i32>; 2], live_nodes: Vec<i32>) -> Self {
        let is_live = |node: &i32| live_nodes.contains(node);
        let candidates = || elr.iter().chain(&last_known_elr).copied();
        let mut awaited_nodes = Vec::from_iter(candidates().filter(|node| !is_live(node)));
        awaited_nodes.sort_unstable();
        let cause = match (last_known_elr.iter().any(is_live), awaited_nodes.is_empty()) {
            _ if candidates().next().is_none() => Cause::Lost,
            (_, true) => Cause::Electing,
            (true, false) => Cause::UncleanShutdown,
            (false, false) => Cause::CandidatesDown,
        };
        Self { topic, index, cause, awaited_nodes, live_nodes }
    }

    fn is_lost(&self) -> bool {
        self.cause == Cause::Lost
    }
}

/// What keeps these partitions offline, each with its remedy.
pub fn problems(offline: &[OfflinePartition]) -> Vec<String> {
    let (mut problems, lost) = (Vec::new(), offline.iter().filter(|it| it.is_lost()).count());
    if lost > 0 {
        problems.push(format!("of those, lost until `ringmill cluster elect-unclean` accepts the loss: {lost}"));
    }
    let waiting = Vec::from_iter(offline.iter().filter(|it| !it.awaited_nodes.is_empty()));
    let nodes = BTreeSet::from_iter(waiting.iter().flat_map(|it| &it.awaited_nodes));
    if !waiting.is_empty() {
        let noun = if nodes.len() == 1 { "node" } else { "nodes" };
        let nodes = Vec::from_iter(nodes.iter().map(ToString::to_string)).join(", ");
        let remedy = match waiting.iter().any(|it| !it.live_nodes.is_empty()) {
            true => " (`ringmill cluster elect-unclean --all --force` goes on with the longest live log instead)",
            false => "",
        };
        problems.push(format!("of those, waiting for {noun} {nodes}: {}{remedy}", waiting.len()));
    }
    for (topic, users) in [(OFFSETS_TOPIC, "consumer groups"), (TRANSACTIONS_TOPIC, "transactional producers")] {
        if offline.iter().any(|it| it.topic == topic) {
            problems.push(format!("{users} are stopped where {topic} is offline"));
        }
    }
    problems
}

pub fn list(client: &mut Client, view: &ClusterView) -> client::Result<Vec<OfflinePartition>> {
    let mut names = Vec::from_iter(view.partitions().filter(|(_, it)| it.leader_id < 0).map(|(topic, _)| topic));
    names.dedup();
    let topics = Vec::from_iter(names.into_iter().map(|name| TopicRequest { name: name.into() }));
    let (mut request, mut offline) = (DescribeTopicPartitionsRequest { topics, ..Default::default() }, Vec::new());
    // An empty topic list would mean every topic.
    while !request.topics.is_empty() {
        let response = client.call_any(&request)?;
        for topic in response.topics {
            for partition in topic.partitions.into_iter().filter(|partition| partition.leader_id < 0) {
                let nodes_of = |brokers: Vec<i32>| Vec::from_iter(brokers.into_iter().map(|it| view.node_of(it)));
                let sets = [partition.eligible_leader_replicas, partition.last_known_elr];
                let mut live = nodes_of(partition.replica_nodes);
                live.retain(|node| view.nodes.get(node).is_some_and(|node| node.is_live));
                let (name, sets) = (topic.name.clone(), sets.map(|set| nodes_of(set.unwrap_or_default())));
                offline.push(OfflinePartition::new(name.unwrap_or_default(), partition.partition_index, sets, live));
            }
        }
        let Some(cursor) = response.next_cursor else { break };
        request.cursor = Some(cursor);
    }
    Ok(offline)
}

pub fn table(offline: &[OfflinePartition]) -> Table {
    let row = |it: &OfflinePartition| {
        let cause = match it.cause {
            Cause::Lost => "every replica has lost records",
            Cause::CandidatesDown => "its in-sync replicas are down",
            Cause::UncleanShutdown => "its live replicas may have lost their last records",
            Cause::Electing => "its replicas are being compared",
        };
        row![it.topic, it.index, cause, it.awaited_nodes, it.live_nodes]
    };
    Table::new(&["offline_topic", "partition", "cause", "awaited_nodes", "live_nodes"], offline.iter().map(row))
}

#[derive(Args)]
pub struct UncleanElection {
    /// The topics whose lost partitions get a leader
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    topics: Vec<String>,
    /// The lost partitions of every topic
    #[arg(long)]
    all: bool,
    /// Also partitions that wait for a node which may return with all their records
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl UncleanElection {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let view = ClusterView::of(client)?;
        for name in &self.topics {
            let is_known = view.topics.iter().any(|topic| topic.name.as_ref() == Some(name));
            is_known.then_some(()).ok_or_else(|| Failure(Status::NotFound, format!("there is no topic {name}")))?;
        }
        let mut offline = list(client, &view)?;
        offline.retain(|it| self.all || self.topics.contains(&it.topic));
        let waiting = offline.extract_if(.., |it| !it.is_lost() && !self.force).count();
        if !offline.is_empty() {
            let question = "Elect leaders for these, and lose the committed records that they lack?".to_owned();
            self.confirmation.ask(output, || Ok([table(&offline).lines(), vec![question]].concat()))?;
        }
        let topics = offline.chunk_by(|one, next| one.topic == next.topic).map(|partitions| TopicPartitions {
            topic: partitions[0].topic.clone(),
            partitions: partitions.iter().map(|it| it.index).collect(),
        });
        let (topic_partitions, timeout_ms) = (Some(topics.collect()), client.timeout_ms());
        let response =
            client.call_any(&ElectLeadersRequest { election_type: UNCLEAN, topic_partitions, timeout_ms })?;
        check(response.error_code)?;
        for topic in response.replica_election_results {
            for result in topic.partition_result.into_iter().filter(|it| it.error_code != ELECTION_NOT_NEEDED) {
                check_with(result.error_code, result.error_message)
                    .with_context(|| format!("{}-{} stays offline", topic.topic, result.partition_id))?;
            }
        }
        let mut sentence = format!("Leaders are elected, and may lack records (partitions: {}).", offline.len());
        if waiting > 0 {
            sentence += &format!(" Those that wait for a node are left offline, unless you add --force ({waiting}).");
        }
        Ok(output.done(&sentence, json!({ "partitions": offline.len(), "waiting": waiting }))?)
    }
}

#[test]
fn only_candidates_that_are_down_are_awaited() {
    let of = |elr: &[i32], last_known_elr: &[i32]| {
        let partition = OfflinePartition::new("t".into(), 0, [elr.into(), last_known_elr.into()], vec![1, 2]);
        (partition.cause, partition.awaited_nodes)
    };
    assert_eq!(of(&[3], &[1, 2]), (Cause::UncleanShutdown, vec![3]));
    assert_eq!(of(&[4], &[3]), (Cause::CandidatesDown, vec![3, 4]));
    assert_eq!(of(&[], &[1, 2]), (Cause::Electing, vec![]));
    assert_eq!(of(&[], &[]), (Cause::Lost, vec![]));
}
