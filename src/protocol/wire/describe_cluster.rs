//! DescribeCluster: the cluster's id and its brokers.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for DescribeClusterRequest {
    const KEY: i16 = 60;
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DescribeClusterResponse;
}

message! {
    pub struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }

    pub struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<DescribeClusterBroker>,
        cluster_authorized_operations: i32 = i32::MIN,
    }

    pub struct DescribeClusterBroker {
        broker_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
        is_fenced: bool [2..],
        /// This field and the next are ringmill's own, for its commands. -1 means `broker_id % 10000`.
        node_id: i32 [..] tag 27_000 = -1,
        /// How many cores the broker stands for.
        cores: u16 [..] tag 27_001 = 1,
    }
}
