//! The handshake on a secured listener: TLS, then SASL. It is the same for clients and for other nodes.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;

use super::acl::Acls;
use super::ranger::GroupsHandle;
use super::sasl::{LoginError, SaslAction, SaslError, SaslRejection, SaslSession, ScramUsers};
use super::tls::TlsError;
use super::{AccessRequest, CLUSTER_NAME, Operation, Principal, ResourceType, Security, handshake_io};
use crate::config::Config;
use crate::host::{Host, Instant, Socket, yield_now};
use crate::protocol::transport::Disconnect;
use crate::protocol::wire::{DecodeError, Writer};

/// The time allowed from accept to the end of authentication.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("it has not authenticated within {HANDSHAKE_TIMEOUT:?}")]
    TimedOut,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Rejected(#[from] SaslError),
    #[error("cannot log in: {0}")]
    Login(#[from] LoginError),
    #[error(
        "the listener {0} uses SASL, and this node has no login for it; set its credentials in \
         sasl.jaas.config, and sasl.mechanism.inter.broker.protocol or sasl.mechanism.controller.protocol"
    )]
    NoLogin(String),
}

impl HandshakeError {
    /// Whether the other end just disconnected, as a port probe or a stopping node does.
    pub fn is_disconnect(&self) -> bool {
        match self {
            Self::Tls(TlsError::Closed) => true,
            Self::Io(error) | Self::Tls(TlsError::Io(error)) | Self::Login(LoginError::Io(error)) => {
                error.kind() != io::ErrorKind::InvalidData
            }
            _ => false,
        }
    }
}

impl From<HandshakeError> for Disconnect {
    fn from(error: HandshakeError) -> Self {
        // The wrapper hides the error's kind: a node that fails a handshake must not look like a closed port.
        if error.is_disconnect() { Self::Io(io::Error::other(error)) } else { Self::Unauthorized(error.to_string()) }
    }
}

pub struct Authenticated {
    pub socket: Box<dyn Socket>,
    pub principal: Principal,
    /// Set only if the SASL session expires, and so needs re-authentication (KIP-368).
    pub session: Option<Box<SaslSession>>,
    /// Keeps the principal's groups in Ranger's group cache.
    pub member: Option<GroupsHandle>,
}

impl Authenticated {
    /// For a listener that has [no handshake](Security::has_handshake).
    pub fn anonymous(socket: Box<dyn Socket>) -> Self {
        Self { socket, principal: Principal::anonymous(), session: None, member: None }
    }
}

/// The parts of a listener that the server side of a handshake needs.
pub struct ListenerSecurity<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub security: &'a Security,
    pub listener: &'a str,
    pub address: IpAddr,
    /// Returns the SCRAM credentials of the latest metadata image.
    pub users: &'a dyn Fn() -> ScramUsers,
    /// Answers an ApiVersions request.
    pub api_versions: &'a dyn Fn(&Bytes) -> Result<Writer, DecodeError>,
}

