//! The fault model. Any number of processes may crash and networks fail at once. But only one node at a time may lose
//! data, and the next only once that node is back in every ISR and in the quorum. All replicas may be corrupt at once,
//! in different batches. A standalone node may lose everything that it has not fsynced. So may all nodes at once, if
//! every log fsyncs before it acknowledges.

use std::collections::BTreeMap;

use super::client::Client;
use super::shape::PARTITIONS;
use crate::model::{NodeId, Uuid};
use crate::protocol::wire::describe_quorum::PartitionData;
use crate::testing::scenarios::cluster::harness::{describe_quorum, node_of, nodes_of};
use crate::testing::scenarios::cluster::{Cluster, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LossKind {
    Power,
    /// The next fsync fails, and loses the data that it was to persist.
    Fsync,
    /// The file system shuts down and is remounted, without a reboot.
    Mount,
    PowerEverywhere,
    /// Some blocks of a partition's files cannot be read.
    Reads,
    /// One byte of a partition's files is flipped.
    Byte,
    /// One byte is flipped on each replica of a partition, in different batches.
    ByteEverywhere,
    /// All log directories are emptied, or only the one with the metadata log.
    Wipe,
    /// The disk of another log directory fails, and is later repaired, replaced or removed.
    FailLogDir,
    /// A log directory is removed from `log.dirs` or added to it, with whatever it held before.
    ToggleLogDir,
}

pub struct LossModel {
    syncs_everything: bool,
    /// The nodes that are not known to have recovered, each with its worst loss.
    unrecovered: BTreeMap<NodeId, LossKind>,
    /// The former directory id of each wiped voter.
    former_dirs: BTreeMap<NodeId, Uuid>,
}

impl LossModel {
    pub fn new(syncs_everything: bool) -> Self {
        Self { syncs_everything, unrecovered: BTreeMap::new(), former_dirs: BTreeMap::new() }
    }

    /// Whether the model allows this loss now. If so, the loss is recorded as having happened.
    pub async fn admit(&mut self, cluster: &Cluster, client: &mut Client, loss: LossKind, node: NodeId) -> bool {
        let is_standalone = cluster.nodes().len() == 1;
        let is_harmless = |loss| {
            (self.syncs_everything && loss <= LossKind::PowerEverywhere) || (is_standalone && loss <= LossKind::Reads)
        };
        let voters = cluster.nodes().into_iter().filter(|&node| cluster[node].config.cluster.is_controller).count();
        let wipes_voter = loss == LossKind::Wipe && cluster[node].config.cluster.is_controller;
        let has_copies = cluster.brokers().len() >= 3 && (voters >= 3 || !wipes_voter);
        if !is_harmless(loss) && (loss == LossKind::PowerEverywhere || !has_copies) {
            return false;
        }
        let victims = match loss {
            LossKind::PowerEverywhere => cluster.nodes(),
            LossKind::ByteEverywhere => cluster.brokers(),
            _ => vec![node],
        };
        for (other, suffered) in self.unrecovered.clone() {
            let may_overlap = is_harmless(loss) && is_harmless(suffered) || victims == [other] && !wipes_voter;
            if !may_overlap {
                if self.check_recovery(cluster, client, other, suffered).await.is_none() {
                    return false;
                }
                self.unrecovered.remove(&other);
                // The cache may have hidden a bad block from the reads.
                cluster[other].machine.clear_read_errors();
            }
        }
        if wipes_voter {
            let Some(dir) = quorum(client).await.and_then(|quorum| voter_dir_id(&quorum, node)) else { return false };
            self.former_dirs.insert(node, dir);
        }
        for victim in victims {
            self.unrecovered.entry(victim).and_modify(|worst| *worst = loss.max(*worst)).or_insert(loss);
        }
        true
    }

    async fn check_recovery(&self, cluster: &Cluster, client: &mut Client, node: NodeId, loss: LossKind) -> Option<()> {
        (cluster[node].is_serving() && !cluster[node].log_dirs.has_offline()).then_some(())?;
        if let Some(former) = self.former_dirs.get(&node) {
            voter_dir_id(&quorum(client).await?, node).filter(|dir| dir != former)?;
        }
        if !cluster[node].config.cluster.is_broker {
            return Some(());
        }
        // Corruption stays undetected until it is read, so read everything first.
        if loss >= LossKind::Byte {
            let metadata = client.metadata(node.0).await?;
            for partition in PARTITIONS {
                client.update_view(partition, node.0, &metadata)?;
                for replica in client.view(partition)?.replicas.into_iter().filter(|&it| node_of(it) == node) {
                    client.read_replica(partition, replica).await.ok()?;
                }
            }
        }
        // A successful read may have detected corruption next to its records, which makes the replica leave the ISR.
        if (LossKind::Reads..LossKind::Wipe).contains(&loss) {
            client.host.sleep(SECOND / 2).await;
        }
        // Any other node's metadata could predate the loss.
        let metadata = client.metadata(node.0).await?;
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        let is_behind = partitions
            .any(|it| nodes_of(&it.replica_nodes).contains(&node) && !nodes_of(&it.isr_nodes).contains(&node));
        (!is_behind).then_some(())
    }

    /// Checks that every wiped voter has rejoined the quorum.
    pub async fn check_voters(&self, client: &mut Client) -> Result<(), String> {
        for (&node, former) in &self.former_dirs {
            let quorum = quorum(client).await.ok_or("the quorum is not described")?;
            let dir = voter_dir_id(&quorum, node).filter(|dir| dir != former);
            dir.ok_or_else(|| format!("node {node} does not vote again: {quorum:?}"))?;
        }
        Ok(())
    }
}

async fn quorum(client: &mut Client) -> Option<PartitionData> {
    let broker = client.any_node().0;
    let mut response = client.call(broker, 2, &describe_quorum()).await?;
    client.succeeded(broker, "DescribeQuorum", response.error_code).then_some(())?;
    response.topics.pop()?.partitions.pop().filter(|it| client.succeeded(broker, "DescribeQuorum", it.error_code))
}

/// The directory id of a voter, if the node appears exactly once in the voter set.
fn voter_dir_id(quorum: &PartitionData, node: NodeId) -> Option<Uuid> {
    let mut voters = quorum.current_voters.iter().filter(|voter| voter.replica_id == node.0);
    voters.next().filter(|_| voters.next().is_none()).map(|voter| voter.replica_directory_id)
}
