//! The fault model. Processes may crash and networks fail in any number at once. But only one node at a time may lose
//! data, and the next only when that one is back in every ISR and in the quorum. Every replica may be corrupt at once,
//! in different batches. A lone node may lose all that it has not synced, and so may every node at once if every log
//! syncs before it acknowledges.

use std::collections::BTreeMap;

use super::client::Client;
use super::shape::PARTITIONS;
use crate::model::{NodeId, Uuid};
use crate::protocol::wire::describe_quorum::PartitionData;
use crate::testing::scenarios::cluster::harness::{describe_quorum, node_of, nodes_of};
use crate::testing::scenarios::cluster::{Cluster, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Power,
    /// The next fsync fails, and loses what it was to sync.
    Fsync,
    /// The file system shuts down and is mounted again, without a reboot.
    Mount,
    PowerEverywhere,
    /// Some blocks of a partition's files cannot be read.
    Reads,
    /// One byte of a partition's files is flipped.
    Byte,
    /// One is flipped on each replica of a partition, in different batches.
    ByteEverywhere,
    Folder,
}

pub struct Losses {
    syncs_everything: bool,
    /// The nodes that are not known to have recovered, each with the worst that it has suffered.
    open: BTreeMap<NodeId, Loss>,
    /// The folder by which each wiped voter used to vote.
    former_folders: BTreeMap<NodeId, Uuid>,
}

impl Losses {
    pub fn new(syncs_everything: bool) -> Self {
        Self { syncs_everything, open: BTreeMap::new(), former_folders: BTreeMap::new() }
    }

    /// Whether the model allows a loss now. If so, it is taken to happen.
    pub async fn admit(&mut self, cluster: &Cluster, client: &mut Client, loss: Loss, node: NodeId) -> bool {
        let is_lone = cluster.nodes().len() == 1;
        let is_harmless =
            |loss| (self.syncs_everything && loss <= Loss::PowerEverywhere) || (is_lone && loss <= Loss::Reads);
        let voters = cluster.nodes().into_iter().filter(|&node| cluster[node].config.cluster.is_controller).count();
        let wipes_voter = loss == Loss::Folder && cluster[node].config.cluster.is_controller;
        let has_copies = cluster.brokers().len() >= 3 && (voters >= 3 || !wipes_voter);
        if !is_harmless(loss) && (loss == Loss::PowerEverywhere || !has_copies) {
            return false;
        }
        let victims = match loss {
            Loss::PowerEverywhere => cluster.nodes(),
            Loss::ByteEverywhere => cluster.brokers(),
            _ => vec![node],
        };
        for (other, suffered) in self.open.clone() {
            let may_overlap = is_harmless(loss) && is_harmless(suffered) || victims == [other] && !wipes_voter;
            if !may_overlap {
                if self.check_recovery(cluster, client, other, suffered).await.is_none() {
                    return false;
                }
                self.open.remove(&other);
            }
        }
        if wipes_voter {
            let Some(folder) = quorum(client).await.and_then(|quorum| folder_of(&quorum, node)) else { return false };
            self.former_folders.insert(node, folder);
        }
        for victim in victims {
            self.open.entry(victim).and_modify(|worst| *worst = loss.max(*worst)).or_insert(loss);
        }
        true
    }

    async fn check_recovery(&self, cluster: &Cluster, client: &mut Client, node: NodeId, loss: Loss) -> Option<()> {
        cluster[node].is_serving().then_some(())?;
        if let Some(former) = self.former_folders.get(&node) {
            folder_of(&quorum(client).await?, node).filter(|folder| folder != former)?;
        }
        if !cluster[node].config.cluster.is_broker {
            return Some(());
        }
        // Damage that nobody has read lies in wait, so it is read first.
        if loss >= Loss::Byte {
            let metadata = client.metadata(node.0).await?;
            for partition in PARTITIONS {
                client.learn(partition, node.0, &metadata)?;
                for replica in client.view(partition)?.replicas.into_iter().filter(|&it| node_of(it) == node) {
                    client.read_replica(partition, replica).await.ok()?;
                }
            }
        }
        // A read that succeeds may have come upon damage beside its records, for which the replica leaves the ISR.
        if (Loss::Reads..Loss::Folder).contains(&loss) {
            client.host.sleep(SECOND / 2).await;
        }
        // Any other node's metadata could be from before the loss.
        let metadata = client.metadata(node.0).await?;
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        let is_behind = partitions
            .any(|it| nodes_of(&it.replica_nodes).contains(&node) && !nodes_of(&it.isr_nodes).contains(&node));
        (!is_behind).then_some(())
    }

    /// Whether every voter that was wiped has taken its seat again.
    pub async fn check_voters(&self, client: &mut Client) -> Result<(), String> {
        for (&node, former) in &self.former_folders {
            let quorum = quorum(client).await.ok_or("the quorum is not described")?;
            let folder = folder_of(&quorum, node).filter(|folder| folder != former);
            folder.ok_or_else(|| format!("node {node} does not vote again: {quorum:?}"))?;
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

/// The folder by which a node votes, if it has exactly one seat.
fn folder_of(quorum: &PartitionData, node: NodeId) -> Option<Uuid> {
    let mut seats = quorum.current_voters.iter().filter(|voter| voter.replica_id == node.0);
    seats.next().filter(|_| seats.next().is_none()).map(|voter| voter.replica_directory_id)
}
