//! The controller listener: it answers ApiVersions and the greeting, and turns anything else away.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_lite::future;

use super::Seat;
use super::link::{Framed, Link};
use super::protocol::{Hello, PRIVATE_APIS};
use crate::host::{Listener, Signal, yield_now};
use crate::wire::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::wire::{self, Request, RequestHeader, Writer};

/// Connections that have not greeted. Past this the oldest is closed, so that idle ones keep nobody out.
const VISITORS_MAX: usize = 32;
const VISIT_MAX: Duration = Duration::from_secs(10);
/// The rest after a failed accept, which most likely lacked a file descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The one code of Kafka's that is needed outside `api`.
const UNSUPPORTED_VERSION: i16 = 35;

impl Seat {
    pub(super) async fn keep_door(self: &Rc<Self>, mut listener: Box<dyn Listener>) {
        let mut visitors = VecDeque::<Weak<Signal>>::new();
        loop {
            match poll_fn(|cx| listener.poll_accept(cx)).await {
                Ok((_, peer)) if self.config.connections.of_address(peer.ip()) == 0 => {
                    self.complain(format_args!("{peer} is turned away: see max.connections.per.ip.overrides"));
                }
                Ok((socket, _)) => {
                    let eviction = Rc::new(Signal::default());
                    visitors.retain(|visitor| visitor.strong_count() > 0);
                    visitors.push_back(Rc::downgrade(&eviction));
                    if visitors.len() > VISITORS_MAX {
                        visitors.pop_front().and_then(|oldest| oldest.upgrade()).inspect(|oldest| oldest.raise());
                    }
                    let framed = Framed::new(self, socket);
                    self.spawn(async move |seat| seat.host_visitor(framed, eviction).await);
                }
                Err(error) => {
                    self.complain(format_args!("cannot accept a connection on the controller listener: {error}"));
                    self.host.sleep(ACCEPT_PAUSE).await;
                }
            }
            yield_now().await;
        }
    }

    async fn host_visitor(self: &Rc<Self>, mut framed: Framed, eviction: Rc<Signal>) {
        let evicted = async move {
            eviction.wait().await;
            Ok(None)
        };
        let greeted = self.host.until(self.host.now() + VISIT_MAX, future::or(evicted, self.hear(&mut framed))).await;
        if let Some(Ok(Some(link))) = greeted {
            link.run(self, framed).await;
        }
    }

    async fn hear(&self, framed: &mut Framed) -> io::Result<Option<Rc<Link>>> {
        loop {
            let (frame, mut reply) = (framed.receive().await?, Writer::default());
            let header = RequestHeader::peek(&frame).map_err(io::Error::other)?;
            match header.api_key {
                ApiVersionsRequest::KEY => offer_versions(&mut reply, header),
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
            framed.send(reply).await?;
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
fn offer_versions(reply: &mut Writer, header: RequestHeader) {
    let served = [&(ApiVersionsRequest::KEY, ApiVersionsRequest::VERSIONS)].into_iter().chain(PRIVATE_APIS);
    let offer = |(api_key, versions): &(i16, std::ops::RangeInclusive<i16>)| ApiVersion {
        api_key: *api_key,
        min_version: *versions.start(),
        max_version: *versions.end(),
    };
    let is_known = ApiVersionsRequest::VERSIONS.contains(&header.api_version);
    let (api_version, error_code) = if is_known { (header.api_version, 0) } else { (0, UNSUPPORTED_VERSION) };
    let response = ApiVersionsResponse { error_code, api_keys: served.map(offer).collect(), ..Default::default() };
    wire::encode_response::<ApiVersionsRequest>(reply, RequestHeader { api_version, ..header }, &response);
}
