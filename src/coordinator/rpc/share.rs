//! Sends the RPCs of share groups. Each is attempted once.

use std::rc::Rc;

use futures_util::future::join_all;

use super::{CoordinatorRpc, PARTITION_BYTES, PARTITIONS_MAX, partition_of};
use crate::cluster::metadata::{Node, OFFSETS_TOPIC};
use crate::model::{BrokerId, Map, Offset, PartitionId};
use crate::protocol::wire::coordinator_rpc::{RpcRequest, RpcResponse};
use crate::protocol::wire::share::rpc::{
    AppendDeadLetters, LoadShareState, LoadedShareState, ShareRequest, ShareResponse, ShareRpcError, WriteShareState,
    WrittenShareState,
};

impl CoordinatorRpc {
    pub async fn load_share_state(self: &Rc<Self>, load: LoadShareState) -> Result<LoadedShareState, ShareRpcError> {
        match self.send_share(self.group_coordinator(&load.group), ShareRequest::Load(load)).await? {
            ShareResponse::Loaded(loaded) => Ok(loaded),
            _ => Err(ShareRpcError::Unavailable),
        }
    }

    pub async fn write_share_state(
        self: &Rc<Self>,
        write: WriteShareState,
    ) -> Result<WrittenShareState, ShareRpcError> {
        match self.send_share(self.group_coordinator(&write.group), ShareRequest::Write(write)).await? {
            ShareResponse::Written(written) => Ok(written),
            _ => Err(ShareRpcError::Unavailable),
        }
    }

    pub async fn append_dead_letters(self: &Rc<Self>, append: AppendDeadLetters) -> Result<(), ShareRpcError> {
        let leader = self.broker.image().partition(append.partition).and_then(|state| state.leader);
        self.send_share(leader, ShareRequest::AppendDeadLetters(append)).await.map(drop)
    }

    /// The high watermarks of those partitions whose leaders respond.
    pub async fn list_end_offsets(
        self: &Rc<Self>,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Map<PartitionId, Offset> {
        let (image, mut by_leader) = (self.broker.image(), Map::<_, Vec<_>>::default());
        for id in partitions {
            by_leader.entry(image.partition(id).and_then(|state| state.leader)).or_default().push(id);
        }
        let chunks =
            || by_leader.iter().flat_map(|(&leader, ids)| ids.chunks(PARTITIONS_MAX).map(move |it| (leader, it)));
        let requests = chunks().map(|(leader, ids)| self.send_share(leader, ShareRequest::ListEndOffsets(ids.into())));
        let mut found = Map::default();
        for ((_, ids), response) in chunks().zip(join_all(requests).await) {
            if let Ok(ShareResponse::EndOffsets(ends)) = response {
                found.extend(ids.iter().zip(ends).filter_map(|(&id, end)| Some((id, Offset(end?)))));
            }
        }
        found
    }

    fn group_coordinator(&self, group: &str) -> Option<BrokerId> {
        let image = self.broker.image();
        image.topic(OFFSETS_TOPIC).and_then(|topic| topic.partitions[partition_of(group, topic)].leader)
    }

    /// An older release would close the connection, which transactions need too.
    async fn send_share(
        self: &Rc<Self>,
        to: Option<BrokerId>,
        request: ShareRequest,
    ) -> Result<ShareResponse, ShareRpcError> {
        let to = to.filter(|&to| self.broker.image().node_with(to).is_some_and(Node::has_new_group_types));
        match self.send(to.ok_or(ShareRpcError::Unavailable)?, RpcRequest::Share(request)).await {
            RpcResponse::Share(result) => result,
            _ => Err(ShareRpcError::Unavailable),
        }
    }
}

/// The request's number of partitions, and its other bytes.
pub(super) fn size_of_request(request: &ShareRequest) -> (usize, usize) {
    match request {
        ShareRequest::Load(load) => (1, load.group.len()),
        ShareRequest::Write(write) => (1, write.group.len() + write.snapshot.batches.len() * PARTITION_BYTES),
        ShareRequest::ListEndOffsets(partitions) => (partitions.len(), 0),
        ShareRequest::AppendDeadLetters(append) => (1, append.batch.len()),
    }
}
