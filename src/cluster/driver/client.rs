//! How any shard reaches the active controller, wherever it is.

use bytes::Bytes;

use super::protocol::Errand;
use crate::cluster::controller::{Order, Refusal};
use crate::host::mailbox::{self, Receiver, Sender};

/// Callers wait while this many requests are queued.
const QUEUED_MAX: usize = 256;

pub(super) struct Request {
    pub errand: Errand,
    pub reply: Sender<Result<Bytes, Refusal>>,
}

pub(super) fn channel() -> (Client, Receiver<Request>) {
    let (sender, receiver) = mailbox::queue(QUEUED_MAX);
    (Client(sender), receiver)
}

/// By the time that a call succeeds, what it changed is committed and has been published to every shard of this node.
/// A call outlasts a change of controllers by being sent again, so it may be decided twice.
#[derive(Clone)]
pub struct Client(Sender<Request>);

impl Client {
    /// The controller's reply, still encoded.
    pub(super) async fn ask(&self, order: Order) -> Result<Bytes, Refusal> {
        self.send(Errand::Decide(order)).await
    }

    pub(super) async fn send(&self, errand: Errand) -> Result<Bytes, Refusal> {
        let (reply, answer) = mailbox::queue(1);
        self.0.send(Request { errand, reply }).await?;
        answer.receive().await?
    }
}
