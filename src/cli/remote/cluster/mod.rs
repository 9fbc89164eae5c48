//! `ringmill cluster`.

mod offline;
mod plan;
mod reachability;
mod reassign;
mod rebalance;
mod salvage;
mod status;
mod throttle;
mod view;

use anyhow::{Context, Result, ensure};
use clap::{Subcommand, value_parser};
use serde_json::json;

use self::offline::UncleanElection;
use self::rebalance::ReassignOptions;
use self::view::{ClusterView, unknown_node};
use crate::cli::client::{Client, check_with};
use crate::cli::output::Output;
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
    /// Bring back coordinators whose only replica is corrupt. It shows what would be lost, and asks first
    ///
    /// A batch with one flipped bit is restored, and any other corrupt batch is dropped. Without a terminal it only
    /// shows the list and fails, unless you add --yes.
    Salvage {
        /// Accept the listed losses without being asked
        #[arg(short, long)]
        yes: bool,
    },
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
            Self::Salvage { yes } => salvage::run(client, output, yes).context("cannot salvage"),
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

fn remove(client: &mut Client, node: i32) -> Result<()> {
    let view = ClusterView::of(client)?;
    let (known, replicas) = (view.nodes.get(&node).ok_or_else(unknown_node)?, view.replicas_on(node));
    ensure!(replicas == 0, "it has {replicas} replicas; run `ringmill cluster drain {node}` first");
    ensure!(!known.is_live, "it is running as a broker; stop it first");
    let response = client.call_any(&UnregisterBrokerRequest { broker_id: node })?;
    Ok(check_with(response.error_code, response.error_message)?)
}
