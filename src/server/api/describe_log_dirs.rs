//! DescribeLogDirs. A broker reports the partitions of its cores. All cores report the same disk totals.

use std::collections::BTreeMap;

use super::authorize::Describe;
use super::{Call, Handler, code};
use crate::model::Set;
use crate::protocol::wire::describe_log_dirs::{
    DescribableLogDirTopic, DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse,
    DescribeLogDirsResult, DescribeLogDirsTopic,
};
use crate::replica::manager::{LogDirUsage, ReplicaSize};

impl Handler for DescribeLogDirsRequest {
    async fn handle(self, call: &mut Call) -> DescribeLogDirsResponse {
        if let Err(error_code) = call.authorize_cluster(Describe) {
            return DescribeLogDirsResponse { error_code, ..Default::default() };
        }
        let mut of_cores = call.on_each_core(async |call: &Call| call.api.broker.log_dirs().await).await.into_iter();
        let mut dirs = of_cores.next().expect("this core has answered");
        for of_core in of_cores {
            dirs.iter_mut().zip(of_core).for_each(|(dir, same)| dir.replicas.extend(same.replicas));
        }
        let wanted: Option<Set<_>> = self.topics.as_ref().map(|topics| topics.iter().flat_map(partitions).collect());
        let is_wanted = |name: &str, index| wanted.as_ref().is_none_or(|wanted| wanted.contains(&(name, index)));
        let image = call.api.broker.image();
        let layers = image.layers(&call.api.broker.config);
        let results = dirs.into_iter().map(|dir| describe(layers.is_cordoned(&dir.path), dir, is_wanted)).collect();
        DescribeLogDirsResponse { results, ..Default::default() }
    }
}

fn partitions(requested: &DescribableLogDirTopic) -> impl Iterator<Item = (&str, i32)> {
    requested.partitions.iter().map(|&index| (requested.topic.as_str(), index))
}

fn describe(is_cordoned: bool, dir: LogDirUsage, is_wanted: impl Fn(&str, i32) -> bool) -> DescribeLogDirsResult {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for ReplicaSize { topic, id, bytes, future_lag } in dir.replicas {
        if is_wanted(topic.as_str(), id.index) {
            topics.entry(topic).or_default().push(DescribeLogDirsPartition {
                partition_index: id.index,
                partition_size: bytes as i64,
                offset_lag: future_lag.unwrap_or(0),
                is_future_key: future_lag.is_some(),
            });
        }
    }
    let topics =
        topics.into_iter().map(|(name, partitions)| DescribeLogDirsTopic { name: name.to_string(), partitions });
    let signed = |bytes| i64::try_from(bytes).unwrap_or(i64::MAX);
    let (total_bytes, usable_bytes) = dir.space.map_or((-1, -1), |(total, usable)| (signed(total), signed(usable)));
    DescribeLogDirsResult {
        error_code: if dir.is_offline { code::KAFKA_STORAGE_ERROR } else { code::NONE },
        log_dir: std::path::absolute(&dir.path).unwrap_or(dir.path).display().to_string(),
        topics: topics.collect(),
        total_bytes,
        usable_bytes,
        is_cordoned,
        shares_file_system: dir.shares_file_system,
    }
}
