//! Conditions on transactions that must hold once the faults have ended. Each function returns what is still wrong.

use super::TxnRunState;
use super::history::SeenRecord;
use super::reader::{self, READ_COMMITTED};
use crate::protocol::wire::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use crate::server::api::code;
use crate::testing::scenarios::cluster::random::checker::Partition;
use crate::testing::scenarios::cluster::random::client::Client;
use crate::testing::scenarios::cluster::random::workload::find_coordinator;

async fn latest(client: &mut Client, partition: Partition, isolation_level: i8) -> Result<i64, String> {
    let leader = client.view(partition).and_then(|view| view.leader).ok_or(format!("{partition} has no leader"))?;
    let query = ListOffsetsPartition { partition_index: partition.index, timestamp: -1, ..Default::default() };
    let topics = vec![ListOffsetsTopic { name: partition.topic.into(), partitions: vec![query] }];
    let request = ListOffsetsRequest { replica_id: -1, isolation_level, topics, ..Default::default() };
    let response = client.call(leader, 7, &request).await.ok_or(format!("broker {leader} does not answer"))?;
    let result = &response.topics[0].partitions[0];
    let is_ok = client.succeeded(leader, "ListOffsets", result.error_code);
    is_ok.then_some(result.offset).ok_or(format!("ListOffsets of {partition} gets {}", result.error_code))
}

/// A partition's end offset, provided that its leader has no open transaction before it.
pub async fn stable_end(client: &mut Client, partition: Partition) -> Result<i64, String> {
    client.refresh_leader(partition, None).await;
    let (end, stable) = (latest(client, partition, 0).await?, latest(client, partition, READ_COMMITTED).await?);
    if stable >= end { Ok(end) } else { Err(format!("{partition} ends at {end}, but is stable only to {stable}")) }
}

/// Each replica, with everything that a `read_committed` consumer gets from it.
pub async fn read_replicas(
    client: &mut Client,
    shared: &TxnRunState,
    partition: Partition,
) -> Result<Vec<(i32, Vec<SeenRecord>)>, String> {
    let (end, mut replicas) = (stable_end(client, partition).await?, Vec::new());
    for broker in client.view(partition).expect("it has a leader").replicas {
        let (mut all, mut position) = (Vec::new(), 0);
        while position < end {
            let failure = |what: &str| format!("{partition} ends at {end}, but from {position} broker {broker} {what}");
            let fetched = reader::fetch(client, shared, (partition, broker), position, 0).await;
            let (data, seen, next) = fetched.ok_or_else(|| failure("does not answer"))?;
            all.extend(seen);
            position = match data.error_code {
                code::NONE if next > position => next,
                code::OFFSET_OUT_OF_RANGE if data.log_start_offset > position => data.log_start_offset,
                code => return Err(failure(&format!("gives {code}, and is stable to {}", data.last_stable_offset))),
            };
        }
        replicas.push((broker, all));
    }
    Ok(replicas)
}

pub async fn stable_offset(client: &mut Client, group: &str) -> Result<i64, String> {
    let broker = find_coordinator(client, group).await.ok_or_else(|| format!("{group} has no coordinator"))?;
    reader::fetch_offset(client, broker, group, true).await
}
