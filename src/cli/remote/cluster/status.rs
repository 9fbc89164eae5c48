//! `ringmill cluster status`.

use anyhow::Result;
use serde_json::json;

use super::view::ClusterView;
use super::{offline, reachability, reassign};
use crate::cli::client::{self, Client, Error, check, check_with};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};
use crate::cluster::controller::METADATA_TOPIC;
use crate::protocol::wire::code::KAFKA_STORAGE_ERROR;
use crate::protocol::wire::describe_log_dirs::DescribeLogDirsResult;
use crate::protocol::wire::describe_quorum::{DescribeQuorumRequest, PartitionData, ReplicaState, asked};

pub fn run(client: &mut Client, output: Output) -> Result<()> {
    let (view, quorum) = (ClusterView::of(client)?, quorum(client));
    let offline = view.partitions().filter(|(_, it)| it.leader_id < 0).count();
    let under_replicated = view.partitions().filter(|(_, it)| it.isr_nodes.len() < it.replica_nodes.len()).count();
    let facts = [
        ("cluster", json!(view.cluster_id)),
        ("topics", json!(view.topics.len())),
        ("partitions", json!(view.partitions().count())),
        ("under_replicated", json!(under_replicated)),
        ("offline", json!(offline)),
        ("moving", json!(quorum.as_ref().ok().and_then(|_| reassign::in_progress(client).ok()).map(|it| it.len()))),
    ];
    let unreachable = reachability::check(client, &view);
    let mut offline_dirs = Vec::new();
    let nodes = view.nodes.iter().map(|(&id, node)| {
        let led = view.partitions().filter(|(_, it)| it.leader_id >= 0 && view.node_of(it.leader_id) == id).count();
        let missing = unreachable.iter().filter(|it| it.node == id).count();
        let dirs = (node.is_live && missing == 0).then(|| node.log_dirs(client).ok()).flatten();
        let failed = dirs.iter().flatten().take(1).flatten().filter(|dir| dir.error_code == KAFKA_STORAGE_ERROR);
        offline_dirs.extend(failed.map(|dir| row![dir.log_dir, id]));
        let (stored, free) = dirs.as_deref().map(disk_usage).unzip();
        // Without a quorum nobody fences a dead node, so the metadata still calls it live.
        let state = match node.is_live {
            true if missing == node.addresses.len() => "unreachable",
            true => "live",
            false => "down",
        };
        row![id, state, node.addresses[0], node.rack, node.cores, led, view.replicas_on(id), stored, free]
    });
    let columns = &["node", "state", "address", "rack", "cores", "leaders", "replicas", "stored_bytes", "free_bytes"];
    let nodes = Table::new(columns, nodes);
    let members = Table::new(&["quorum_member", "role", "lag"], quorum.iter().flat_map(members));
    let leaderless = offline::list(client, &view)?;
    let offline_dir_count = offline_dirs.len();
    output.report(
        &facts,
        &[
            ("nodes", nodes),
            ("quorum", members),
            ("offline_log_dirs", Table::new(&["offline_log_dir", "node"], offline_dirs)),
            ("offline_partitions", offline::table(&leaderless)),
            ("unreachable", reachability::table(&unreachable)),
        ],
    )?;

    let down = view.nodes.values().filter(|node| !node.is_live).count();
    let counts = [
        (down, "nodes down"),
        (quorum.as_ref().map_or(0, silent_voters), "voters silent"),
        (offline_dir_count, "log directories offline"),
        (under_replicated, "partitions under-replicated"),
        (offline, "partitions offline"),
    ];
    let mut problems: Vec<_> =
        counts.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{what}: {count}")).collect();
    problems.extend(offline::problems(&leaderless));
    problems.extend(reachability::problems(&view, &unreachable));
    problems.extend(quorum.err().filter(|error| !error.is_denial()).map(|error| format!("the quorum: {error}")));
    if problems.is_empty() { Ok(()) } else { Err(Failure(Status::Unhealthy, problems.join("; ")).into()) }
}

fn quorum(client: &mut Client) -> client::Result<PartitionData> {
    let partitions = vec![asked::PartitionData { partition_index: 0 }];
    let topics = vec![asked::TopicData { topic_name: METADATA_TOPIC.into(), partitions }];
    let mut response = client.call_any(&DescribeQuorumRequest { topics })?;
    check_with(response.error_code, response.error_message)?;
    let log = response.topics.pop().and_then(|mut topic| topic.partitions.pop()).ok_or(Error::IncompleteResponse)?;
    check(log.error_code).map(|()| log)
}

/// Counts the voters that have not fetched recently. A dedicated controller shows up only here.
fn silent_voters(quorum: &PartitionData) -> usize {
    const SILENCE_MS_MAX: i64 = 3000;
    let heard = quorum.current_voters.iter().map(|voter| voter.last_fetch_timestamp);
    let now = heard.clone().max().unwrap_or(0);
    heard.filter(|heard| now - heard > SILENCE_MS_MAX).count()
}

fn members(quorum: &PartitionData) -> Vec<Vec<serde_json::Value>> {
    let member = |it: &ReplicaState, role| {
        let role = if it.replica_id == quorum.leader_id { "leader" } else { role };
        row![it.replica_id, role, (quorum.high_watermark - it.log_end_offset).max(0)]
    };
    let voters = quorum.current_voters.iter().map(|it| member(it, "voter"));
    voters.chain(quorum.observers.iter().map(|it| member(it, "observer"))).collect()
}

/// The bytes that the node's cores store, and the bytes free on its disks.
fn disk_usage(brokers: &[Vec<DescribeLogDirsResult>]) -> (i64, i64) {
    let (mut stored, mut free) = (0, 0);
    for dirs in brokers {
        let partitions = dirs.iter().flat_map(|dir| &dir.topics).flat_map(|topic| &topic.partitions);
        stored += partitions.map(|it| it.partition_size).sum::<i64>();
        free = dirs.iter().filter(|dir| !dir.shares_file_system).map(|dir| dir.usable_bytes.max(0)).sum();
    }
    (stored, free)
}
