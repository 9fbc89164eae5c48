//! A shard's task that repairs its corrupt replicas one at a time, and the connections on which it fetches copies.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;

use super::Replication;
use super::channel::{Disconnect, PeerChannel};
use super::handshake::{self, PeerOrigin};
use crate::host::{Instant, Socket};
use crate::model::{BrokerId, LeaderEpoch, Map, PartitionId};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::protocol::wire::{self, RequestHeader, Writer};
use crate::storage::{RepairError, RepairSource};

/// The backoff after a failed attempt doubles from the first of these to the second.
const BACKOFF_MIN: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(10);
/// The backoff is also at least this multiple of the time that the attempt took.
const BACKOFF_PER_ATTEMPT_TIME: u32 = 2;
/// After every other replica has lacked a copy for this long, a replica rejoins the ISR with its corruption.
const ACCEPT_CORRUPTION_AFTER: Duration = Duration::from_secs(60);

struct Attempts {
    due: Instant,
    backoff: Duration,
    no_copy_since: Option<Instant>,
}

impl Replication {
    /// Returns when the shard stops.
    pub(super) async fn run_repairs(self: Rc<Self>) {
        let (host, mut pending) = (&self.broker.host, Map::<PartitionId, Attempts>::default());
        while !self.has_stopped.get() {
            let next = pending.iter().map(|(&id, attempts)| (id, attempts.due)).min_by_key(|&(_, due)| due);
            let idle = async {
                let stop = self.stopped.until(|| self.has_stopped.get());
                match next {
                    Some((_, due)) => _ = host.timeout_at(due, stop).await,
                    None => stop.await,
                }
                None
            };
            if let Some(corrupt) = future::or(async { Some(self.broker.next_corrupt().await) }, idle).await {
                let fresh = || Attempts { due: host.now(), backoff: BACKOFF_MIN, no_copy_since: None };
                pending.extend(corrupt.into_iter().map(|id| (id, fresh())));
            } else if let Some((id, _)) = next.filter(|_| !self.has_stopped.get()) {
                let (attempts, began) = (&mut pending[&id], host.now());
                if self.attempt_repair(id, attempts).await {
                    pending.swap_remove(&id);
                } else {
                    attempts.due = host.now() + attempts.backoff.max((host.now() - began) * BACKOFF_PER_ATTEMPT_TIME);
                    attempts.backoff = BACKOFF_MAX.min(2 * attempts.backoff);
                }
            }
        }
    }

    /// Returns whether the partition needs no further attempt.
    async fn attempt_repair(&self, id: PartitionId, attempts: &mut Attempts) -> bool {
        let image = self.broker.image();
        let Some(state) = image.partition(id).filter(|state| state.replicas.contains(&self.broker.id)) else {
            return true;
        };
        let Some(partition) = self.broker.partition(id) else { return false };
        if partition.log().first_corrupt_offset().is_none() {
            return true;
        }
        // Try followers first, to spare the leader's disk.
        let mut others = Vec::from_iter(state.replicas.iter().copied().filter(|&it| it != self.broker.id));
        others.sort_by_key(|&other| Some(other) == state.leader);
        let replicas = others.into_iter().map(|broker| (broker, None)).collect();
        let mut source = OtherReplicas { peers: self, leader_epoch: partition.leader_epoch(), replicas };
        let Err(error) = partition.repair(&mut source).await else { return true };
        let (now, name) = (self.broker.host.now(), partition.log().dir().display());
        let no_copy = matches!(error, RepairError::NoCopy(_));
        attempts.no_copy_since = no_copy.then(|| attempts.no_copy_since.unwrap_or(now));
        if attempts.no_copy_since.is_some_and(|since| now - since >= ACCEPT_CORRUPTION_AFTER) {
            if partition.accept_corruption() {
                tracing::error!("{name} stays corrupt, because {error}; its other records are served and replicated");
            }
        } else if !source.replicas.is_empty() {
            self.warn(format_args!("{name} is not repaired yet, and is tried again: {error}"));
        }
        false
    }

    /// Serves requests one at a time, until the connection times out.
    pub(super) async fn serve_repair(&self, socket: Box<dyn Socket>, origin: PeerOrigin, handshake: Bytes) {
        let mut channel = self.channel(&self.reports, socket);
        let accepted = handshake::accept::<RepairRequest>(&self.broker, &mut channel, &origin, &handshake).await;
        let Some((requester, _)) = accepted else { return };
        let serve = async {
            loop {
                if let Err(ended) = self.serve_repair_request(&mut channel, requester).await {
                    return ended;
                }
            }
        };
        future::or(origin.until_revoked(&self.broker), serve).await;
    }

    /// A request that cannot be answered ends the connection.
    async fn serve_repair_request(&self, channel: &mut PeerChannel, requester: BrokerId) -> Result<(), Disconnect> {
        let frame = channel.exchange().await?;
        let (header, request) = (RequestHeader::peek(&frame)?, wire::decode_request::<RepairRequest>(&frame)?);
        let image = self.broker.image();
        let is_replica = image.partition(request.partition).is_some_and(|state| state.replicas.contains(&requester));
        let partition = self.broker.partition(request.partition).filter(|_| is_replica && !self.has_stopped.get());
        let response = partition.ok_or(Disconnect::Closed)?.read_for_repair(requester, &request).await;
        let mut reply = Writer::default();
        wire::encode_response::<RepairRequest>(&mut reply, header, &response.ok_or(Disconnect::Closed)?);
        channel.outbound.push_frames(reply);
        Ok(())
    }
}

/// The other replicas, for one repair attempt. Each is connected to on first use.
struct OtherReplicas<'a> {
    peers: &'a Replication,
    leader_epoch: LeaderEpoch,
    replicas: Vec<(BrokerId, Option<(PeerChannel, i16)>)>,
}

impl RepairSource for OtherReplicas<'_> {
    fn replicas(&self) -> usize {
        self.replicas.len()
    }

    fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch
    }

    async fn request(&mut self, replica: usize, request: &RepairRequest) -> Option<RepairResponse> {
        let (peers, (broker, connection)) = (self.peers, &mut self.replicas[replica]);
        if peers.has_stopped.get() || !peers.broker.image().is_live(*broker) {
            return None;
        }
        // The other end closes a connection that was idle while a long stretch of intact batches was copied.
        if let Some((channel, version)) = connection
            && let Ok(response) = call(channel, *version, request).await
        {
            return Some(response);
        }
        *connection = None;
        let connecting =
            handshake::connect::<RepairRequest>(&peers.broker, *broker, |it| peers.channel(&peers.pushes, it));
        let (channel, version) = connection.insert(connecting.await.map(|(it, response)| (it, response.version)).ok()?);
        call(channel, *version, request).await.ok()
    }
}

async fn call(channel: &mut PeerChannel, version: i16, request: &RepairRequest) -> Result<RepairResponse, Disconnect> {
    let mut frame = Writer::default();
    wire::encode_request(&mut frame, version, 0, "", request);
    channel.outbound.push_frames(frame);
    Ok(wire::decode_response::<RepairRequest>(&channel.exchange().await?, version)?.1)
}
