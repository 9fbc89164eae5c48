//! `ringmill topic`.

use anyhow::{Context, Result};
use clap::{Subcommand, value_parser};
use serde_json::json;

use super::kafka_flags::TopicArg;
use super::values::pair;
use crate::cli::client::{self, Client, EARLIEST, Error, LATEST, check, check_with};
use crate::cli::confirmation::Confirmation;
use crate::cli::exit::Status;
use crate::cli::output::{Output, Table, row};
use crate::protocol::wire::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use crate::protocol::wire::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource, TOPIC_RESOURCE};
use crate::protocol::wire::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, DELETE, IncrementalAlterConfigsRequest, SET,
};
use crate::protocol::wire::metadata::MetadataResponseTopic;

/// The wire code of the DYNAMIC_TOPIC_CONFIG source.
const SET_ON_TOPIC: i8 = 1;

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic
    #[command(long_flag_alias = "create")]
    Create {
        #[command(flatten)]
        topic: TopicArg,
        /// [default: the cluster's num.partitions]
        #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// [default: the cluster's default.replication.factor, else 3, or one on each node if there are fewer]
        #[arg(short, long, alias = "replication-factor", value_name = "N", value_parser = value_parser!(i16).range(1..))]
        replicas: Option<i16>,
        /// A topic setting. May be repeated
        #[arg(long, alias = "config", value_name = "KEY=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// Succeed, and change nothing, if the topic exists
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics
    #[command(long_flag_alias = "list")]
    List {
        /// Include internal topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets and settings
    #[command(long_flag_alias = "describe")]
    Describe {
        #[command(flatten)]
        topic: TopicArg,
        /// Include the settings that it does not override
        #[arg(long)]
        all_settings: bool,
    },
    /// Add partitions, or change settings
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    #[command(long_flag_alias = "alter")]
    Alter {
        #[command(flatten)]
        topic: TopicArg,
        /// The new partition count. Keys then map to other partitions than before
        #[arg(short, long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        #[arg(long, alias = "config", group = "change", value_name = "KEY=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// A setting to reset to the cluster's default
        #[arg(long, alias = "delete-config", value_delimiter = ',', group = "change", value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Delete a topic and all its records
    #[command(long_flag_alias = "delete")]
    Delete {
        #[command(flatten)]
        topic: TopicArg,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Command {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let about = |verb: &str, name: &str| format!("cannot {verb} the topic {name:?}");
        match self {
            Self::Create { topic, partitions, replicas, set, if_not_exists } => {
                let name = topic.name();
                let configs = set.into_iter().map(|(name, value)| CreatableTopicConfig { name, value: Some(value) });
                let topic = CreatableTopic {
                    name: name.into(),
                    num_partitions: partitions.unwrap_or(-1),
                    replication_factor: replicas.unwrap_or(-1),
                    configs: configs.collect(),
                    ..Default::default()
                };
                match create(client, output, topic) {
                    Err(error) if if_not_exists && Status::of(&error) == Status::Exists => {
                        Ok(output.done(&format!("{name} exists already."), json!({ "topic": name }))?)
                    }
                    result => result.with_context(|| about("create", name)),
                }
            }
            Self::List { internal } => list(client, output, internal),
            Self::Describe { topic, all_settings } => {
                describe(client, output, topic.name(), all_settings).with_context(|| about("describe", topic.name()))
            }
            Self::Alter { topic, partitions, set, unset } => {
                let name = topic.name();
                alter(client, name, partitions, set, unset).with_context(|| about("alter", name))?;
                Ok(output.done(&format!("Altered {name}."), json!({ "topic": name }))?)
            }
            Self::Delete { topic, if_exists, confirmation } => {
                let name = topic.name();
                let confirmed = confirmation.ask(output, || deletion_question(client, name));
                let sentence = match confirmed.and_then(|()| Ok(delete(client, name)?)) {
                    Err(error) if if_exists && Status::of(&error) == Status::NotFound => format!("There is no {name}."),
                    result => result.map(|()| format!("Deleted {name}.")).with_context(|| about("delete", name))?,
                };
                Ok(output.done(&sentence, json!({ "topic": name }))?)
            }
        }
    }
}

fn create(client: &mut Client, output: Output, topic: CreatableTopic) -> Result<()> {
    let request = CreateTopicsRequest { topics: vec![topic], timeout_ms: client.timeout_ms(), validate_only: false };
    let made = client.call_any(&request)?.topics.pop().ok_or(Error::IncompleteResponse)?;
    check_with(made.error_code, made.error_message)?;
    let (name, partitions, replicas) = (made.name, made.num_partitions, made.replication_factor);
    let sentence = format!("Created {name} (partitions: {partitions}, replicas: {replicas}).");
    Ok(output.done(&sentence, json!({ "topic": name, "partitions": partitions, "replicas": replicas }))?)
}

fn list(client: &mut Client, output: Output, internal: bool) -> Result<()> {
    let topics = client.metadata(None)?.topics.into_iter().filter(|topic| internal || !topic.is_internal);
    let row = |MetadataResponseTopic { name, partitions, .. }| {
        let replicas = partitions.iter().map(|it| it.replica_nodes.len()).min();
        let behind = partitions.iter().filter(|it| it.isr_nodes.len() < it.replica_nodes.len()).count();
        row![name, partitions.len(), replicas, behind, partitions.iter().filter(|it| it.leader_id < 0).count()]
    };
    Ok(output
        .table(&Table::new(&["topic", "partitions", "replicas", "under_replicated", "offline"], topics.map(row)))?)
}

fn describe(client: &mut Client, output: Output, name: &str, all_settings: bool) -> Result<()> {
    let topic = client.topic(name, false)?;
    let all: Vec<_> = topic.partitions.iter().map(|it| (name.to_owned(), it.partition_index)).collect();
    let (starts, ends) = (client.offsets_at(&all, EARLIEST, false)?, client.offsets_at(&all, LATEST, false)?);
    let partitions = topic.partitions.iter().zip(&all).map(|(it, key)| {
        let leader = Some(it.leader_id).filter(|&id| id >= 0);
        row![it.partition_index, leader, it.replica_nodes, it.isr_nodes, starts.get(key), ends.get(key)]
    });
    let partitions = Table::new(&["partition", "leader", "replicas", "in_sync", "start", "end"], partitions);
    let resource =
        DescribeConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: name.into(), ..Default::default() };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let mut described = client.call_any(&request)?.results.pop().ok_or(Error::IncompleteResponse)?;
    if let Err(error) = check(described.error_code) {
        tracing::warn!("the settings are omitted: {error}");
    }
    described.configs.retain(|it| all_settings || it.config_source == SET_ON_TOPIC);
    described.configs.sort_by(|one, other| one.name.cmp(&other.name));
    let settings = described.configs.iter().map(|it| row![it.name, it.value, it.config_source == SET_ON_TOPIC]);
    let facts = [("topic", json!(name)), ("id", json!(topic.topic_id.to_string()))];
    Ok(output.report(
        &facts,
        &[("partitions", partitions), ("settings", Table::new(&["setting", "value", "own"], settings))],
    )?)
}

/// Validates both changes first, so that neither is made if the other would be rejected.
fn alter(
    client: &mut Client,
    name: &str,
    partitions: Option<i32>,
    set: Vec<(String, String)>,
    unset: Vec<String>,
) -> client::Result<()> {
    let set = set.into_iter().map(|(name, value)| AlterableConfig { name, config_operation: SET, value: Some(value) });
    let unset = unset.into_iter().map(|name| AlterableConfig { name, config_operation: DELETE, value: None });
    let configs: Vec<_> = set.chain(unset).collect();
    for validate_only in [true, false] {
        if !configs.is_empty() {
            let (resource_name, configs) = (name.into(), configs.clone());
            let resources = vec![AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name, configs }];
            let answer = client.call_any(&IncrementalAlterConfigsRequest { resources, validate_only })?.responses.pop();
            answer.ok_or(Error::IncompleteResponse).and_then(|it| check_with(it.error_code, it.error_message))?;
        }
        if let Some(count) = partitions {
            let topics = vec![CreatePartitionsTopic { name: name.into(), count, assignments: None }];
            let request = CreatePartitionsRequest { topics, timeout_ms: client.timeout_ms(), validate_only };
            let answer = client.call_any(&request)?.results.pop();
            answer.ok_or(Error::IncompleteResponse).and_then(|it| check_with(it.error_code, it.error_message))?;
        }
    }
    Ok(())
}

/// A user may be allowed to delete a topic but not to describe it, and an offline partition has no known offsets.
fn deletion_question(client: &mut Client, name: &str) -> Result<Vec<String>> {
    let question = format!("Delete the topic {name} and all its records, permanently?");
    let partitions = match client.topic(name, false) {
        Err(error) if error.is_denial() => return Ok(vec![question]),
        topic => topic?.partitions,
    };
    let online = partitions.iter().filter(|it| it.leader_id >= 0).map(|it| (name.to_owned(), it.partition_index));
    let online: Vec<_> = online.collect();
    let (starts, ends) = (client.offsets_at(&online, EARLIEST, false)?, client.offsets_at(&online, LATEST, false)?);
    let records: i64 = ends.iter().filter_map(|(partition, end)| Some(end - starts.get(partition)?)).sum();
    let offline = partitions.len() - online.len();
    let table = Table::new(
        &["topic", "partitions", "offline", "records_at_most"],
        [row![name, partitions.len(), offline, Some(records).filter(|_| offline == 0)]],
    );
    Ok([table.lines(), vec![question]].concat())
}

fn delete(client: &mut Client, name: &str) -> client::Result<()> {
    let request =
        DeleteTopicsRequest { topic_names: vec![name.into()], timeout_ms: client.timeout_ms(), topics: Vec::new() };
    let answer = client.call_any(&request)?.responses.pop().ok_or(Error::IncompleteResponse)?;
    check_with(answer.error_code, answer.error_message)
}
