//! How any shard reaches the controller.

use bytes::Bytes;

use crate::controller::{Order, Refusal};
use crate::host::mailbox::{self, Closed, Receiver, Sender};

/// Callers wait while this many requests are queued. It also bounds how many are committed together.
const QUEUED_MAX: usize = 256;

pub(super) struct Request {
    pub order: Order,
    pub reply: Sender<Bytes>,
}

pub fn channel() -> (Client, Inbox) {
    let (sender, receiver) = mailbox::queue(QUEUED_MAX);
    (Client(sender), Inbox(receiver))
}

/// By the time that a call succeeds, what it changed is committed and has been published to every shard of this node.
#[derive(Clone)]
pub struct Client(Sender<Request>);

impl Client {
    /// The controller's reply, still encoded.
    pub(super) async fn ask(&self, order: Order) -> Result<Bytes, Refusal> {
        let (reply, answer) = mailbox::queue(1);
        self.0.send(Request { order, reply }).await?;
        Ok(answer.receive().await?)
    }
}

pub struct Inbox(Receiver<Request>);

impl Inbox {
    /// Waits for a request, and takes along those that are queued behind it.
    pub(super) async fn receive_all(&self) -> Result<Vec<Request>, Closed> {
        let first = self.0.receive().await?;
        Ok([first].into_iter().chain(std::iter::from_fn(|| self.0.try_receive())).take(QUEUED_MAX).collect())
    }
}
