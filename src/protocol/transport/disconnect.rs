//! Why a connection to another node has ended, or could not be established.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use crate::protocol::framing::BadSize;
use crate::protocol::wire::DecodeError;

#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    #[error("it was closed")]
    Closed,
    #[error("the peer has stopped responding")]
    TimedOut,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Size(#[from] BadSize),
    #[error("the connection needs more than {0} bytes of buffers")]
    BufferLimit(usize),
    #[error("a message is malformed: {0}")]
    Malformed(#[from] DecodeError),
    /// Authentication or authorization failed, which usually takes an operator to fix.
    #[error("{0}")]
    Unauthorized(String),
    /// One end refused the other for any other reason. Newer metadata often fixes that.
    #[error("{0}")]
    Refused(String),
}

impl Disconnect {
    /// Closes and I/O errors are not logged. Any shutdown or failure of a node causes them, and the controller reports
    /// that.
    pub fn should_log(&self) -> bool {
        !matches!(self, Self::Closed | Self::Io(_))
    }

    /// Whether no process listens at the peer's address.
    pub fn is_port_closed(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

/// Drives a connection: calls `advance` whenever the task is woken, until it fails.
pub async fn until_disconnect(mut advance: impl FnMut(&mut Context<'_>) -> Result<(), Disconnect>) -> Disconnect {
    poll_fn(|cx| advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending)).await
}
