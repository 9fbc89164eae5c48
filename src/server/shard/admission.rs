//! What a connection goes through before it is served: the listener's handshake, if it has one.

use std::net::SocketAddr;
use std::rc::Rc;

use super::Shard;
use super::connection::Connection;
use super::lobby::{GRACE, Place};
use super::roster::Seat;
use crate::host::Socket;
use crate::metrics;
use crate::security::Entrance;
use crate::security::sasl::ScramUsers;
use crate::server::api::Api;

impl Shard {
    pub(super) fn scram_users(&self) -> ScramUsers {
        self.api.broker.image().scram_users().clone()
    }

    /// The listener accepts nobody meanwhile.
    pub(super) async fn enter_lobby(&self, seat: &Seat) -> Place {
        let complain = || {
            self.complain(format_args!("a handshake has taken over {GRACE:?}, and is closed to make room for others"))
        };
        self.lobby.enter(seat.standing(), complain).await
    }

    /// The connection has its seat meanwhile, so it counts towards the limits and leaves when it is told to.
    pub(super) async fn shake_hands(
        self: Rc<Self>,
        listener: Rc<str>,
        socket: Box<dyn Socket>,
        peer: SocketAddr,
        seat: Seat,
        _place: Place,
    ) {
        let broker = &self.api.broker;
        let entrance = Entrance {
            host: &broker.host,
            config: &broker.config,
            security: &broker.security,
            listener: &listener,
            users: &|| self.scram_users(),
            offer_versions: &Api::offer_versions,
        };
        match seat.unless_dismissed(entrance.admit(socket)).await {
            Some(Ok(admitted)) => {
                // A task of its own is smaller than this one.
                self.host().spawn(Connection::new(self.clone(), listener, peer, admitted, seat).run(peer));
            }
            Some(Err(error)) if !error.is_departure() => {
                metrics::with(|meters| meters.failed_handshakes.add(1));
                self.complain(format_args!("a connection from {} to {listener} is closed: {error}", peer.ip()));
            }
            _ => {}
        }
    }
}