impl ListenerSecurity<'_> {
    /// Runs the server side of the handshake. Cancel safe.
    pub async fn server_handshake(&self, socket: Box<dyn Socket>) -> Result<Authenticated, HandshakeError> {
        let result = self.accept(socket).await;
        if let Some(error) = result.as_ref().err().filter(|error| !error.is_disconnect()) {
            self.security.audit.on_failed_login(self.listener, self.address, error);
        }
        result
    }

    async fn accept(&self, socket: Box<dyn Socket>) -> Result<Authenticated, HandshakeError> {
        let (host, deadline) = (self.host, self.host.now() + HANDSHAKE_TIMEOUT);
        let (mut socket, tls_principal) = match self.security.tls(self.listener) {
            Some(tls) => {
                host.timeout_at(deadline, tls.accept(host, socket)).await.ok_or(HandshakeError::TimedOut)??
            }
            None => (socket, Principal::anonymous()),
        };
        let mut session = self.security.sasl().session(self.listener);
        let principal = match &mut session {
            Some(session) => self.authenticate(deadline, &mut *socket, session).await?,
            None => tls_principal,
        };
        match session.as_ref().and_then(SaslSession::identity) {
            Some((_, mechanism)) => {
                self.security.audit.on_login(self.listener, self.address, &principal, mechanism.name())
            }
            None if principal == Principal::anonymous() => {}
            None => self.security.audit.on_login(self.listener, self.address, &principal, "SSL"),
        }
        let member = self.security.authorizer.resolve_groups(host, &principal).await;
        Ok(Authenticated { socket, principal, session: session.filter(SaslSession::expires).map(Box::new), member })
    }

    async fn authenticate(
        &self,
        deadline: Instant,
        socket: &mut dyn Socket,
        session: &mut SaslSession,
    ) -> Result<Principal, HandshakeError> {
        let host = self.host;
        let ended =
            host.timeout_at(deadline, self.sasl_exchange(socket, session)).await.ok_or(HandshakeError::TimedOut);
        let ended = ended.and_then(|ended| Ok(ended?));
        // A client need not wait for the end of an exchange in which it was refused.
        match ended.map_err(|error| session.take_refusal().map_or(error, HandshakeError::Rejected))? {
            Ok(principal) => Ok(principal),
            Err(SaslRejection { cause, response }) => {
                // The connection keeps its handshake permit during this delay, which slows password guessing.
                host.sleep(self.config.sasl.failure_delay).await;
                host.timeout_at(host.now() + HANDSHAKE_TIMEOUT, handshake_io::send(socket, response)).await;
                Err(cause.into())
            }
        }
    }

    async fn sasl_exchange(
        &self,
        socket: &mut dyn Socket,
        session: &mut SaslSession,
    ) -> io::Result<Result<Principal, SaslRejection>> {
        let (host, limit) = (self.host, session.frame_bytes_max());
        loop {
            let frame = handshake_io::receive(socket, limit).await?;
            let reply = match session.on_frame(host.now(), &frame) {
                Ok(SaslAction::Serve) => (self.api_versions)(&frame).map_err(Into::into),
                Ok(SaslAction::Reply(reply)) => Ok(reply),
                Ok(SaslAction::Verify(verification)) => {
                    let verified = verification.run(host.clone(), (self.users)()).await;
                    session.on_verified(host.now(), host.wall_time(), verified)
                }
                Err(rejection) => Err(rejection),
            };
            match reply {
                Ok(reply) => handshake_io::send(socket, reply).await?,
                Err(rejection) => return Ok(Err(rejection)),
            }
            if let Some((principal, _)) = session.identity() {
                return Ok(Ok(principal.clone()));
            }
            yield_now().await;
        }
    }
}

fn cluster_action(principal: &Principal, address: IpAddr) -> AccessRequest<'_> {
    AccessRequest {
        principal,
        address,
        operation: Operation::ClusterAction,
        kind: ResourceType::Cluster,
        name: CLUSTER_NAME,
    }
}

impl Security {
    /// Whether [`ListenerSecurity::server_handshake`] has anything to do. Ranger looks up the groups of anonymous
    /// clients too.
    pub fn has_handshake(&self, listener: &str) -> bool {
        self.tls(listener).is_some() || self.sasl().session(listener).is_some() || self.authorizer.resolves_groups()
    }

    /// Whether the principal has ClusterAction on the cluster, and so may act as a node.
    pub fn allows_as_peer(&self, host: &Host, acls: &Acls, principal: &Principal, address: IpAddr) -> bool {
        self.authorizer.allows(acls, &cluster_action(principal, address), host.wall_time())
    }

    /// Whether it has that permission only because no ACL covers the cluster.
    pub fn allows_as_peer_by_default(&self, acls: &Acls, principal: &Principal, address: IpAddr) -> bool {
        self.authorizer.allows_by_default(acls, &cluster_action(principal, address))
    }

    /// Runs the client side of the handshake, on a connection to `listener` of another node. It has no timeout.
    pub async fn client_handshake(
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
            let sasl = self.sasl();
            let client = sasl.client(listener).ok_or_else(|| HandshakeError::NoLogin(listener.into()))?;
            client.authenticate(host, &mut *socket, server_name).await?;
        }
        Ok(socket)
    }
}
