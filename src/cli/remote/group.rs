//! `ringmill group`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::json;

use super::kafka_flags::{GroupArg, ResetTarget};
use super::lag::{self, LogRanges};
use crate::cli::client::{self, Client, Error, StartOffset, TopicPartition, check, check_with};
use crate::cli::confirmation::Confirmation;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};
use crate::protocol::wire::code;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_describe::ConsumerGroupDescribeRequest;
use crate::protocol::wire::group::consumer_protocol::{Assignment, PROTOCOL_TYPE};
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::describe_groups::DescribeGroupsRequest;
use crate::protocol::wire::group::list_groups::{ListGroupsRequest, ListedGroup};

#[derive(Subcommand)]
pub enum Command {
    /// List the groups
    #[command(long_flag_alias = "list")]
    List,
    /// Show how far a group is behind in each partition, and which member reads it
    #[command(alias = "describe", long_flag_alias = "describe")]
    Lag(GroupArg),
    /// Move the offsets of a group that has no members
    #[command(long_flag_alias = "reset-offsets")]
    Reset {
        #[command(flatten)]
        group: GroupArg,
        #[command(flatten)]
        target: ResetTarget,
        /// Separated by commas [default: the topics in which it has offsets]
        #[arg(short, long, alias = "topic", value_name = "NAMES", value_delimiter = ',')]
        topics: Vec<String>,
        /// Kafka's name for the default of `--topics`
        #[arg(long, hide = true, conflicts_with = "topics")]
        all_topics: bool,
        /// Show the new offsets, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[arg(long, hide = true, conflicts_with = "dry_run")]
        execute: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete a group that has no members, and its offsets
    #[command(long_flag_alias = "delete")]
    Delete {
        #[command(flatten)]
        group: GroupArg,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

/// A described group, of either protocol.
struct Described {
    state: String,
    members: usize,
    /// The client id and host of each partition's consumer.
    readers: BTreeMap<TopicPartition, (String, String)>,
}

impl Command {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let about = |verb: &str, name: &str| format!("cannot {verb} the group {name:?}");
        match self {
            Self::List => list(client, output),
            Self::Lag(group) => lag(client, output, group.name()).with_context(|| about("describe", group.name())),
            Self::Reset { group, target, topics, dry_run, execute, confirmation, all_topics: _ } => {
                let lacks_execute = target.needs_execute() && !execute && !dry_run;
                if lacks_execute {
                    tracing::warn!("nothing is changed without --execute");
                }
                let confirmation = (!dry_run && !lacks_execute).then_some(confirmation);
                reset(client, output, group.name(), target.offset(), topics, confirmation)
                    .with_context(|| about("reset", group.name()))
            }
            Self::Delete { group, confirmation } => {
                let group = group.name().to_owned();
                confirmation
                    .ask(output, || deletion_question(client, &group))
                    .with_context(|| about("delete", &group))?;
                let request = DeleteGroupsRequest { groups_names: vec![group.clone()] };
                let deleted = client.call_coordinator(&group, &request, |mut response| {
                    check(response.results.pop().ok_or(Error::IncompleteResponse)?.error_code)
                });
                deleted.with_context(|| about("delete", &group))?;
                Ok(output.done(&format!("Deleted {group}."), json!({ "group": group }))?)
            }
        }
    }
}

/// Lists all groups, by id.
pub fn all(client: &mut Client) -> client::Result<BTreeMap<String, ListedGroup>> {
    client.retry(|client| {
        let mut groups = BTreeMap::new();
        for broker in client.metadata(Some(&[]))?.brokers {
            let listed = client.call(broker.node_id, &ListGroupsRequest::default())?;
            check(listed.error_code)?;
            groups.extend(listed.groups.into_iter().map(|group| (group.group_id.clone(), group)));
        }
        Ok(groups)
    })
}

fn list(client: &mut Client, output: Output) -> Result<()> {
    let rows = all(client)?.into_values().map(|it| row![it.group_id, it.group_state, it.group_type.to_lowercase()]);
    Ok(output.table(&Table::new(&["group", "state", "protocol"], rows))?)
}

fn describe(client: &mut Client, group: &str) -> client::Result<Described> {
    let request = ConsumerGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
    let modern = client.call_coordinator(group, &request, |mut response| {
        let (found, mut readers) = (response.groups.pop().ok_or(Error::IncompleteResponse)?, BTreeMap::new());
        check_with(found.error_code, found.error_message)?;
        for member in &found.members {
            for topic in &member.assignment.topic_partitions {
                let reader = || (member.client_id.clone(), member.client_host.clone());
                readers.extend(topic.partitions.iter().map(|&index| ((topic.topic_name.clone(), index), reader())));
            }
        }
        Ok(Described { state: found.group_state, members: found.members.len(), readers })
    });
    match modern {
        Err(
            Error::Unsupported(_) | Error::Broker { code: code::GROUP_ID_NOT_FOUND | code::UNSUPPORTED_VERSION, .. },
        ) => describe_classic(client, group),
        other => other,
    }
}

fn describe_classic(client: &mut Client, group: &str) -> client::Result<Described> {
    let request = DescribeGroupsRequest { groups: vec![group.into()], ..Default::default() };
    client.call_coordinator(group, &request, |mut response| {
        let (found, mut readers) = (response.groups.pop().ok_or(Error::IncompleteResponse)?, BTreeMap::new());
        check(if found.error_code == 0 && found.group_state == "Dead" {
            code::GROUP_ID_NOT_FOUND
        } else {
            found.error_code
        })?;
        for member in found.members.iter().filter(|_| found.protocol_type == PROTOCOL_TYPE) {
            // During a rebalance the assignment is empty.
            for topic in Assignment::from_versioned(&member.member_assignment).unwrap_or_default().assigned_partitions {
                let reader = || (member.client_id.clone(), member.client_host.clone());
                readers.extend(topic.partitions.iter().map(|&index| ((topic.topic.clone(), index), reader())));
            }
        }
        Ok(Described { state: found.group_state, members: found.members.len(), readers })
    })
}

fn lag(client: &mut Client, output: Output, group: &str) -> Result<()> {
    let (described, committed) = (describe(client, group)?, client.committed(group, false)?);
    let mut partitions = BTreeSet::from_iter(committed.keys().chain(described.readers.keys()).cloned());
    let topics = Vec::from_iter(BTreeSet::from_iter(partitions.iter().map(|(topic, _)| topic.clone())));
    let all = lag::partitions_of(client.metadata(Some(&topics))?.topics);
    let ranges = LogRanges::fetch(client, &all)?;
    partitions.extend(all);
    let (ends, lag) = (&ranges.ends, |partition| ranges.lag(partition, &committed));
    let rows = partitions.iter().map(|it| {
        let (reader, host) = described.readers.get(it).cloned().unzip();
        row![it.0, it.1, committed.get(it), ends.get(it), lag(it), reader, host]
    });
    let facts = [
        ("group", json!(group)),
        ("state", json!(described.state)),
        ("members", json!(described.members)),
        ("lag", json!(partitions.iter().filter_map(lag).sum::<i64>())),
    ];
    let table = Table::new(&["topic", "partition", "committed", "end", "lag", "client", "host"], rows);
    Ok(output.report(&facts, &[("partitions", table)])?)
}

fn deletion_question(client: &mut Client, group: &str) -> Result<Vec<String>> {
    describe(client, group)?;
    let rows = client.committed(group, false)?.into_iter().map(|((topic, index), offset)| row![topic, index, offset]);
    let question = format!("Delete the group {group} and these offsets, permanently?");
    Ok([Table::new(&["topic", "partition", "committed"], rows).lines(), vec![question]].concat())
}

/// Without `confirmation` it is a dry run.
fn reset(
    client: &mut Client,
    output: Output,
    group: &str,
    to: StartOffset,
    topics: Vec<String>,
    confirmation: Option<Confirmation>,
) -> Result<()> {
    match describe(client, group) {
        Ok(described) if described.members > 0 => return Err(Error::from_code(code::NON_EMPTY_GROUP).into()),
        Err(error) if error.code() != Some(code::GROUP_ID_NOT_FOUND) => return Err(error.into()),
        _ => {}
    }
    let (before, mut partitions) = (client.committed(group, false)?, Vec::new());
    let known = before.keys().map(|(topic, _)| topic.clone()).filter(|_| topics.is_empty()).collect();
    for name in BTreeSet::from_iter([known, topics].concat()) {
        let topic = client.topic(&name, false).with_context(|| format!("the topic {name:?}"))?;
        partitions.extend(topic.partitions.iter().map(|it| (name.clone(), it.partition_index)));
    }
    if partitions.is_empty() {
        return Err(Failure(Status::NotFound, "it has no offsets; name its topics with --topics".into()).into());
    }
    let after = client.offsets_for(&partitions, to, false)?;
    let rows = after.iter().map(|(it, offset)| row![it.0, it.1, before.get(it), offset]);
    let table = Table::new(&["topic", "partition", "before", "after"], rows);
    if let Some(confirmation) = confirmation {
        let question = format!("Move these offsets of the group {group}?");
        confirmation.ask(output, || Ok([table.lines(), vec![question]].concat()))?;
        client.commit(group, None, &after)?;
    }
    Ok(output.table(&table)?)
}
