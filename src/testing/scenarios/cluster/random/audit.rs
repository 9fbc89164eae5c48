//! Conditions that must hold once the faults have ended. Each function returns what is still wrong, and is retried.

use super::checker::Partition;
use super::client::Client;
use super::producer::Producer;
use super::shape::PARTITIONS;
use super::workload::find_coordinator;
use crate::model::ShardId;
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use crate::protocol::wire::metadata::MetadataResponse;
use crate::testing::scenarios::cluster::Cluster;
use crate::testing::scenarios::server::Server;

/// The metadata, provided that all brokers agree on it, and it lists all brokers and has all replicas in sync.
pub async fn agreed_metadata(cluster: &Cluster, client: &mut Client) -> Result<MetadataResponse, String> {
    if let Some(node) = cluster.nodes().into_iter().find(|&node| !cluster[node].is_serving()) {
        return Err(format!("node {node} does not serve"));
    }
    let listed =
        |server: &Server| if server.has_one_port() { 1 } else { server.config.cores.expect("the shape sets it") };
    let cores_of = |node| (0..listed(&cluster[node])).map(move |it| (node, it));
    let cores = cluster.brokers().into_iter().flat_map(cores_of);
    let mut brokers: Vec<_> = cores.map(|(node, core)| node.broker(ShardId(core)).number()).collect();
    brokers.sort_unstable();
    let mut agreed: Option<MetadataResponse> = None;
    for &broker in &brokers {
        let metadata = client.metadata(broker).await.ok_or_else(|| format!("broker {broker} gives no metadata"))?;
        check_health(&metadata, &brokers)
            .map_err(|problem| format!("by the metadata of broker {broker}, {problem}"))?;
        let first = agreed.get_or_insert_with(|| metadata.clone());
        if (&first.cluster_id, &first.topics) != (&metadata.cluster_id, &metadata.topics) {
            return Err(format!("the metadata of brokers {} and {broker} differ", brokers[0]));
        }
    }
    Ok(agreed.expect("there is a broker"))
}

fn check_health(metadata: &MetadataResponse, brokers: &[i32]) -> Result<(), String> {
    let mut listed: Vec<_> = metadata.brokers.iter().map(|broker| broker.node_id).collect();
    listed.sort_unstable();
    if listed != brokers {
        return Err(format!("the brokers are {listed:?}, and not {brokers:?}"));
    }
    for (topic, it) in metadata.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it))) {
        // More than three replicas mean that a reassignment is still in progress.
        if it.leader_id < 0 || it.isr_nodes.len() < it.replica_nodes.len() || it.replica_nodes.len() > 3 {
            return Err(format!("{} has {it:?}", topic.name.as_deref().unwrap_or_default()));
        }
    }
    Ok(())
}

/// Writes one more batch, and returns its end offset once it is acknowledged.
pub async fn write_last(producer: &mut Producer) -> Result<i64, String> {
    if producer.is_idle() {
        producer.write(1).await;
    }
    // The first attempt may only discover the leader.
    for _ in 0..2 {
        if !producer.is_idle() {
            producer.attempt().await;
        }
    }
    Some(producer.end).filter(|&end| end > 0).ok_or_else(|| producer.stuck_reason())
}

/// Reads every replica of a partition in full, at least up to `end`.
pub async fn audit_replicas(client: &mut Client, partition: Partition, end: i64) -> Result<(), String> {
    let broker = client.any_node().0;
    let metadata = client.metadata(broker).await.ok_or_else(|| format!("broker {broker} gives no metadata"))?;
    client.update_view(partition, broker, &metadata);
    for replica in client.view(partition).ok_or("the partition is unknown")?.replicas {
        let (entries, high_watermark) = client.read_replica(partition, replica).await?;
        if high_watermark < end {
            return Err(format!("{partition} is committed up to {end}, but on broker {replica} to {high_watermark}"));
        }
        client.check(|checker| checker.audit(partition, replica, &entries));
    }
    Ok(())
}

pub async fn audit_commit(client: &mut Client, group: &str) -> Result<(), String> {
    let broker = find_coordinator(client, group).await.ok_or_else(|| format!("{group} has no coordinator"))?;
    let topic = OffsetFetchRequestTopic { name: PARTITIONS[0].topic.into(), partition_indexes: vec![0] };
    let request = OffsetFetchRequest { group_id: group.into(), topics: Some(vec![topic]), ..Default::default() };
    let response = client.call(broker, 7, &request).await.ok_or_else(|| format!("broker {broker} does not answer"))?;
    if !client.succeeded(broker, "OffsetFetch", response.error_code) {
        return Err(format!("broker {broker} answers OffsetFetch for {group} with {}", response.error_code));
    }
    client.check(|checker| checker.commit_fetched(group, response.topics[0].partitions[0].committed_offset));
    Ok(())
}
