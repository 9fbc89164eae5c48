//! AlterReplicaLogDirs. Any core accepts it for all replicas of its node.

use std::path::PathBuf;
use std::sync::Arc;

use super::authorize::Alter;
use super::code::{self, Code};
use super::routing::Requested;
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
        let (admitted, mut wanted) = (call.authorize_cluster(Alter), Vec::new());
        for (&name, partitions) in &topics {
            let topic = Arc::<str>::from(name);
            let requested =
                |(&index, &dir): (_, &&str)| Requested { topic: topic.clone(), index, admitted, detail: dir.into() };
            wanted.extend(partitions.iter().map(requested));
        }
        let request = async |call: &Call, requested: Requested<PathBuf>| AlterReplicaLogDirPartitionResult {
            partition_index: requested.index,
            error_code: request_move(&call.api.broker, &requested).err().unwrap_or(code::NONE),
        };
        let mut answers = call.map_by_core(wanted, |it| it.core(call), request).await.into_iter();
        let results = topics.iter().map(|(&name, partitions)| AlterReplicaLogDirTopicResult {
            topic_name: name.into(),
            partitions: answers.by_ref().take(partitions.len()).collect(),
        });
        AlterReplicaLogDirsResponse { results: results.collect(), ..Default::default() }
    }
}

fn request_move(broker: &ReplicaManager, requested: &Requested<PathBuf>) -> Result<(), Code> {
    requested.admitted?;
    let (image, index) = (broker.image(), requested.index);
    let topic = image.topic(&requested.topic).filter(|it| it.partition(index).is_some());
    let topic = topic.ok_or(code::UNKNOWN_TOPIC_OR_PARTITION)?;
    broker.move_to_log_dir(PartitionId { topic: topic.id, index }, &requested.detail).map_err(|error| match error {
        MoveError::UnknownLogDir => code::LOG_DIR_NOT_FOUND,
        MoveError::Offline => code::KAFKA_STORAGE_ERROR,
        MoveError::Cordoned => code::INVALID_REPLICA_ASSIGNMENT,
        MoveError::NoReplica => code::REPLICA_NOT_AVAILABLE,
    })
}
