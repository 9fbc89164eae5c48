//! Runs the listener's TLS and SASL handshake, if it has one, before a connection is served.

use std::rc::Rc;

use super::Shard;
use super::acceptor::Accepted;
use super::connection::ClientConnection;
use super::connection_table::ConnectionHandle;
use super::handshake_limiter::{GRACE, HandshakePermit};
use crate::host::Socket;
use crate::metrics;
use crate::security::ListenerSecurity;
use crate::security::sasl::ScramUsers;
use crate::server::api::Api;

impl Shard {
    pub(super) fn scram_users(&self) -> ScramUsers {
        self.api.broker.image().scram_users().clone()
    }

    /// The listener accepts no connections while this waits.
    pub(super) async fn acquire_handshake_permit(&self, handle: &ConnectionHandle) -> HandshakePermit {
        let warn =
            || self.warn(format_args!("a handshake has taken over {GRACE:?}, and is closed to make room for others"));
        self.handshakes.acquire(handle.usage(), warn).await
    }

    /// The connection is registered during the handshake, so it counts towards the limits and can be closed.
    pub(super) async fn run_handshake(
        self: Rc<Self>,
        listener: Rc<str>,
        socket: Box<dyn Socket>,
        accepted: Accepted,
        handle: ConnectionHandle,
        _permit: HandshakePermit,
    ) {
        let broker = &self.api.broker;
        let listener_security = ListenerSecurity {
            host: &broker.host,
            config: &broker.config,
            security: &broker.security,
            listener: &listener,
            address: accepted.peer.ip().to_canonical(),
            users: &|| self.scram_users(),
            api_versions: &Api::api_versions_response,
        };
        match handle.unless_closed(listener_security.server_handshake(socket)).await {
            Some(Ok(admitted)) => {
                // Spawn a new task, which is smaller than this one with its handshake state.
                self.host().spawn(ClientConnection::new(self.clone(), listener, accepted, admitted, handle).run());
            }
            Some(Err(error)) if !error.is_disconnect() => {
                metrics::with(|meters| meters.failed_handshakes.add(1));
                self.warn(format_args!("a connection from {} to {listener} is closed: {error}", accepted.peer.ip()));
            }
            _ => {}
        }
    }
}
