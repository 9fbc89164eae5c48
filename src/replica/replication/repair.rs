//! A shard's task that repairs its corrupt replicas one at a time, and the connections on which it asks for copies.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;

use super::Peers;
use super::channel::{Break, Channel};
use super::greeting::{self, Origin};
use crate::host::{Instant, Socket};
use crate::model::{BrokerId, LeaderEpoch, Map, PartitionId};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::protocol::wire::{self, RequestHeader, Writer};
use crate::storage::{RepairError, RepairSource};

/// The backoff after a failed attempt doubles from the first of these to the second.
const BACKOFF_MIN: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(10);
/// It is also at least this many times as long as the attempt has read and copied.
const BACKOFF_PER_ATTEMPT_TIME: u32 = 2;
/// After every other replica has lacked a copy for this long, a replica rejoins the ISR with its corruption.
const ACCEPT_CORRUPTION_AFTER: Duration = Duration::from_secs(60);

struct Attempts {
    due: Instant,
    backoff: Duration,
    no_copy_since: Option<Instant>,
}

impl Peers {
    /// It ends when the shard stops.
    pub(super) async fn keep_repairing(self: Rc<Self>) {
        let (host, mut pending) = (&self.broker.host, Map::<PartitionId, Attempts>::default());
        while !self.has_stopped.get() {
            let next = pending.iter().map(|(&id, attempts)| (id, attempts.due)).min_by_key(|&(_, due)| due);
            let idle = async {
                let stop = self.stopped.until(|| self.has_stopped.get());
                match next {
                    Some((_, due)) => _ = host.until(due, stop).await,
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
        if partition.log().damage().is_none() {
            return true;
        }
        // Followers come first, which spares the leader's disk.
        let mut others = Vec::from_iter(state.replicas.iter().copied().filter(|&it| it != self.broker.id));
        others.sort_by_key(|&other| Some(other) == state.leader);
        let replicas = others.into_iter().map(|broker| (broker, None)).collect();
        let mut source = OtherReplicas { peers: self, leader_epoch: partition.leader_epoch(), replicas };
        let Err(error) = partition.repair(&mut source).await else { return true };
        let (now, name) = (self.broker.host.now(), partition.log().folder().display());
        let no_copy = matches!(error, RepairError::NoCopy(_));
        attempts.no_copy_since = no_copy.then(|| attempts.no_copy_since.unwrap_or(now));
        if attempts.no_copy_since.is_some_and(|since| now - since >= ACCEPT_CORRUPTION_AFTER) {
            if partition.accept_corruption() {
                tracing::error!("{name} stays corrupt, because {error}; its other records are served and replicated");
            }
        } else if !source.replicas.is_empty() {
            self.complain(format_args!("{name} is not repaired yet, and is tried again: {error}"));
        }
        false
    }

    /// Answers one request after another, until the connection falls silent.
    pub(super) async fn serve_repair(&self, socket: Box<dyn Socket>, origin: Origin, greeting: Bytes) {
        let mut channel = self.channel(&self.reports, socket);
        let welcomed = greeting::answer::<RepairRequest>(&self.broker, &mut channel, &origin, &greeting).await;
        let Some((requester, _)) = welcomed else { return };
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
    async fn serve_repair_request(&self, channel: &mut Channel, requester: BrokerId) -> Result<(), Break> {
        let frame = channel.exchange().await?;
        let (header, request) = (RequestHeader::peek(&frame)?, wire::decode_request::<RepairRequest>(&frame)?);
        let image = self.broker.image();
        let is_replica = image.partition(request.partition).is_some_and(|state| state.replicas.contains(&requester));
        let partition = self.broker.partition(request.partition).filter(|_| is_replica && !self.has_stopped.get());
        let response = partition.ok_or(Break::Closed)?.read_for_repair(requester, &request).await;
        let mut reply = Writer::default();
        wire::encode_response::<RepairRequest>(&mut reply, header, &response.ok_or(Break::Closed)?);
        channel.outbound.push_frames(reply);
        Ok(())
    }
}

/// For one attempt. Each is dialled when it is first asked.
struct OtherReplicas<'a> {
    peers: &'a Peers,
    leader_epoch: LeaderEpoch,
    replicas: Vec<(BrokerId, Option<(Channel, i16)>)>,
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
        let dialled = greeting::dial::<RepairRequest>(&peers.broker, *broker, |it| peers.channel(&peers.pushes, it));
        let (channel, version) = connection.insert(dialled.await.map(|(it, welcome)| (it, welcome.version)).ok()?);
        call(channel, *version, request).await.ok()
    }
}

async fn call(channel: &mut Channel, version: i16, request: &RepairRequest) -> Result<RepairResponse, Break> {
    let mut frame = Writer::default();
    wire::encode_request(&mut frame, version, 0, "", request);
    channel.outbound.push_frames(frame);
    Ok(wire::decode_response::<RepairRequest>(&channel.exchange().await?, version)?.1)
}
