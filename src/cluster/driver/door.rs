//! The controller listener: after its handshake it answers ApiVersions and the greeting, and turns anything else away.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_lite::future;

use super::Seat;
use super::link::{Framed, Link};
use super::protocol::{Hello, Identity, PRIVATE_APIS};
use crate::host::{Listener, Signal, Socket, yield_now};
use crate::protocol::wire::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::wire::code::UNSUPPORTED_VERSION;
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};
use crate::security::{Admitted, Entrance, Principal};

/// Connections that have not greeted. Past this the oldest is closed, so that idle ones keep nobody out.
const VISITORS_MAX: usize = 32;
const VISIT_MAX: Duration = Duration::from_secs(10);
/// The rest after a failed accept, which most likely lacked a file descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

impl Seat {
    pub(super) async fn keep_door(self: &Rc<Self>, mut listener: Box<dyn Listener>) {
        let mut visitors = VecDeque::<Weak<Signal>>::new();
        loop {
            match poll_fn(|cx| listener.poll_accept(cx)).await {
                Ok((_, peer)) if self.config.connections.of_address(peer.ip()) == 0 => {
                    self.complain(format_args!("{peer} is turned away: see max.connections.per.ip.overrides"));
                }
                Ok((socket, peer)) => {
                    let eviction = Rc::new(Signal::default());
                    visitors.retain(|visitor| visitor.strong_count() > 0);
                    visitors.push_back(Rc::downgrade(&eviction));
                    if visitors.len() > VISITORS_MAX {
                        visitors.pop_front().and_then(|oldest| oldest.upgrade()).inspect(|oldest| oldest.raise());
                    }
                    self.spawn(async move |seat| seat.host_visitor(socket, peer.ip().to_canonical(), eviction).await);
                }
                Err(error) => {
                    self.complain(format_args!("cannot accept a connection on the controller listener: {error}"));
                    self.host.sleep(ACCEPT_PAUSE).await;
                }
            }
            yield_now().await;
        }
    }

    async fn host_visitor(self: &Rc<Self>, socket: Box<dyn Socket>, address: IpAddr, eviction: Rc<Signal>) {
        let evicted = async move {
            eviction.wait().await;
            None
        };
        let visit = async {
            // The session is dropped, because a link between nodes does not expire.
            let Admitted { socket, principal, member, .. } = self.admit(socket, address).await?;
            let mut framed = Framed::new(self, socket);
            let link = self.host.until(self.host.now() + VISIT_MAX, self.hear(&mut framed, &principal, address)).await;
            Some((link?.ok()??, framed, principal, member))
        };
        let Some((link, framed, principal, _member)) = future::or(evicted, visit).await else { return };
        self.on_authorized(link.peer.process);
        let expel = async {
            self.security.authorizer.until_revoked(&self.host, &principal, || self.lets_in(&principal, address)).await;
            self.on_revoked(link.peer.process);
            future::pending().await
        };
        future::or(expel, link.run(self, framed)).await;
    }

    /// It logs why not.
    fn lets_in(&self, principal: &Principal, address: IpAddr) -> bool {
        let (image, security) = (self.image(), &self.security);
        let cause = if !self.has_caught_up.get() && security.allows_as_peer_by_default(image.acls(), principal, address)
        {
            "allow.everyone.if.no.acl.found counts only once this node has caught up with the ACLs; see super.users"
        } else if !security.allows_as_peer(&self.host, image.acls(), principal, address) {
            "it lacks ClusterAction"
        } else {
            return true;
        };
        self.complain(format_args!("{principal} at {address} is kept out of the quorum: {cause}"));
        false
    }

    async fn admit(&self, socket: Box<dyn Socket>, address: IpAddr) -> Option<Admitted> {
        let listener = &self.config.cluster.controller_listener.as_ref().expect("the door is that listener").name;
        let has_sasl = self.config.sasl.served.contains_key(listener);
        let entrance = Entrance {
            host: &self.host,
            config: &self.config,
            security: &self.security,
            listener,
            users: &|| self.image().scram_users().clone(),
            offer_versions: &|frame| Ok(offer_versions(RequestHeader::peek(frame)?, has_sasl)),
        };
        let admitted = entrance.admit(socket).await;
        if let Some(error) = admitted.as_ref().err().filter(|error| !error.is_departure()) {
            self.complain(format_args!("a connection from {address} to the controller listener is closed: {error}"));
        }
        admitted.ok()
    }

    async fn hear(&self, framed: &mut Framed, principal: &Principal, address: IpAddr) -> io::Result<Option<Rc<Link>>> {
        loop {
            let frame = framed.receive().await?;
            let header = RequestHeader::peek(&frame).map_err(io::Error::other)?;
            match header.api_key {
                ApiVersionsRequest::KEY => framed.send(offer_versions(header, false)).await?,
                Hello::KEY if !self.lets_in(principal, address) => {
                    self.on_refused(wire::decode_request::<Hello>(&frame).map_err(io::Error::other)?.identity.process);
                    let (forbidden, mut reply) =
                        (Identity { is_forbidden: true, ..Identity::default() }, Writer::default());
                    wire::encode_response::<Hello>(&mut reply, header, &forbidden);
                    return framed.send(reply).await.map(|()| None);
                }
                Hello::KEY => {
                    return self.welcome(framed, header, wire::decode_request(&frame).map_err(io::Error::other)?).await;
                }
                key => {
                    self.complain(format_args!(
                        "a request with API key {key} came to the controller listener; clients must use a broker's"
                    ));
                    return Ok(None);
                }
            }
            yield_now().await;
        }
    }

    async fn welcome(&self, framed: &mut Framed, header: RequestHeader, hello: Hello) -> io::Result<Option<Rc<Link>>> {
        let (me, peer, mut reply) = (self.identity(), hello.identity, Writer::default());
        wire::encode_response::<Hello>(&mut reply, header, &me);
        framed.send(reply).await?;
        let version = me.agree_with(&peer).inspect_err(|mismatch| {
            if peer.process != me.process {
                self.complain(format_args!("node {} is refused: {mismatch}", peer.node));
            }
        });
        Ok(version.ok().map(|version| Link::new(peer, version, None, peer.raft_id, hello.serial)))
    }
}

/// A client that is newer than we are is answered in the layout of version 0.
fn offer_versions(header: RequestHeader, with_sasl: bool) -> Writer {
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
