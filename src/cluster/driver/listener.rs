//! One controller listener. After the TLS and SASL handshakes it serves other nodes and admin clients.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;

use super::admin::{AdminConnection, AdminService};
use super::authorizer::PeerAuthorizer;
use super::context::DriverContext;
use super::dispatcher::Dispatcher;
use super::link::{Direction, QuorumLink};
use super::protocol::{NodeIdentity, PRIVATE_APIS, QuorumHandshake};
use super::raft_client::RaftClient;
use crate::config::ListenerConfig;
use crate::host::{Listener, Signal, Socket, yield_now};
use crate::protocol::transport::PeerChannel;
use crate::protocol::wire::api_versions::{self, ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{self, DecodeError, Request, RequestHeader, Writer};
use crate::security::{Authenticated, ListenerSecurity, Principal, Security};

/// The limit on connections that have not completed the quorum handshake. Beyond it the oldest is closed, so idle
/// connections cannot lock others out.
const PENDING_CONNECTIONS_MAX: usize = 32;
/// The same for admin clients, once they have sent a request.
const ADMIN_CONNECTIONS_MAX: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The backoff after a failed accept, which most likely ran out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Open connections, the oldest first.
#[derive(Default)]
struct Connections(RefCell<VecDeque<Weak<Signal>>>);

impl Connections {
    /// A connection counts while it holds the returned future, which completes if it must make room for a newer one.
    fn add<T>(&self, limit: usize) -> impl Future<Output = Option<T>> + use<T> {
        let (mut all, eviction) = (self.0.borrow_mut(), Rc::new(Signal::default()));
        all.retain(|connection| connection.strong_count() > 0);
        all.push_back(Rc::downgrade(&eviction));
        if all.len() > limit {
            all.pop_front().and_then(|oldest| oldest.upgrade()).inspect(|oldest| oldest.notify());
        }
        async move {
            eviction.wait().await;
            None
        }
    }
}

/// Who is at the other end of a connection.
enum Client {
    Node(Rc<QuorumLink>),
    /// With its first request after ApiVersions.
    Admin(Box<PeerChannel>, Bytes),
}

pub struct ControllerListener {
    config: ListenerConfig,
    context: Rc<DriverContext>,
    security: Arc<Security>,
    raft: Rc<RaftClient>,
    authorizer: Rc<PeerAuthorizer>,
    dispatcher: Rc<Dispatcher>,
    admin: Rc<OnceCell<Box<dyn AdminService>>>,
    admin_connections: Connections,
}

impl ControllerListener {
    pub fn new(
        config: &ListenerConfig,
        context: &Rc<DriverContext>,
        security: &Arc<Security>,
        raft: &Rc<RaftClient>,
        authorizer: &Rc<PeerAuthorizer>,
        dispatcher: &Rc<Dispatcher>,
        admin: &Rc<OnceCell<Box<dyn AdminService>>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            config: config.clone(),
            context: context.clone(),
            security: security.clone(),
            raft: raft.clone(),
            authorizer: authorizer.clone(),
            dispatcher: dispatcher.clone(),
            admin: admin.clone(),
            admin_connections: Connections::default(),
        })
    }

    /// Never completes.
    pub async fn run(self: Rc<Self>, mut listener: Box<dyn Listener>) {
        let pending = Connections::default();
        loop {
            match poll_fn(|cx| listener.poll_accept(cx)).await {
                Ok((_, peer)) if self.context.config.connections.of_address(peer.ip()) == 0 => {
                    self.context.warn(format_args!("{peer} is rejected: see max.connections.per.ip.overrides"));
                }
                Ok((socket, peer)) => {
                    let evicted = pending.add(PENDING_CONNECTIONS_MAX);
                    self.context.spawn(self.clone().serve(socket, peer.ip().to_canonical(), evicted));
                }
                Err(error) => {
                    self.context.warn(format_args!("cannot accept a connection on the controller listener: {error}"));
                    self.context.host.sleep(ACCEPT_BACKOFF).await;
                }
            }
            yield_now().await;
        }
    }

    async fn serve(
        self: Rc<Self>,
        socket: Box<dyn Socket>,
        address: IpAddr,
        evicted: impl Future<Output = Option<()>>,
    ) {
        let establish = async {
            let Authenticated { socket, principal, session, member } = self.authenticate(socket, address).await?;
            let (host, channel) = (&self.context.host, self.raft.links().client_channel(socket));
            let client = host.timeout_at(host.now() + HANDSHAKE_TIMEOUT, self.handshake(channel, &principal, address));
            Some((client.await??, principal, session, member))
        };
        let evicted = async { evicted.await.and(None) };
        let Some((client, principal, session, _member)) = future::or(evicted, establish).await else { return };
        match client {
            // The SASL session is dropped, because connections between nodes do not expire.
            Client::Node(link) => self.serve_node(link, principal, address).await,
            Client::Admin(channel, frame) => {
                let (listener, channel) = (&self.config.name, *channel);
                self.serve_admin(AdminConnection { listener, channel, principal, address, session }, frame).await;
            }
        }
    }

    async fn serve_admin(&self, connection: AdminConnection<'_>, frame: Bytes) {
        let address = connection.address;
        let respond = async |principal: &Principal, frame: &Bytes| match self.admin.get() {
            _ if RequestHeader::peek(frame).is_ok_and(|header| header.api_key == ApiVersionsRequest::KEY) => {
                self.api_versions_response(frame).map_err(|error| error.to_string())
            }
            // Before that, the image may lack ACLs that the cluster has.
            Some(admin) if self.authorizer.has_caught_up() => {
                admin.serve(&self.config.name, principal, address, frame).await
            }
            _ => Err("this node has not joined its cluster yet".into()),
        };
        let evicted = self.admin_connections.add(ADMIN_CONNECTIONS_MAX);
        future::or(evicted, connection.run(frame, &self.context, &self.raft, &self.security.audit, respond)).await;
    }

    async fn serve_node(&self, link: Rc<QuorumLink>, principal: Principal, address: IpAddr) {
        self.authorizer.on_accepted(link.peer().process);
        let watch = async {
            self.authorizer.watch(link.peer().process, &principal, address).await;
            future::pending().await
        };
        future::or(watch, self.dispatcher.run(&link)).await;
    }

    async fn authenticate(&self, socket: Box<dyn Socket>, address: IpAddr) -> Option<Authenticated> {
        let listener = &self.config.name;
        let listener_security = ListenerSecurity {
            host: &self.context.host,
            config: &self.context.config,
            security: &self.security,
            listener,
            address,
            users: &|| self.raft.image().scram_users().clone(),
            api_versions: &|frame| self.api_versions_response(frame),
        };
        let admitted = listener_security.server_handshake(socket).await;
        if let Some(error) = admitted.as_ref().err().filter(|error| !error.is_disconnect()) {
            self.context.warn(format_args!(
                "a connection from {address} to the controller listener {listener} is closed: {error}"
            ));
        }
        admitted.ok()
    }

    /// Answers ApiVersions requests until the quorum handshake or an admin request arrives.
    async fn handshake(&self, mut channel: PeerChannel, principal: &Principal, address: IpAddr) -> Option<Client> {
        loop {
            let frame = channel.receive().await.ok()?;
            let header = RequestHeader::peek(&frame).ok()?;
            match header.api_key {
                ApiVersionsRequest::KEY => channel.push(self.api_versions_response(&frame).ok()?, std::iter::empty()),
                QuorumHandshake::KEY => {
                    let request = wire::decode_request(&frame).ok()?;
                    return if self.authorizer.authorize(principal, address) {
                        self.accept(channel, header, request).await.map(Client::Node)
                    } else {
                        self.reject(channel, header, request).await;
                        None
                    };
                }
                _ => return Some(Client::Admin(Box::new(channel), frame)),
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
        self.raft.links().adopt(&mut channel);
        Some(QuorumLink::new(channel, peer, version.ok()?, Direction::Inbound, (peer.raft_id, serial)))
    }

    async fn reject(&self, mut channel: PeerChannel, header: RequestHeader, request: QuorumHandshake) {
        self.authorizer.on_rejected(request.identity.process);
        channel
            .push_response::<QuorumHandshake>(header, &NodeIdentity { is_forbidden: true, ..NodeIdentity::default() });
        _ = channel.flush().await;
    }

    fn api_versions_response(&self, frame: &Bytes) -> Result<Writer, DecodeError> {
        let header = RequestHeader::peek(frame)?;
        let own = [
            (ApiVersionsRequest::KEY, ApiVersionsRequest::VERSIONS),
            (SaslHandshakeRequest::KEY, SaslHandshakeRequest::VERSIONS),
            (SaslAuthenticateRequest::KEY, SaslAuthenticateRequest::VERSIONS),
        ];
        let has_sasl = self.config.protocol.has_sasl();
        let api_keys =
            || own[..if has_sasl { 3 } else { 1 }].iter().chain(PRIVATE_APIS).map(ApiVersion::from).collect();
        let (header, response) = match api_versions::fallback(header, api_keys) {
            Some(fallback) => fallback,
            None => {
                let request = wire::decode_request(frame)?;
                let admin = self.admin.get().map(|admin| admin.api_versions(&request, header.api_version));
                let mut response: ApiVersionsResponse = admin.unwrap_or_default();
                if response.error_code == wire::code::NONE {
                    response.api_keys.extend(api_keys());
                }
                (header, response)
            }
        };
        let mut reply = Writer::default();
        wire::encode_response::<ApiVersionsRequest>(&mut reply, header, &response);
        Ok(reply)
    }
}
