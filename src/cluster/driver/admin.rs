//! Connections of admin clients to the controller listener (KIP-919). The requests themselves are served by an
//! [`AdminService`].

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::context::DriverContext;
use super::raft_client::RaftClient;
use crate::cluster::metadata::Image;
use crate::cluster::raft::Peer;
use crate::host::{Host, LocalFuture, yield_now};
use crate::model::NodeId;
use crate::protocol::transport::PeerChannel;
use crate::protocol::wire::Writer;
use crate::protocol::wire::api_versions::{ApiVersionsRequest, ApiVersionsResponse};
use crate::security::Principal;
use crate::security::audit::AuditLog;
use crate::security::sasl::{SaslAction, SaslRejection, SaslSession};

/// The time that a client has to read a response.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// A longer `connections.max.idle.ms` does not apply, because few admin connections may be open.
const IDLE_MAX: Duration = Duration::from_secs(600);

pub trait AdminService {
    fn api_versions(&self, request: &ApiVersionsRequest, version: i16) -> ApiVersionsResponse;

    /// Returns the response to any other request, or why the connection must be closed.
    fn serve<'a>(
        &'a self,
        listener: &'a str,
        principal: &'a Principal,
        address: IpAddr,
        frame: &'a Bytes,
    ) -> LocalFuture<'a, Result<Writer, String>>;
}

/// What this node knows of the cluster without asking the leader.
#[derive(Clone)]
pub struct QuorumView(pub(super) Rc<RaftClient>);

impl QuorumView {
    pub fn image(&self) -> Arc<Image> {
        self.0.image()
    }

    pub fn leader(&self) -> Option<NodeId> {
        let member = self.0.member();
        Some(member.membership().member(member.leader()?)?.node)
    }

    /// The voters, and the observers that have the controller role. A node that is being replaced is listed once.
    pub fn controllers(&self) -> Vec<Peer> {
        let member = self.0.member();
        let controllers = member.membership().members.iter().filter(|peer| !peer.address.is_empty());
        let mut controllers: Vec<_> = controllers.cloned().collect();
        controllers.dedup_by_key(|peer| peer.node);
        controllers
    }
}

pub(super) struct AdminConnection<'a> {
    pub listener: &'a str,
    pub channel: PeerChannel,
    pub principal: Principal,
    pub address: IpAddr,
    /// A SASL session that expires.
    pub session: Option<Box<SaslSession>>,
}

impl AdminConnection<'_> {
    /// Serves one request at a time, beginning with `frame`, until the connection ends.
    pub async fn run(
        mut self,
        mut frame: Bytes,
        context: &DriverContext,
        raft: &RaftClient,
        audit: &AuditLog,
        respond: impl AsyncFn(&Principal, &Bytes) -> Result<Writer, String>,
    ) -> Option<()> {
        let (host, idle_max) = (&context.host, context.config.connections_max_idle.min(IDLE_MAX));
        self.channel.allow_idle(true);
        loop {
            let (response, error) = match self.authenticate(&frame, host, raft, audit).await {
                Ok(Some(reply)) => (reply, None),
                Ok(None) => match respond(&self.principal, &frame).await {
                    Ok(response) => (response, None),
                    Err(error) => (Writer::default(), Some(error)),
                },
                Err(SaslRejection { cause, response }) => {
                    audit.on_failed_login(self.listener, self.address, &cause);
                    host.sleep(context.config.sasl.failure_delay).await;
                    (response, Some(cause.to_string()))
                }
            };
            // The frame keeps its receive buffer, which counts against a budget that admin clients share.
            drop(frame);
            self.channel.push(response, std::iter::empty());
            host.timeout_at(host.now() + SEND_TIMEOUT, self.channel.flush()).await?.ok()?;
            if let Some(error) = error {
                let address = self.address;
                context.warn(format_args!("a connection from {address} to the controller listener is closed: {error}"));
                return None;
            }
            yield_now().await;
            frame = host.timeout_at(host.now() + idle_max, self.channel.receive()).await?.ok()?;
        }
    }

    /// Returns the response if the frame is part of a re-authentication.
    async fn authenticate(
        &mut self,
        frame: &Bytes,
        host: &Host,
        raft: &RaftClient,
        audit: &AuditLog,
    ) -> Result<Option<Writer>, SaslRejection> {
        let Some(session) = &mut self.session else { return Ok(None) };
        let verification = match session.on_frame(host.now(), frame)? {
            SaslAction::Serve => return Ok(None),
            SaslAction::Reply(reply) => return Ok(Some(reply)),
            SaslAction::Verify(verification) => verification,
        };
        let verified = verification.run(host.clone(), raft.image().scram_users().clone()).await;
        let reply = session.on_verified(host.now(), host.wall_time(), verified)?;
        if let Some((principal, mechanism)) = session.identity() {
            audit.on_login(self.listener, self.address, principal, mechanism.name());
        }
        Ok(Some(reply))
    }
}
