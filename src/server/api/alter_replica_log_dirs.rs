//! AlterReplicaLogDirs. Any core accepts it for all replicas of its node.

use std::path::Path;

use super::authorize::Alter;
use super::code::{self, Code};
use super::{Call, Handler};
use crate::model::{Map, PartitionId};
use crate::protocol::wire::alter_replica_log_dirs::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult, AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse,
};
use crate::replica::manager::{MoveError, ReplicaManager};

impl Handler for AlterReplicaLogDirsRequest {
    async fn handle(self, call: &mut Call) -> AlterReplicaLogDirsResponse {
        // As in Kafka, a partition that is listed twice goes to the later directory.
        let mut topics = Map::<&str, Map<i32, &str>>::default();
        for dir in &self.dirs {
            for topic in &dir.topics {
                topics.entry(&topic.name).or_default().extend(topic.partitions.iter().map(|&it| (it, &*dir.path)));
            }
        }
        let (admitted, broker) = (call.authorize_cluster(Alter), &call.api.broker);
        let results = topics.into_iter().map(|(name, partitions)| {
            let result = |(partition_index, dir)| {
                let moved = admitted.and_then(|()| request_move(broker, name, partition_index, dir));
                AlterReplicaLogDirPartitionResult { partition_index, error_code: moved.err().unwrap_or(code::NONE) }
            };
            AlterReplicaLogDirTopicResult {
                topic_name: name.into(),
                partitions: partitions.into_iter().map(result).collect(),
            }
        });
        AlterReplicaLogDirsResponse { results: results.collect(), ..Default::default() }
    }
}

fn request_move(broker: &ReplicaManager, topic: &str, index: i32, dir: &str) -> Result<(), Code> {
    let image = broker.image();
    let topic =
        image.topic(topic).filter(|it| it.partition(index).is_some()).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION)?;
    broker.move_to_log_dir(PartitionId { topic: topic.id, index }, Path::new(dir)).map_err(|error| match error {
        MoveError::UnknownLogDir => code::LOG_DIR_NOT_FOUND,
        MoveError::Offline => code::KAFKA_STORAGE_ERROR,
        MoveError::Cordoned => code::INVALID_REPLICA_ASSIGNMENT,
        MoveError::NoReplica => code::REPLICA_NOT_AVAILABLE,
    })
}
