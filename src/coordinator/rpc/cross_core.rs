//! Transaction RPC between the cores of a node.

use std::sync::Arc;

use futures_lite::future;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::TxnRpc;
use super::in_flight::PendingCall;
use crate::host::mailbox::{self, Receiver, Sender};
use crate::host::yield_now;
use crate::model::ShardId;
use crate::protocol::wire::txn_rpc::{TxnRequest, TxnResponse};

/// A full mailbox drops the message, and its request times out.
const MESSAGES_MAX: usize = 8192;
/// Yield to the shard's other tasks after reading this many messages.
const MESSAGES_PER_YIELD: usize = 64;

enum CrossCoreMessage {
    Request { from: ShardId, call_id: u64, request: TxnRequest },
    Response { call_id: u64, result: TxnResponse },
}

/// The mailboxes of all the shards of a node.
#[derive(Clone)]
pub struct CrossCoreQueues(Arc<[(Sender<CrossCoreMessage>, Receiver<CrossCoreMessage>)]>);

impl CrossCoreQueues {
    pub fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| mailbox::queue(MESSAGES_MAX)).collect())
    }

    /// Returns `false` if there is no such core. The metadata may still name one that the node had before its restart.
    fn try_send(&self, to: ShardId, message: CrossCoreMessage) -> bool {
        self.0.get(usize::from(to.0)).map(|(mailbox, _)| mailbox.try_send(message)).is_some()
    }
}

impl TxnRpc {
    fn shard(&self) -> ShardId {
        self.broker.id.split().expect("a shard has this id").1
    }

    pub(super) fn send_to_core(&self, shard: ShardId, request: TxnRequest) -> PendingCall {
        let call = self.cross_core_calls.register();
        if !self
            .cross_core
            .try_send(shard, CrossCoreMessage::Request { from: self.shard(), call_id: call.call_id, request })
        {
            self.cross_core_calls.complete(call.call_id, TxnResponse::Unavailable);
        }
        call
    }

    /// Never completes.
    pub(super) async fn serve_cross_core(&self) {
        let (mailbox, mut serving) = (&self.cross_core.0[usize::from(self.shard().0)].1, FuturesUnordered::new());
        loop {
            let reply = async {
                while let Some((to, message)) = serving.next().await {
                    self.cross_core.try_send(to, message);
                }
                future::pending().await
            };
            let first = future::or(reply, mailbox.receive()).await.expect("the queues keep every sender");
            let more = std::iter::from_fn(|| mailbox.try_receive()).take(MESSAGES_PER_YIELD);
            for message in std::iter::once(first).chain(more) {
                match message {
                    CrossCoreMessage::Response { call_id, result } => self.cross_core_calls.complete(call_id, result),
                    CrossCoreMessage::Request { from, call_id, request } => {
                        serving.push(
                            self.admit(request)
                                .map(move |result| (from, CrossCoreMessage::Response { call_id, result })),
                        );
                    }
                }
            }
            yield_now().await;
        }
    }
}
