//! `ringmill cluster`.

mod offline;
mod plan;
mod reachability;
mod reassign;
mod status;
mod view;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, value_parser};
use serde_json::json;

use self::offline::UncleanElection;
use self::plan::Planner;
use self::reassign::{Move, brokers};
use self::view::ClusterView;
use crate::cli::client::{Client, check_with};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};
use crate::model::Uuid;
use crate::protocol::wire::add_raft_voter::AddRaftVoterRequest;
use crate::protocol::wire::remove_raft_voter::RemoveRaftVoterRequest;
use crate::protocol::wire::unregister_broker::UnregisterBrokerRequest;

#[derive(Subcommand)]
pub enum Command {
    /// Show the nodes, the quorum and the partitions' health. Exits with 7 if any is unhealthy
    Status,
    /// Spread replicas and leaders evenly over the live nodes and their cores
    Rebalance(ReassignOptions),
    /// Move every replica off a node, which may be down
    Drain {
        #[arg(value_parser = value_parser!(i32).range(0..))]
        node: i32,
        #[command(flatten)]
        pace: ReassignOptions,
    },
    /// Cancel the reassignments in progress
    Cancel,
    /// Give lost partitions the longest log among their live replicas. Committed records that it lacks are lost
    ElectUnclean(UncleanElection),
    /// Unregister a broker that is drained and stopped
    Remove {
        #[arg(value_parser = value_parser!(i32).range(0..))]
        node: i32,
    },
    /// Add a running node that has the role `controller` to the quorum's voters
    AddVoter {
        #[arg(value_parser = value_parser!(i32).range(0..))]
        node: i32,
    },
    /// Remove a node from the quorum's voters
    RemoveVoter {
        #[arg(value_parser = value_parser!(i32).range(0..))]
        node: i32,
    },
}

#[derive(Args)]
pub struct ReassignOptions {
    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
    /// How many partitions move at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    parallel: u16,
}

impl Command {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let done = |sentence: String, node| Ok(output.done(&sentence, json!({ "node": node }))?);
        match self {
            Self::Status => status::run(client, output),
            Self::Rebalance(pace) => pace.run(client, output, None).context("cannot rebalance"),
            Self::Drain { node, pace } => {
                pace.run(client, output, Some(node)).with_context(|| format!("cannot drain node {node}"))
            }
            Self::Cancel => {
                let count = reassign::cancel(client).context("cannot cancel")?;
                Ok(output.done(
                    &format!("No reassignment is in progress (cancelled: {count})."),
                    json!({ "partitions": count }),
                )?)
            }
            Self::ElectUnclean(election) => election.run(client, output).context("cannot elect leaders"),
            Self::Remove { node } => {
                remove(client, node).with_context(|| format!("cannot remove node {node}"))?;
                done(format!("Node {node} is no longer a broker."), node)
            }
            Self::AddVoter { node } => {
                let (voter_id, timeout_ms) = (node, client.timeout_ms());
                let request = AddRaftVoterRequest { cluster_id: None, voter_id, timeout_ms, ..Default::default() };
                client
                    .retry(|client| {
                        client.call_any(&request).and_then(|it| check_with(it.error_code, it.error_message))
                    })
                    .with_context(|| format!("cannot add node {node} as a voter"))?;
                done(format!("Node {node} is a voter."), node)
            }
            Self::RemoveVoter { node } => {
                let request =
                    RemoveRaftVoterRequest { cluster_id: None, voter_id: node, voter_directory_id: Uuid::ZERO };
                client
                    .retry(|client| {
                        client.call_any(&request).and_then(|it| check_with(it.error_code, it.error_message))
                    })
                    .with_context(|| format!("cannot remove node {node} as a voter"))?;
                done(format!("Node {node} is no longer a voter."), node)
            }
        }
    }
}

impl ReassignOptions {
    /// A drain replans until nothing is left, because new topics may be placed on the node meanwhile.
    fn run(&self, client: &mut Client, output: Output, drained: Option<i32>) -> Result<()> {
        let (mut partitions, mut copies) = (0, 0);
        loop {
            reassign::await_others(client)?;
            let view = ClusterView::of(client)?;
            drained.map_or(Ok(()), |node| check_all_topics_visible(client, &view, node))?;
            let moves = plan(&view, drained)?;
            if self.dry_run {
                let rows = moves
                    .iter()
                    .map(|it| row![it.to.topic, it.to.index, brokers(&it.from), brokers(&it.to), it.copies()]);
                return Ok(output.table(&Table::new(&["topic", "partition", "from", "to", "copies"], rows))?);
            }
            reassign::execute(client, &moves, self.parallel.into())?;
            partitions += moves.len();
            copies += moves.iter().map(Move::copies).sum::<usize>();
            if moves.is_empty() || drained.is_none() {
                break;
            }
        }
        reassign::elect_preferred(client)?;
        let result = drained.map_or("The cluster is balanced".into(), |node| format!("Node {node} has no replicas"));
        let sentence = format!("{result} (partitions changed: {partitions}, replicas copied: {copies}).");
        Ok(output.done(&sentence, json!({ "partitions": partitions, "copies": copies }))?)
    }
}

fn plan(view: &ClusterView, drained: Option<i32>) -> Result<Vec<Move>> {
    let (mut sites, before) = (view.node_infos(), view.placement());
    let mut after = before.clone();
    match drained {
        Some(node) if !view.nodes.contains_key(&node) && view.replicas_on(node) == 0 => return Err(unknown().into()),
        Some(node) => {
            sites.remove(&node);
            Planner::new(&sites, &mut after).drain(node)?;
        }
        None => Planner::new(&sites, &mut after).rebalance(),
    }
    Ok(Move::between(before, after))
}

/// Metadata omits the topics that the user may not describe, and a drain would leave them behind.
fn check_all_topics_visible(client: &mut Client, view: &ClusterView, node: i32) -> Result<()> {
    let Some(node) = view.nodes.get(&node).filter(|node| node.is_live) else { return Ok(()) };
    let dirs = node.log_dirs(client)?;
    let mut stored = dirs.iter().flatten().flat_map(|dir| &dir.topics);
    let is_seen = stored.all(|stored| view.topics.iter().any(|topic| topic.name.as_ref() == Some(&stored.name)));
    ensure!(is_seen, "it stores a topic that this user may not describe, or that is just being created or deleted");
    Ok(())
}

fn unknown() -> Failure {
    Failure(Status::NotFound, "there is no such broker".into())
}

fn remove(client: &mut Client, node: i32) -> Result<()> {
    let view = ClusterView::of(client)?;
    let (known, replicas) = (view.nodes.get(&node).ok_or_else(unknown)?, view.replicas_on(node));
    ensure!(replicas == 0, "it has {replicas} replicas; run `ringmill cluster drain {node}` first");
    ensure!(!known.is_live, "it is running as a broker; stop it first");
    let response = client.call_any(&UnregisterBrokerRequest { broker_id: node })?;
    Ok(check_with(response.error_code, response.error_message)?)
}
