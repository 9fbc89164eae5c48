//! Coordinator RPC between the cores of a node.

use std::sync::Arc;

use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::CoordinatorRpc;
use super::in_flight::PendingCall;
use crate::host::mailbox::{self, Receiver, Sender};
use crate::host::yield_now;
use crate::model::ShardId;
use crate::protocol::wire::coordinator_rpc::{RpcRequest, RpcResponse};

/// While a mailbox is full, a new request fails at once, and a response waits.
const MESSAGES_MAX: usize = 8192;
/// Yield to the shard's other tasks after reading this many messages.
const MESSAGES_PER_YIELD: usize = 64;

enum CrossCoreMessage {
    Request { from: ShardId, call_id: u64, request: RpcRequest },
    Response { call_id: u64, result: RpcResponse },
}

/// The mailboxes of all the shards of a node.
#[derive(Clone)]
pub struct CrossCoreQueues(Arc<[(Sender<CrossCoreMessage>, Receiver<CrossCoreMessage>)]>);

impl CrossCoreQueues {
    pub fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| mailbox::queue(MESSAGES_MAX)).collect())
    }

    /// Returns `false` if the mailbox is full, or there is no such core. The metadata may still name one that the node
    /// had before its restart.
    fn offer(&self, to: ShardId, message: CrossCoreMessage) -> bool {
        self.0.get(usize::from(to.0)).is_some_and(|(mailbox, _)| mailbox.offer(message))
    }

    async fn respond(&self, to: ShardId, call_id: u64, result: impl Future<Output = RpcResponse>) {
        let response = CrossCoreMessage::Response { call_id, result: result.await };
        self.0[usize::from(to.0)].0.send(response).await.expect("the queues keep every receiver");
    }
}

impl CoordinatorRpc {
    fn shard(&self) -> ShardId {
        self.broker.id.shard
    }

    pub(super) fn send_to_core(&self, shard: ShardId, request: RpcRequest) -> PendingCall {
        let call = self.cross_core_calls.register();
        let message = CrossCoreMessage::Request { from: self.shard(), call_id: call.call_id, request };
        if !self.cross_core.offer(shard, message) {
            self.cross_core_calls.complete(call.call_id, RpcResponse::Unavailable);
        }
        call
    }

    /// Never completes.
    pub(super) async fn serve_cross_core(&self) {
        let (mailbox, mut serving) = (&self.cross_core.0[usize::from(self.shard().0)].1, FuturesUnordered::new());
        loop {
            let respond = async {
                while serving.next().await.is_some() {}
                future::pending().await
            };
            let first = future::or(respond, mailbox.receive()).await.expect("the queues keep every sender");
            let more = std::iter::from_fn(|| mailbox.try_receive()).take(MESSAGES_PER_YIELD);
            for message in std::iter::once(first).chain(more) {
                match message {
                    CrossCoreMessage::Response { call_id, result } => self.cross_core_calls.complete(call_id, result),
                    CrossCoreMessage::Request { from, call_id, request } => {
                        serving.push(self.cross_core.respond(from, call_id, self.admit(request)));
                    }
                }
            }
            yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_refused_by_a_full_mailbox_and_by_a_core_that_does_not_exist() {
        let queues = CrossCoreQueues::new(2);
        let request = || RpcRequest::FindHanging(Default::default());
        let offer = |to| {
            queues.offer(ShardId(to), CrossCoreMessage::Request { from: ShardId(0), call_id: 0, request: request() })
        };
        assert!((0..MESSAGES_MAX).all(|_| offer(1)));
        assert_eq!([0, 1, 2].map(offer), [true, false, false]);
    }
}
