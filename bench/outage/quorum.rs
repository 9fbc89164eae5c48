//! Which node leads the metadata quorum.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use crate::bench::client::{Connection, check, eventually};
use crate::bench::workload::NODES;
use crate::wire::{Request, message};

impl Request for DescribeQuorumRequest {
    const KEY: i16 = 55;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DescribeQuorumResponse;
}

message! {
    pub struct DescribeQuorumRequest {
        topics: Vec<AskedTopic>,
    }

    pub struct AskedTopic {
        topic_name: String,
        partitions: Vec<AskedPartition>,
    }

    pub struct AskedPartition {
        partition_index: i32,
    }

    pub struct DescribeQuorumResponse {
        error_code: i16,
        topics: Vec<QuorumTopic>,
    }

    pub struct QuorumTopic {
        topic_name: String,
        partitions: Vec<QuorumPartition>,
    }

    pub struct QuorumPartition {
        partition_index: i32,
        error_code: i16,
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<ReplicaState>,
        observers: Vec<ReplicaState>,
    }

    pub struct ReplicaState {
        replica_id: i32,
        log_end_offset: i64,
    }
}

pub fn leader(address: SocketAddr) -> Result<i32> {
    let partitions = vec![AskedPartition { partition_index: 0 }];
    let request =
        DescribeQuorumRequest { topics: vec![AskedTopic { topic_name: "__cluster_metadata".into(), partitions }] };
    eventually(|| {
        let response = Connection::open(address)?.call(&request).context("DescribeQuorum failed")?;
        check(response.error_code, "DescribeQuorum")?;
        let quorum = response.topics.iter().flat_map(|topic| &topic.partitions).next();
        let quorum = quorum.context("DescribeQuorum was answered with no partition")?;
        check(quorum.error_code, "DescribeQuorum")?;
        ensure!((1..=NODES as i32).contains(&quorum.leader_id), "the quorum's leader is given as {}", quorum.leader_id);
        Ok(quorum.leader_id)
    })
}
