//! The controller listener. After the TLS and SASL handshakes it serves only ApiVersions and the quorum handshake.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_lite::future;

use super::RaftDriver;
use super::link::{Framed, QuorumLink};
use super::protocol::{NodeIdentity, PRIVATE_APIS, QuorumHandshake};
use crate::host::{Listener, Signal, Socket, yield_now};
use crate::protocol::wire::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::wire::code::UNSUPPORTED_VERSION;
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};
use crate::security::{Authenticated, ListenerSecurity, Principal};

/// The limit on connections that have not completed the quorum handshake. Beyond it the oldest is closed, so idle
/// connections cannot lock others out.
const PENDING_CONNECTIONS_MAX: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The backoff after a failed accept, which most likely ran out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

impl RaftDriver {
    pub(super) async fn run_listener(self: &Rc<Self>, mut listener: Box<dyn Listener>) {
        let mut pending = VecDeque::<Weak<Signal>>::new();
        loop {
            match poll_fn(|cx| listener.poll_accept(cx)).await {
                Ok((_, peer)) if self.config.connections.of_address(peer.ip()) == 0 => {
                    self.warn(format_args!("{peer} is rejected: see max.connections.per.ip.overrides"));
                }
                Ok((socket, peer)) => {
                    let eviction = Rc::new(Signal::default());
                    pending.retain(|connection| connection.strong_count() > 0);
                    pending.push_back(Rc::downgrade(&eviction));
                    if pending.len() > PENDING_CONNECTIONS_MAX {
                        pending.pop_front().and_then(|oldest| oldest.upgrade()).inspect(|oldest| oldest.notify());
                    }
                    self.spawn(async move |driver| {
                        driver.serve_inbound(socket, peer.ip().to_canonical(), eviction).await
                    });
                }
                Err(error) => {
                    self.warn(format_args!("cannot accept a connection on the controller listener: {error}"));
                    self.host.sleep(ACCEPT_BACKOFF).await;
                }
            }
            yield_now().await;
        }
    }

    async fn serve_inbound(self: &Rc<Self>, socket: Box<dyn Socket>, address: IpAddr, eviction: Rc<Signal>) {
        let evicted = async move {
            eviction.wait().await;
            None
        };
        let establish = async {
            // The SASL session is dropped, because connections between nodes do not expire.
            let Authenticated { socket, principal, member, .. } = self.admit(socket, address).await?;
            let mut framed = Framed::new(self, socket);
            let link = self
                .host
                .timeout_at(self.host.now() + HANDSHAKE_TIMEOUT, self.await_handshake(&mut framed, &principal, address))
                .await;
            Some((link?.ok()??, framed, principal, member))
        };
        let Some((link, framed, principal, _member)) = future::or(evicted, establish).await else { return };
        self.on_authorized(link.peer.process);
        let until_revoked = async {
            self.security
                .authorizer
                .until_revoked(&self.host, &principal, || self.authorize_peer(&principal, address))
                .await;
            self.on_revoked(link.peer.process);
            future::pending().await
        };
        future::or(until_revoked, link.run(self, framed)).await;
    }

    /// Logs the reason if it returns `false`.
    fn authorize_peer(&self, principal: &Principal, address: IpAddr) -> bool {
        let (image, security) = (self.image(), &self.security);
        let cause = if !self.has_caught_up.get() && security.allows_as_peer_by_default(image.acls(), principal, address)
        {
            "allow.everyone.if.no.acl.found counts only once this node has caught up with the ACLs; see super.users"
        } else if !security.allows_as_peer(&self.host, image.acls(), principal, address) {
            "it lacks ClusterAction"
        } else {
            return true;
        };
        self.warn(format_args!("{principal} at {address} is kept out of the quorum: {cause}"));
        false
    }

