//! The controller listener. After the TLS and SASL handshakes it serves only ApiVersions and the quorum handshake.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;

use super::authorizer::PeerAuthorizer;
use super::context::DriverContext;
use super::dispatcher::Dispatcher;
use super::link::{Direction, QuorumLink};
use super::protocol::{NodeIdentity, PRIVATE_APIS, QuorumHandshake};
use super::raft_client::RaftClient;
use crate::host::{Listener, Signal, Socket, yield_now};
use crate::protocol::transport::PeerChannel;
use crate::protocol::wire::api_versions::{self, ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};
use crate::security::{Authenticated, ListenerSecurity, Principal, Security};

/// The limit on connections that have not completed the quorum handshake. Beyond it the oldest is closed, so idle
/// connections cannot lock others out.
const PENDING_CONNECTIONS_MAX: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The backoff after a failed accept, which most likely ran out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub struct ControllerListener {
    context: Rc<DriverContext>,
    security: Arc<Security>,
    raft: Rc<RaftClient>,
    authorizer: Rc<PeerAuthorizer>,
    dispatcher: Rc<Dispatcher>,
}

impl ControllerListener {
    pub fn new(
        context: &Rc<DriverContext>,
        security: &Arc<Security>,
        raft: &Rc<RaftClient>,
        authorizer: &Rc<PeerAuthorizer>,
        dispatcher: &Rc<Dispatcher>,
    ) -> Rc<Self> {
        Rc::new(Self {
            context: context.clone(),
            security: security.clone(),
            raft: raft.clone(),
            authorizer: authorizer.clone(),
            dispatcher: dispatcher.clone(),
        })
    }

    /// Never completes.
    pub async fn run(self: Rc<Self>, mut listener: Box<dyn Listener>) {
        let mut pending = VecDeque::<Weak<Signal>>::new();
        loop {
            match poll_fn(|cx| listener.poll_accept(cx)).await {
                Ok((_, peer)) if self.context.config.connections.of_address(peer.ip()) == 0 => {
                    self.context.warn(format_args!("{peer} is rejected: see max.connections.per.ip.overrides"));
                }
                Ok((socket, peer)) => {
                    let eviction = Rc::new(Signal::default());
                    pending.retain(|connection| connection.strong_count() > 0);
                    pending.push_back(Rc::downgrade(&eviction));
                    if pending.len() > PENDING_CONNECTIONS_MAX {
                        pending.pop_front().and_then(|oldest| oldest.upgrade()).inspect(|oldest| oldest.notify());
                    }
                    self.context.spawn(self.clone().serve(socket, peer.ip().to_canonical(), eviction));
                }
                Err(error) => {
                    self.context.warn(format_args!("cannot accept a connection on the controller listener: {error}"));
                    self.context.host.sleep(ACCEPT_BACKOFF).await;
                }
            }
            yield_now().await;
        }
    }

    async fn serve(self: Rc<Self>, socket: Box<dyn Socket>, address: IpAddr, eviction: Rc<Signal>) {
        let evicted = async move {
            eviction.wait().await;
            None
        };
        let establish = async {
            // The SASL session is dropped, because connections between nodes do not expire.
            let Authenticated { socket, principal, member, .. } = self.authenticate(socket, address).await?;
            let (host, channel) = (&self.context.host, self.raft.links().channel(socket));
            let link = host.timeout_at(host.now() + HANDSHAKE_TIMEOUT, self.handshake(channel, &principal, address));
            Some((link.await??, principal, member))
        };
        let Some((link, principal, _member)) = future::or(evicted, establish).await else { return };
        self.authorizer.on_accepted(link.peer().process);
        let watch = async {
            self.authorizer.watch(link.peer().process, &principal, address).await;
            future::pending().await
        };
        future::or(watch, self.dispatcher.run(&link)).await;
    }

    async fn authenticate(&self, socket: Box<dyn Socket>, address: IpAddr) -> Option<Authenticated> {
        let listener = &self
            .context
            .config
            .cluster
            .controller_listener
            .as_ref()
            .expect("the controller listener is configured")
            .name;
        let has_sasl = self.context.config.sasl.served.contains_key(listener);
        let listener_security = ListenerSecurity {
            host: &self.context.host,
            config: &self.context.config,
            security: &self.security,
            listener,
            users: &|| self.raft.image().scram_users().clone(),
            api_versions: &|frame| Ok(api_versions_response(RequestHeader::peek(frame)?, has_sasl)),
        };
        let admitted = listener_security.server_handshake(socket).await;
        if let Some(error) = admitted.as_ref().err().filter(|error| !error.is_disconnect()) {
            self.context
                .warn(format_args!("a connection from {address} to the controller listener is closed: {error}"));
        }
        admitted.ok()
    }

    /// Answers ApiVersions requests until the quorum handshake arrives.
    async fn handshake(
        &self,
        mut channel: PeerChannel,
        principal: &Principal,
        address: IpAddr,
    ) -> Option<Rc<QuorumLink>> {
        loop {
            let frame = channel.receive().await.ok()?;
            let header = RequestHeader::peek(&frame).ok()?;
            match header.api_key {
                ApiVersionsRequest::KEY => channel.push(api_versions_response(header, false), std::iter::empty()),
                QuorumHandshake::KEY => {
                    let request = wire::decode_request(&frame).ok()?;
                    return if self.authorizer.authorize(principal, address) {
                        self.accept(channel, header, request).await
                    } else {
                        self.reject(channel, header, request).await;
                        None
                    };
                }
                key => {
                    self.context.warn(format_args!(
                        "a request with API key {key} came to the controller listener; clients must use a broker's"
                    ));
                    return None;
                }
            }
            channel.flush().await.ok()?;
            yield_now().await;
        }
    }

    async fn accept(
        &self,
        mut channel: PeerChannel,
        header: RequestHeader,
        request: QuorumHandshake,
    ) -> Option<Rc<QuorumLink>> {
        let (me, QuorumHandshake { identity: peer, serial }) = (self.raft.identity(), request);
        channel.push_response::<QuorumHandshake>(header, &me);
        channel.flush().await.ok()?;
        let version = me.negotiate(&peer).inspect_err(|mismatch| {
            if peer.process != me.process {
                self.context.warn(format_args!("node {} is refused: {mismatch}", peer.node));
            }
        });
        Some(QuorumLink::new(channel, peer, version.ok()?, Direction::Inbound, (peer.raft_id, serial)))
    }

    async fn reject(&self, mut channel: PeerChannel, header: RequestHeader, request: QuorumHandshake) {
        self.authorizer.on_rejected(request.identity.process);
        channel
            .push_response::<QuorumHandshake>(header, &NodeIdentity { is_forbidden: true, ..NodeIdentity::default() });
        _ = channel.flush().await;
    }
}

fn api_versions_response(header: RequestHeader, with_sasl: bool) -> Writer {
    let public = [
        (ApiVersionsRequest::KEY, ApiVersionsRequest::VERSIONS),
        (SaslHandshakeRequest::KEY, SaslHandshakeRequest::VERSIONS),
        (SaslAuthenticateRequest::KEY, SaslAuthenticateRequest::VERSIONS),
    ];
    let served = public[..if with_sasl { 3 } else { 1 }].iter().chain(PRIVATE_APIS);
    let api_keys = || served.clone().map(ApiVersion::from).collect();
    let (header, response) = api_versions::fallback(header, api_keys)
        .unwrap_or_else(|| (header, ApiVersionsResponse { api_keys: api_keys(), ..Default::default() }));
    let mut reply = Writer::default();
    wire::encode_response::<ApiVersionsRequest>(&mut reply, header, &response);
    reply
}
