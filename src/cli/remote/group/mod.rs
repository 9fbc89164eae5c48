//! `ringmill group`.

mod describe;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::json;

use self::describe::{Described, describe};
use super::kafka_flags::{GroupArg, ResetTarget};
use super::lag::{self, LogRanges};
use crate::cli::client::{self, Client, Error, StartOffset, TopicPartition, check};
use crate::cli::confirmation::Confirmation;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};
use crate::protocol::wire::code;
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::list_groups::{ListGroupsRequest, ListedGroup};

#[derive(Subcommand)]
pub enum Command {
    /// List the groups
    #[command(long_flag_alias = "list")]
    List,
    /// Show how far a group is behind in each partition, and which members read it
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
        /// If there is no such group, create a share group, and not a consumer group
        #[arg(long)]
        share: bool,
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

impl Command {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let about = |verb: &str, name: &str| format!("cannot {verb} the group {name:?}");
        match self {
            Self::List => list(client, output),
            Self::Lag(group) => lag(client, output, group.name()).with_context(|| about("describe", group.name())),
            Self::Reset { group, target, topics, share, dry_run, execute, confirmation, all_topics: _ } => {
                let lacks_execute = target.needs_execute() && !execute && !dry_run;
                if lacks_execute {
                    tracing::warn!("nothing is changed without --execute");
                }
                let confirmation = (!dry_run && !lacks_execute).then_some(confirmation);
                reset(client, output, group.name(), target.offset(), topics, share, confirmation)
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

/// The lag of a listed group, over all its topics.
pub fn total_lag(client: &mut Client, group: &ListedGroup, ranges: &LogRanges) -> client::Result<i64> {
    if group.group_type.eq_ignore_ascii_case("share") {
        return Ok(client.share_offsets(&group.group_id)?.values().filter_map(|offset| offset.lag).sum());
    }
    Ok(ranges.total_lag(&client.committed(&group.group_id, false)?))
}

fn lag(client: &mut Client, output: Output, group: &str) -> Result<()> {
    let described = describe(client, group)?;
    let (lag, table) = if described.is_share {
        share_lag(client, group, &described)?
    } else {
        consumer_lag(client, group, &described)?
    };
    let facts = [
        ("group", json!(group)),
        ("state", json!(described.state)),
        ("members", json!(described.members)),
        ("lag", json!(lag)),
    ];
    Ok(output.report(&facts, &[("partitions", table)])?)
}

/// Adds the other partitions of the same topics, and looks up where they all start and end.
fn whole_topics<'a>(
    client: &mut Client,
    partitions: impl Iterator<Item = &'a TopicPartition>,
) -> client::Result<(BTreeSet<TopicPartition>, LogRanges)> {
    let mut partitions = BTreeSet::from_iter(partitions.cloned());
    let topics = Vec::from_iter(BTreeSet::from_iter(partitions.iter().map(|(topic, _)| topic.clone())));
    let all = lag::partitions_of(client.metadata(Some(&topics))?.topics);
    let ranges = LogRanges::fetch(client, &all)?;
    partitions.extend(all);
    Ok((partitions, ranges))
}

fn consumer_lag(client: &mut Client, group: &str, described: &Described) -> client::Result<(i64, Table)> {
    let committed = client.committed(group, false)?;
    let (partitions, ranges) = whole_topics(client, committed.keys().chain(described.readers.keys()))?;
    let lag = |partition| ranges.lag(partition, &committed);
    let rows = partitions.iter().map(|it| {
        let (reader, host) = described.readers_of(it).last().cloned().unzip();
        row![it.0, it.1, committed.get(it), ranges.ends.get(it), lag(it), reader, host]
    });
    let table = Table::new(&["topic", "partition", "committed", "end", "lag", "client", "host"], rows);
    Ok((partitions.iter().filter_map(lag).sum(), table))
}

fn share_lag(client: &mut Client, group: &str, described: &Described) -> client::Result<(i64, Table)> {
    let offsets = client.share_offsets(group)?;
    let (partitions, ranges) = whole_topics(client, offsets.keys().chain(described.readers.keys()))?;
    let rows = partitions.iter().map(|it| {
        let offset = offsets.get(it).copied().unwrap_or_default();
        row![it.0, it.1, offset.start, ranges.ends.get(it), offset.lag, described.readers_of(it).len()]
    });
    let table = Table::new(&["topic", "partition", "start", "end", "lag", "members"], rows);
    Ok((offsets.values().filter_map(|offset| offset.lag).sum(), table))
}

/// The committed offsets, or a share group's start offsets. A share-partition may have none yet.
fn offsets(client: &mut Client, group: &str, is_share: bool) -> client::Result<BTreeMap<TopicPartition, Option<i64>>> {
    Ok(match is_share {
        true => client.share_offsets(group)?.into_iter().map(|(it, offset)| (it, offset.start)).collect(),
        false => client.committed(group, false)?.into_iter().map(|(it, offset)| (it, Some(offset))).collect(),
    })
}

fn deletion_question(client: &mut Client, group: &str) -> Result<Vec<String>> {
    let is_share = describe(client, group)?.is_share;
    let rows = offsets(client, group, is_share)?.into_iter().map(|((topic, index), offset)| row![topic, index, offset]);
    let columns = if is_share { &["topic", "partition", "start"] } else { &["topic", "partition", "committed"] };
    let question = format!("Delete the group {group} and these offsets, permanently?");
    Ok([Table::new(columns, rows).lines(), vec![question]].concat())
}

/// Without `confirmation` it is a dry run.
fn reset(
    client: &mut Client,
    output: Output,
    group: &str,
    to: StartOffset,
    topics: Vec<String>,
    wants_share: bool,
    confirmation: Option<Confirmation>,
) -> Result<()> {
    let (is_share, before) = match describe(client, group) {
        Ok(described) if described.members > 0 => return Err(Error::from_code(code::NON_EMPTY_GROUP).into()),
        Ok(described) => {
            ensure!(described.is_share || !wants_share, "it exists, and is not a share group");
            (described.is_share, offsets(client, group, described.is_share)?)
        }
        Err(error) if error.code() == Some(code::GROUP_ID_NOT_FOUND) => (wants_share, BTreeMap::new()),
        Err(error) => return Err(error.into()),
    };
    let mut partitions = Vec::new();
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
        if is_share { client.alter_share_offsets(group, &after) } else { client.commit(group, None, &after) }?;
    }
    Ok(output.table(&table)?)
}
