//! Which of a client's connections may act for a transactional id.
//!
//! Under transaction version 1, consecutive transactions have the same producer id and epoch, so a request does not say
//! which one it belongs to. But a request can be late only if the client has given it up and gone on through another
//! connection. So the end of a transaction supersedes every other connection that is open at that moment.

use super::Refusal;
use crate::host::Instant;

/// A client's connection, known by when it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Connection {
    pub opened: Instant,
}

/// It is kept only in memory, because connections end with the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectionFence {
    /// The connection that began the session, or that ended its last transaction.
    last: Connection,
    /// Any other that was opened before this may still deliver a request of an earlier transaction.
    since: Instant,
}

impl ConnectionFence {
    /// For a coordinator that has just loaded the id, and knows only when its last transaction ended at the latest.
    pub fn loaded(ended: Instant) -> Self {
        Self { last: Connection::default(), since: ended }
    }

    /// AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.
    pub fn check(self, connection: Connection) -> Result<(), Refusal> {
        if connection == self.last || connection.opened >= self.since { Ok(()) } else { Err(Refusal::Superseded) }
    }

    /// The fence after an EndTxn, or a retry of one.
    pub fn end(self, connection: Connection, now: Instant) -> Result<Self, Refusal> {
        self.check(connection).map(|()| Self { last: connection, since: now })
    }

    /// The fence after an InitProducerId. A late one would fence the session that its own retry has begun. Any newer
    /// connection may send it, since it may be that of a successor which has been waiting.
    pub fn init(self, connection: Connection) -> Result<Self, Refusal> {
        if connection < self.last {
            return Err(Refusal::Superseded);
        }
        Ok(Self { last: connection, since: connection.opened })
    }
}
