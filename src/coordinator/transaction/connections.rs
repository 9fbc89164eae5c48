//! Fences a client's stale connections from acting for a transactional id.
//!
//! Under transaction version 1, consecutive transactions have the same producer id and epoch, so a request does not say
//! which one it belongs to. But a request can be late only if the client has abandoned it and continued on another
//! connection. So the end of a transaction supersedes every other connection that is open at that moment.

use super::TxnError;
use crate::host::Instant;

/// A client's connection, identified by when it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId {
    pub opened: Instant,
}

/// Kept only in memory, because connections end with the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectionFence {
    /// The connection that sent InitProducerId, or that ended the last transaction.
    last: ConnectionId,
    /// Any other connection opened before this may still deliver a request of an earlier transaction.
    since: Instant,
}

impl ConnectionFence {
    /// For a coordinator that has just loaded the id, and knows only an upper bound on when its last transaction ended.
    pub fn loaded(ended: Instant) -> Self {
        Self { last: ConnectionId::default(), since: ended }
    }

    /// Checks an AddPartitionsToTxn, AddOffsetsToTxn or EndTxn.
    pub fn check(self, connection: ConnectionId) -> Result<(), TxnError> {
        if connection == self.last || connection.opened >= self.since { Ok(()) } else { Err(TxnError::Superseded) }
    }

    /// The fence after an EndTxn, or a retry of one.
    pub fn end(self, connection: ConnectionId, now: Instant) -> Result<Self, TxnError> {
        self.check(connection).map(|()| Self { last: connection, since: now })
    }

    /// The fence after an InitProducerId. A late one would fence the epoch that its own retry started. Any newer
    /// connection may send it, since that may belong to a new producer instance that has been waiting.
    pub fn init(self, connection: ConnectionId) -> Result<Self, TxnError> {
        if connection < self.last {
            return Err(TxnError::Superseded);
        }
        Ok(Self { last: connection, since: connection.opened })
    }
}
