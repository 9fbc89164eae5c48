//! Which node leads the metadata quorum.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use ringmill::internal::wire::describe_quorum::{DescribeQuorumRequest, asked};

use crate::client::{self, check, eventually};
use crate::traffic::NODES;

pub fn leader(address: SocketAddr) -> Result<i32> {
    let partitions = vec![asked::PartitionData { partition_index: 0 }];
    let request = DescribeQuorumRequest {
        topics: vec![asked::TopicData { topic_name: "__cluster_metadata".into(), partitions }],
    };
    eventually(|| {
        let response = client::connect(address)?.call(&request).context("DescribeQuorum failed")?;
        check(response.error_code, "DescribeQuorum")?;
        let quorum = response.topics.iter().flat_map(|topic| &topic.partitions).next();
        let quorum = quorum.context("DescribeQuorum was answered with no partition")?;
        check(quorum.error_code, "DescribeQuorum")?;
        ensure!((1..=NODES as i32).contains(&quorum.leader_id), "the quorum's leader is given as {}", quorum.leader_id);
        Ok(quorum.leader_id)
    })
}
