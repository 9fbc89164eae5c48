//! Every node keeps a connection to every voter. Whoever is refused where a voter has just been knows that it is dead.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use super::Seat;
use super::link::{Framed, Link};
use super::protocol::{Directions, Hello, Mismatch};
use crate::cluster::raft::Address;
use crate::host::{Instant, Socket, SocketOptions};
use crate::protocol::wire::{self, Writer};

pub const SOCKET_OPTIONS: SocketOptions = SocketOptions { send_buffer: None, receive_buffer: None, backlog: 0 };
const TARGETS_MAX: usize = 64;
/// The pause between dials doubles from the one to the other.
const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// The addresses that are being dialled, with what was last found at each.
#[derive(Default)]
pub struct Targets {
    pub found: RefCell<BTreeMap<Address, Found>>,
    dials: Cell<u64>,
    pokes: Cell<u64>,
    /// Since when the leader has been saying that another node has our id.
    pub taken_since: Cell<Option<Instant>>,
}

pub enum Found {
    NothingYet,
    Error(String),
    Mismatch(Mismatch),
    /// Its Raft id and node id are in the link.
    Node(Rc<Link>, Directions),
}

impl Targets {
    /// Ends every pause, because some node has come up.
    pub fn poke(&self) {
        self.pokes.set(self.pokes.get() + 1);
    }

    /// Whether a node that we have dialled calls this a voter. It may know better than our own roster.
    pub fn name_voter(&self, raft_id: u64) -> bool {
        self.found.borrow().values().any(|found| matches!(found, Found::Node(_, said) if said.roster.votes(raft_id)))
    }

    pub fn note(&self, address: &Address, found: Found) {
        self.found.borrow_mut().insert(address.clone(), found);
    }
}

impl Seat {
    /// Where the configuration says that controllers are. Our own address is among them, because another may be there.
    pub(super) fn seeds(&self) -> BTreeSet<Address> {
        let cluster = &self.config.cluster;
        let voters = cluster.voters.iter().map(|voter| (voter.host.clone(), voter.port));
        let all = voters.chain(cluster.bootstrap.iter().cloned()).map(|(host, port)| Address { host, port });
        all.filter(|_| !cluster.is_alone).collect()
    }

    /// The voters, and while there is no leader anybody who may know of one.
    fn wanted_targets(&self) -> BTreeSet<Address> {
        let (member, found) = (self.member.borrow(), self.targets.found.borrow());
        let mut wanted: BTreeSet<_> = member.roster().voters().map(|voter| voter.address.clone()).collect();
        wanted.remove(&self.me.address);
        if member.leader().is_none() {
            wanted.extend(self.seeds());
            for found in found.values() {
                if let Found::Node(_, said) = found {
                    wanted.extend(said.roster.voters().map(|voter| voter.address.clone()));
                }
            }
        }
        wanted.retain(|address| !address.is_empty());
        wanted
    }

    pub(super) fn dial_targets(self: &Rc<Self>) {
        if self.is_sole_voter() && self.config.cluster.is_alone {
            return;
        }
        for address in self.wanted_targets() {
            let mut found = self.targets.found.borrow_mut();
            if found.len() < TARGETS_MAX && !found.contains_key(&address) {
                found.insert(address.clone(), Found::NothingYet);
                drop(found);
                self.spawn(async move |seat| seat.keep_dialling(address).await);
            }
        }
    }

    async fn keep_dialling(self: &Rc<Self>, address: Address) {
        let (mut pause, mut last_peer) = (PAUSE_MIN, None);
        while self.wanted_targets().contains(&address) {
            let (began, pokes) = (self.host.now(), self.targets.pokes.get());
            let attempt = self.host.until(began + self.timing.election_max, self.greet(&address)).await;
            let found = match attempt.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
                Ok(Ok((link, _))) if self.close_if_revoked(&link) => {
                    pause = PAUSE_MAX;
                    Found::Error("it has lost ClusterAction on the cluster".into())
                }
                Ok(Ok((link, framed))) => {
                    // A wiped node may have the port again before any dial is refused.
                    if let Some(dead) = last_peer.replace(link.peer.raft_id).filter(|&last| last != link.peer.raft_id) {
                        self.with_member(|member, now| member.on_not_leading(now, dead, u64::MAX));
                    }
                    link.run(self, framed).await;
                    pause =
                        if self.host.now() - began > PAUSE_MAX { Duration::ZERO } else { pause.min(PAUSE_MAX / 10) };
                    Found::Error("it has closed the connection".into())
                }
                Ok(Err(mismatch)) => Found::Mismatch(mismatch),
                Err(error) => {
                    if let Some(dead) = last_peer.take_if(|_| error.kind() == io::ErrorKind::ConnectionRefused) {
                        self.with_member(|member, now| member.on_not_leading(now, dead, u64::MAX));
                    }
                    // A handshake costs both ends, and its refusal is seldom mended within milliseconds.
                    if error.kind() == io::ErrorKind::PermissionDenied {
                        pause = PAUSE_MAX;
                    }
                    Found::Error(error.to_string())
                }
            };
            let is_myself = matches!(found, Found::Mismatch(Mismatch::Myself));
            self.targets.note(&address, found);
            self.changed.notify();
            if is_myself {
                return;
            }
            self.pause_dialling(pause, pokes).await;
            pause = (pause * 2).clamp(PAUSE_MIN, PAUSE_MAX);
        }
        self.targets.found.borrow_mut().remove(&address);
    }

    /// A poke shortens the pause but leaves a little, or two nodes could keep each other dialling.
    async fn pause_dialling(&self, pause: Duration, pokes: u64) {
        let end = self.host.now() + pause;
        self.host.sleep(pause.min(5 * PAUSE_MIN)).await;
        self.host.until(end, self.changed.until(|| self.targets.pokes.get() != pokes)).await;
    }

    /// No error of it is that of a refused dial: whoever fails a handshake is alive.
    async fn introduce(&self, address: &Address, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        let Some(listener) = &self.config.cluster.controller_listener_name else { return Ok(socket) };
        self.security.introduce(&self.host, &self.config, listener, socket, &address.host).await.map_err(|error| {
            if error.is_departure() { io::Error::other(error) } else { self.turned_away(address, &error) }
        })
    }

    fn turned_away(&self, address: &Address, cause: &dyn fmt::Display) -> io::Error {
        self.complain(format_args!("cannot reach the controller at {address}: {cause}"));
        io::Error::new(io::ErrorKind::PermissionDenied, cause.to_string())
    }

    async fn greet(&self, address: &Address) -> io::Result<Result<(Rc<Link>, Framed), Mismatch>> {
        let socket = self.host.connect(&address.host, address.port, SOCKET_OPTIONS).await?;
        let mut framed = Framed::new(self, self.introduce(address, socket).await?);
        let (me, serial) = (self.identity(), self.targets.dials.replace(self.targets.dials.get() + 1));
        let mut hello = Writer::default();
        wire::encode_request(&mut hello, 0, 0, "", &Hello { identity: me, serial });
        framed.send(hello).await?;
        let reply = framed.receive().await.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("it hangs up, and may be no controller listener"),
            _ => error,
        })?;
        let (_, peer) = wire::decode_response::<Hello>(&reply, 0).map_err(io::Error::other)?;
        if peer.is_forbidden {
            return Err(self.turned_away(address, &"it does not allow this node's user ClusterAction; see super.users"));
        }
        let link = |version| Link::new(peer, version, Some(address.clone()), me.raft_id, serial);
        Ok(me.agree_with(&peer).map(|version| (link(version), framed)))
    }
}
