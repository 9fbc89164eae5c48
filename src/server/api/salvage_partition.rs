//! SalvagePartition.

use std::ops::Range;
use std::rc::Rc;

use super::authorize::Alter;
use super::code::{self, Code};
use super::routing::TopicRef;
use super::{Call, Handler};
use crate::cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::lost_records;
use crate::model::Offset;
use crate::protocol::wire::salvage_partition::{
    OffsetRange, SalvageLoss, SalvagePartitionRequest, SalvagePartitionResponse,
};
use crate::replica::manager::ReplicaManager;
use crate::storage::{RepairError, Salvage};

const ANY_EPOCH: i32 = -1;
/// How many lost records one response lists by name.
const LISTED_RECORDS_MAX: usize = 1000;

type Refusal = (Code, Option<String>);

impl Handler for SalvagePartitionRequest {
    async fn handle(self, call: &mut Call) -> SalvagePartitionResponse {
        let on_owner = async |request: Self, call: &Call| {
            // A rewrite that has begun is finished, even if the client disconnects.
            call.api.broker.host.uncancellable(salvage(call.api.broker.clone(), request)).await
        };
        let result = match call.authorize_cluster(Alter) {
            Err(code) => Err((code, None)),
            Ok(()) => match call.core_of_replica(TopicRef::Name(&self.topic), self.partition) {
                Some(core) => call.on_core(core, async move |call| on_owner(self, call).await).await,
                None => on_owner(self, call).await,
            },
        };
        result.unwrap_or_else(|(error_code, error_message)| SalvagePartitionResponse {
            error_code,
            error_message,
            ..Default::default()
        })
    }
}

async fn salvage(
    broker: Rc<ReplicaManager>,
    request: SalvagePartitionRequest,
) -> Result<SalvagePartitionResponse, Refusal> {
    let (topic, index) = (request.topic.as_str(), request.partition);
    let refuse = |code, message: &str| Err((code, Some(message.into())));
    if ![OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic) {
        return refuse(code::INVALID_TOPIC_EXCEPTION, "only the topics of the coordinators can be salvaged");
    }
    let _one_at_a_time = broker.salvaging.lock().await;
    let partition = TopicRef::Name(topic).replica(&broker, index, ANY_EPOCH).map_err(|code| (code, None))?;
    if partition.log().first_corrupt_offset().is_none() {
        return Ok(SalvagePartitionResponse::default());
    }
    if broker.image().partition(partition.log().id()).is_none_or(|state| state.replicas.len() > 1) {
        let message =
            "it has other replicas, from which it is repaired; if none has a copy, reassign it to one replica";
        return refuse(code::INVALID_REPLICA_ASSIGNMENT, message);
    }
    let mut salvage = partition.log().survey_corruption(partition.leader_epoch()).await.map_err(refusal)?;
    let response = describe(topic, &salvage);
    if request.rewrite {
        if !response.losses.iter().map(|loss| &loss.offsets).eq(&request.accepted_losses) {
            return refuse(code::INVALID_REQUEST, "the offsets that it would lose are not those that were accepted");
        }
        // Logged first, so that no crash leaves a loss unreported.
        for SalvageLoss { offsets: OffsetRange { first, end }, records } in &response.losses {
            let contents = Vec::from_iter(records.iter().map(|record| &record.content));
            tracing::warn!("an operator drops offsets {first} up to {end} of {topic}-{index}, with {contents:?}");
        }
        partition.repair(&mut salvage).await.map_err(refusal)?;
    }
    Ok(response)
}

fn refusal(error: RepairError) -> Refusal {
    (code::KAFKA_STORAGE_ERROR, Some(error.to_string()))
}

fn describe(topic: &str, salvage: &Salvage) -> SalvagePartitionResponse {
    let range = |offsets: &Range<Offset>| OffsetRange { first: offsets.start.0, end: offsets.end.0 };
    let mut room = LISTED_RECORDS_MAX;
    let losses = salvage.losses.iter().map(|loss| {
        let records = lost_records::describe(topic, &loss.bytes, room);
        room = room.saturating_sub(records.len());
        SalvageLoss { offsets: range(&loss.offsets), records }
    });
    let (restored, losses) = (salvage.restored.iter().map(range).collect(), losses.collect());
    SalvagePartitionResponse { is_corrupt: true, restored, losses, ..Default::default() }
}