    async fn admit(&self, socket: Box<dyn Socket>, address: IpAddr) -> Option<Authenticated> {
        let listener =
            &self.config.cluster.controller_listener.as_ref().expect("the controller listener is configured").name;
        let has_sasl = self.config.sasl.served.contains_key(listener);
        let listener_security = ListenerSecurity {
            host: &self.host,
            config: &self.config,
            security: &self.security,
            listener,
            users: &|| self.image().scram_users().clone(),
            api_versions: &|frame| Ok(api_versions_response(RequestHeader::peek(frame)?, has_sasl)),
        };
        let admitted = listener_security.server_handshake(socket).await;
        if let Some(error) = admitted.as_ref().err().filter(|error| !error.is_disconnect()) {
            self.warn(format_args!("a connection from {address} to the controller listener is closed: {error}"));
        }
        admitted.ok()
    }

    async fn await_handshake(
        &self,
        framed: &mut Framed,
        principal: &Principal,
        address: IpAddr,
    ) -> io::Result<Option<Rc<QuorumLink>>> {
        loop {
            let frame = framed.receive().await?;
            let header = RequestHeader::peek(&frame).map_err(io::Error::other)?;
            match header.api_key {
                ApiVersionsRequest::KEY => framed.send(api_versions_response(header, false)).await?,
                QuorumHandshake::KEY if !self.authorize_peer(principal, address) => {
                    self.on_refused(
                        wire::decode_request::<QuorumHandshake>(&frame).map_err(io::Error::other)?.identity.process,
                    );
                    let (forbidden, mut reply) =
                        (NodeIdentity { is_forbidden: true, ..NodeIdentity::default() }, Writer::default());
                    wire::encode_response::<QuorumHandshake>(&mut reply, header, &forbidden);
                    return framed.send(reply).await.map(|()| None);
                }
                QuorumHandshake::KEY => {
                    return self
                        .complete_handshake(framed, header, wire::decode_request(&frame).map_err(io::Error::other)?)
                        .await;
                }
                key => {
                    self.warn(format_args!(
                        "a request with API key {key} came to the controller listener; clients must use a broker's"
                    ));
                    return Ok(None);
                }
            }
            yield_now().await;
        }
    }

    async fn complete_handshake(
        &self,
        framed: &mut Framed,
        header: RequestHeader,
        hello: QuorumHandshake,
    ) -> io::Result<Option<Rc<QuorumLink>>> {
        let (me, peer, mut reply) = (self.identity(), hello.identity, Writer::default());
        wire::encode_response::<QuorumHandshake>(&mut reply, header, &me);
        framed.send(reply).await?;
        let version = me.negotiate(&peer).inspect_err(|mismatch| {
            if peer.process != me.process {
                self.warn(format_args!("node {} is refused: {mismatch}", peer.node));
            }
        });
        Ok(version.ok().map(|version| QuorumLink::new(peer, version, None, peer.raft_id, hello.serial)))
    }
}

/// A client that is newer than we are gets a version 0 response.
fn api_versions_response(header: RequestHeader, with_sasl: bool) -> Writer {
    let public = [
        (ApiVersionsRequest::KEY, ApiVersionsRequest::VERSIONS),
        (SaslHandshakeRequest::KEY, SaslHandshakeRequest::VERSIONS),
        (SaslAuthenticateRequest::KEY, SaslAuthenticateRequest::VERSIONS),
    ];
    let served = public[..if with_sasl { 3 } else { 1 }].iter().chain(PRIVATE_APIS);
    let offer = |(api_key, versions): &(i16, std::ops::RangeInclusive<i16>)| ApiVersion {
        api_key: *api_key,
        min_version: *versions.start(),
        max_version: *versions.end(),
    };
    let is_known = ApiVersionsRequest::VERSIONS.contains(&header.api_version);
    let (api_version, error_code) = if is_known { (header.api_version, 0) } else { (0, UNSUPPORTED_VERSION) };
    let response = ApiVersionsResponse { error_code, api_keys: served.map(offer).collect(), ..Default::default() };
    let mut reply = Writer::default();
    wire::encode_response::<ApiVersionsRequest>(&mut reply, RequestHeader { api_version, ..header }, &response);
    reply
}
