//! How a connection begins on a secured listener: TLS, and then SASL. Clients and peers go the same way.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;

use super::acl::Acls;
use super::ranger::Member;
use super::sasl::{Cause, LoginError, Rejection, ScramUsers, Session, Step};
use super::tls::TlsError;
use super::{CLUSTER_NAME, Operation, Principal, Question, ResourceKind, Security, turns};
use crate::config::Config;
use crate::host::{Host, Instant, Socket, yield_now};
use crate::protocol::wire::{DecodeError, Writer};

/// From the accept to the end of authentication.
pub const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("it has not authenticated within {HANDSHAKE_PATIENCE:?}")]
    Late,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Rejected(#[from] Cause),
    #[error("cannot log in: {0}")]
    Login(#[from] LoginError),
    #[error(
        "the listener {0} uses SASL, and this node has no login for it; set a username and a password in its \
         sasl.jaas.config, and sasl.mechanism.inter.broker.protocol or sasl.mechanism.controller.protocol"
    )]
    NoLogin(String),
}

impl HandshakeError {
    /// Whether the other end has merely gone, as a probe does, or a node that stops.
    pub fn is_departure(&self) -> bool {
        match self {
            Self::Tls(TlsError::Closed) => true,
            Self::Io(error) | Self::Tls(TlsError::Io(error)) | Self::Login(LoginError::Io(error)) => {
                error.kind() != io::ErrorKind::InvalidData
            }
            _ => false,
        }
    }
}

pub struct Admitted {
    pub socket: Box<dyn Socket>,
    pub principal: Principal,
    /// Only a session that expires has a say in what follows.
    pub session: Option<Box<Session>>,
    /// Keeps the principal's groups known to Ranger.
    pub member: Option<Member>,
}

/// A listener, as the handshake sees it.
pub struct Entrance<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub security: &'a Security,
    pub listener: &'a str,
    /// The SCRAM users of the newest image.
    pub users: &'a dyn Fn() -> ScramUsers,
    /// Answers an ApiVersions request.
    pub offer_versions: &'a dyn Fn(&Bytes) -> Result<Writer, DecodeError>,
}

impl Entrance<'_> {
    /// It may be dropped at any point.
    pub async fn admit(&self, socket: Box<dyn Socket>) -> Result<Admitted, HandshakeError> {
        let (host, deadline) = (self.host, self.host.now() + HANDSHAKE_PATIENCE);
        let (mut socket, certified) = match self.security.tls(self.listener) {
            Some(tls) => host.until(deadline, tls.accept(host, socket)).await.ok_or(HandshakeError::Late)??,
            None => (socket, Principal::anonymous()),
        };
        let mut session = self.security.sasl.session(self.listener);
        let principal = match &mut session {
            Some(session) => self.authenticate(deadline, &mut *socket, session).await?,
            None => certified,
        };
        let member = self.security.authorizer.admit(host, &principal).await;
        Ok(Admitted { socket, principal, session: session.filter(Session::expires).map(Box::new), member })
    }

    async fn authenticate(
        &self,
        deadline: Instant,
        socket: &mut dyn Socket,
        session: &mut Session,
    ) -> Result<Principal, HandshakeError> {
        let host = self.host;
        match host.until(deadline, self.converse(socket, session)).await.ok_or(HandshakeError::Late)?? {
            Ok(principal) => Ok(principal),
            Err(Rejection { cause, farewell }) => {
                // A connection that waits here keeps its place, which is what slows the guessing of passwords.
                host.sleep(self.config.sasl.failure_delay).await;
                host.until(host.now() + HANDSHAKE_PATIENCE, turns::send(socket, farewell)).await;
                Err(cause.into())
            }
        }
    }

    async fn converse(
        &self,
        socket: &mut dyn Socket,
        session: &mut Session,
    ) -> io::Result<Result<Principal, Rejection>> {
        let limit = self.config.sasl.served[self.listener].frame_bytes_max;
        loop {
            let frame = turns::receive(socket, limit).await?;
            let reply = session.on_frame(self.host.now(), &frame, self.users).and_then(|step| match step {
                Step::Serve => Ok((self.offer_versions)(&frame)?),
                Step::Reply(reply) => Ok(reply),
            });
            match reply {
                Ok(reply) => turns::send(socket, reply).await?,
                Err(rejection) => return Ok(Err(rejection)),
            }
            if let Some(principal) = session.principal() {
                return Ok(Ok(principal.clone()));
            }
            yield_now().await;
        }
    }
}

fn as_peer(principal: &Principal, address: IpAddr) -> Question<'_> {
    Question {
        principal,
        address,
        operation: Operation::ClusterAction,
        kind: ResourceKind::Cluster,
        name: CLUSTER_NAME,
    }
}

impl Security {
    /// Whether somebody may speak as a node of the cluster.
    pub fn allows_as_peer(&self, host: &Host, acls: &Acls, principal: &Principal, address: IpAddr) -> bool {
        self.authorizer.allows(acls, &as_peer(principal, address), host.wall_time())
    }

    /// Whether that is so only for want of an ACL on the cluster.
    pub fn allows_as_peer_by_default(&self, acls: &Acls, principal: &Principal, address: IpAddr) -> bool {
        self.authorizer.allows_by_default(acls, &as_peer(principal, address))
    }

    /// Does what `listener` demands of a connection that has been dialled to it on another node. It has no time limit.
    pub async fn introduce(
        &self,
        host: &Host,
        config: &Config,
        listener: &str,
        mut socket: Box<dyn Socket>,
        server_name: &str,
    ) -> Result<Box<dyn Socket>, HandshakeError> {
        if let Some(tls) = self.tls(listener) {
            socket = tls.connect(host, socket, server_name).await?;
        }
        if config.protocols.get(listener).is_some_and(|protocol| protocol.has_sasl()) {
            let keyring = self.sasl.keyring(listener).ok_or_else(|| HandshakeError::NoLogin(listener.into()))?;
            keyring.log_in(host, &mut *socket).await?;
        }
        Ok(socket)
    }
}
