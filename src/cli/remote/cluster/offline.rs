//! Offline partitions: what each is waiting for, and the unclean election that ends the wait.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::view::ClusterView;
use crate::cli::client::{self, Client, check, check_with};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};
use crate::cli::remote::confirmation::Confirmation;
use crate::protocol::wire::code::ELECTION_NOT_NEEDED;
use crate::protocol::wire::describe_topic_partitions::{DescribeTopicPartitionsRequest, TopicRequest};
use crate::protocol::wire::elect_leaders::{ElectLeadersRequest, TopicPartitions};

/// ElectLeaders' election type.
const UNCLEAN: i8 = 1;

pub struct OfflinePartition {
    topic: String,
    index: i32,
    /// The nodes whose replicas may hold every committed record. Without any, only an unclean election helps.
    awaited_nodes: Vec<i32>,
}

impl OfflinePartition {
    pub fn is_lost(&self) -> bool {
        self.awaited_nodes.is_empty()
    }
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
                let awaited = [partition.eligible_leader_replicas, partition.last_known_elr].into_iter().flatten();
                offline.push(OfflinePartition {
                    topic: topic.name.clone().unwrap_or_default(),
                    index: partition.partition_index,
                    awaited_nodes: awaited.flatten().map(|broker| view.node_of(broker)).collect(),
                });
            }
        }
        let Some(cursor) = response.next_cursor else { break };
        request.cursor = Some(cursor);
    }
    Ok(offline)
}

pub fn table(offline: &[OfflinePartition]) -> Table {
    let row = |it: &OfflinePartition| {
        let cause = if it.is_lost() { "every replica has lost records" } else { "it waits for nodes" };
        row![it.topic, it.index, cause, it.awaited_nodes]
    };
    Table::new(&["offline_topic", "partition", "cause", "awaited_nodes"], offline.iter().map(row))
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
