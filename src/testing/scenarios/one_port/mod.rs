//! Listeners with `advertised.brokers=nodes`: one broker and one port for all the cores of a node.

mod budgets;
mod ids;
mod moves;
mod requests;

use super::server::ADDRESS;
use super::*;
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};

/// Port 9092 has one broker for three cores. The ports from 9094 on show the same node with a broker per core.
const BOTH_VIEWS: [&str; 4] = [
    "cores=3",
    "listeners=NODES://node:9092,CORES://node:9094",
    "listener.security.protocol.map=NODES:PLAINTEXT,CORES:PLAINTEXT",
    "listener.name.nodes.advertised.brokers=nodes",
];

impl Server {
    async fn connect_to_core(&self, core: u16) -> TestConnection {
        TestConnection::dial(&self.host(), ADDRESS, 9094 + 100 * core).await.unwrap()
    }
}

async fn reassign(link: &mut TestConnection, topic: &str, partition_index: i32, replicas: &[i32]) -> i16 {
    let partitions = vec![ReassignablePartition { partition_index, replicas: Some(replicas.into()) }];
    let topics = vec![ReassignableTopic { name: topic.into(), partitions }];
    let response = link.call(0, &AlterPartitionReassignmentsRequest { topics, ..Default::default() }).await;
    response.responses[0].partitions[0].error_code
}
