//! The connections that a shard has accepted from other brokers for one protocol.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_lite::future;

use super::Disconnect;
use crate::host::Signal;
use crate::model::{BrokerId, Map};

/// Each broker has at most one connection. Once a new one is served, the previous one is never polled again, so a
/// delayed message on it cannot take effect after a newer message.
#[derive(Default)]
pub struct InboundConnections {
    /// The signal that closes each broker's connection.
    open: RefCell<Map<BrokerId, Rc<Signal>>>,
    is_closed: Cell<bool>,
}

impl InboundConnections {
    /// Runs `connection` until it ends, `peer` connects again, or [`Self::close`] is called.
    pub async fn serve(&self, peer: BrokerId, connection: impl Future<Output = Disconnect>) -> Disconnect {
        if self.is_closed.get() {
            return Disconnect::Closed;
        }
        let close = Rc::new(Signal::default());
        if let Some(previous) = self.open.borrow_mut().insert(peer, close.clone()) {
            previous.notify();
        }
        let closed = async {
            close.wait().await;
            Disconnect::Closed
        };
        let _registration = Registration { connections: self, close: &close };
        future::or(closed, connection).await
    }

    /// Closes all connections, and any that arrive later.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.open.take().values().for_each(|close| close.notify());
    }
}

/// Removes a connection's entry when it ends or is cancelled, unless a newer connection has replaced it.
struct Registration<'a> {
    connections: &'a InboundConnections,
    close: &'a Rc<Signal>,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.connections.open.borrow_mut().retain(|_, close| !Rc::ptr_eq(close, self.close));
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Waker};

    use super::*;

    fn has_ended(connection: &mut Pin<Box<impl Future>>) -> bool {
        connection.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn a_connection_replaces_only_the_previous_one_of_its_broker() {
        let connections = InboundConnections::default();
        let serve = |broker| Box::pin(connections.serve(BrokerId::numbered(broker), future::pending()));
        let mut all = [serve(1), serve(2), serve(1)];
        assert_eq!(all.each_mut().map(has_ended), [false; 3]);
        assert_eq!(all.each_mut().map(has_ended), [true, false, false]);
        connections.close();
        assert!(has_ended(&mut all[1]) && has_ended(&mut all[2]) && has_ended(&mut serve(3)));
    }
}
