//! Handles the coordinator RPCs of share groups.

use std::future::poll_fn;
use std::time::Duration;

use crate::coordinator::group::{Group, GroupOp};
use crate::protocol::record::CheckedBatch;
use crate::protocol::wire::share::rpc::{AppendDeadLetters, ShareRequest, ShareResponse, ShareRpcError};
use crate::replica::partition::{AckLevel, DelayedProduce};
use crate::server::api::Api;
use crate::server::api::produce::batch_rules;
use crate::server::api::routing::TopicRef;

/// How long dead letters wait for the followers.
const APPEND_TIMEOUT: Duration = Duration::from_secs(5);

impl Api {
    pub(in crate::server::api) async fn serve_share_rpc(
        &self,
        request: ShareRequest,
    ) -> Result<ShareResponse, ShareRpcError> {
        match request {
            ShareRequest::Load(load) => {
                let act = |group: &mut Group, op: &mut GroupOp<'_>| {
                    group.share_states().ok_or(ShareRpcError::Uninitialized)?.load(op, &load)
                };
                self.decide_for_leader(&load.group, act).await.map(ShareResponse::Loaded)
            }
            ShareRequest::Write(mut write) => {
                let id = std::mem::take(&mut write.group);
                let act = |group: &mut Group, op: &mut GroupOp<'_>| {
                    group.share_states().ok_or(ShareRpcError::Fenced)?.store(op, write)
                };
                self.decide_for_leader(&id, act).await.map(ShareResponse::Written)
            }
            ShareRequest::ListEndOffsets(partitions) => {
                let led = partitions.iter().map(|id| TopicRef::Id(id.topic).led(&self.broker, id.index, -1).ok());
                let ends = led.map(|led| led.filter(|it| it.knows_high_watermark()).map(|it| it.high_watermark().0));
                Ok(ShareResponse::EndOffsets(ends.collect()))
            }
            ShareRequest::AppendDeadLetters(append) => {
                self.append_dead_letters(append).await.map(|()| ShareResponse::Committed)
            }
        }
    }

    async fn decide_for_leader<T>(
        &self,
        id: &str,
        act: impl FnOnce(&mut Group, &mut GroupOp<'_>) -> Result<T, ShareRpcError>,
    ) -> Result<T, ShareRpcError> {
        self.groups.decide(id, |groups, op| groups.with(op, id, act)).await.map_err(|_| ShareRpcError::Unavailable)?
    }

    async fn append_dead_letters(&self, append: AppendDeadLetters) -> Result<(), ShareRpcError> {
        let refused = |error: &dyn std::fmt::Display| ShareRpcError::Refused(error.to_string());
        self.accepted.until_room().await;
        let topic =
            TopicRef::Id(append.partition.topic).writable(&self.broker).map_err(|_| ShareRpcError::Unavailable)?;
        let partition = topic.led(append.partition.index).map_err(|_| ShareRpcError::Unavailable)?;
        let (now, bytes) = (self.broker.host.wall_time(), append.batch.len());
        let batch = CheckedBatch::parse(append.batch, &batch_rules(&self.broker, &partition.config(), now));
        let delayed = DelayedProduce::new(AckLevel::Committed(APPEND_TIMEOUT), self.accepted.charge(bytes), 0);
        partition.append(batch.map_err(|it| refused(&it))?, now, &delayed, 0).map_err(|it| refused(&it))?;
        topic.traffic().produced_bytes.add(bytes as u64);
        poll_fn(|cx| delayed.poll_errors(cx)).await.first().map_or(Ok(()), |(_, error)| Err(refused(error)))
    }
}
