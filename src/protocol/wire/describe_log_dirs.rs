//! DescribeLogDirs: the free space in each log dir, and the size of its partitions.

use std::ops::RangeInclusive;

use super::{Request, message};

impl Request for DescribeLogDirsRequest {
    const KEY: i16 = 35;
    const VERSIONS: RangeInclusive<i16> = 1..=5;
    const FIRST_FLEXIBLE: i16 = 2;
    type Response = DescribeLogDirsResponse;
}

message! {
    pub struct DescribeLogDirsRequest {
        topics: Option<Vec<DescribableLogDirTopic>>,
    }

    pub struct DescribableLogDirTopic {
        topic: String,
        partitions: Vec<i32>,
    }

    pub struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error_code: i16 [3..],
        results: Vec<DescribeLogDirsResult>,
    }

    pub struct DescribeLogDirsResult {
        error_code: i16,
        log_dir: String,
        topics: Vec<DescribeLogDirsTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
        is_cordoned: bool [5..],
        /// ringmill's own, for its commands: whether an earlier directory is on the same file system.
        shares_file_system: bool [2..] tag 27_000,
    }

    pub struct DescribeLogDirsTopic {
        name: String,
        partitions: Vec<DescribeLogDirsPartition>,
    }

    pub struct DescribeLogDirsPartition {
        partition_index: i32,
        partition_size: i64,
        offset_lag: i64,
        is_future_key: bool,
    }
}
