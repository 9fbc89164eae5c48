//! The handle through which any shard reaches the active controller, on whichever node that runs.

use bytes::Bytes;

use super::protocol::ControllerRequest;
use crate::cluster::controller::{ControllerError, EncodedCommand};
use crate::host::mailbox::{self, Receiver, Sender};

/// Callers wait while this many requests are queued.
const QUEUED_MAX: usize = 256;

pub(super) struct QueuedRequest {
    pub request: ControllerRequest,
    pub reply: Sender<Result<Bytes, ControllerError>>,
}

pub(super) fn channel() -> (ControllerClient, Receiver<QueuedRequest>) {
    let (sender, receiver) = mailbox::queue(QUEUED_MAX);
    (ControllerClient(sender), receiver)
}

/// When a call succeeds, its changes are committed and published to every shard of this node. A call is retried after a
/// controller failover, so it may be decided twice.
#[derive(Clone)]
pub struct ControllerClient(Sender<QueuedRequest>);

impl ControllerClient {
    /// The controller's reply, still encoded.
    pub(super) async fn submit(&self, command: EncodedCommand) -> Result<Bytes, ControllerError> {
        self.send(ControllerRequest::Decide(command)).await
    }

    pub(super) async fn send(&self, request: ControllerRequest) -> Result<Bytes, ControllerError> {
        let (reply, response) = mailbox::queue(1);
        self.0.send(QueuedRequest { request, reply }).await?;
        response.receive().await?
    }
}
