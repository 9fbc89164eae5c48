//! A shard's task that repairs its corrupt replicas one at a time, and the connections on which it fetches copies.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::Replication;
use crate::host::Instant;
use crate::model::{BrokerId, LeaderEpoch, Map, PartitionId};
use crate::protocol::transport::handshake::{self, Established, Incoming};
use crate::protocol::transport::{Disconnect, PeerChannel};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::protocol::wire::{self, RequestHeader};
use crate::security::Principal;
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
    pub async fn serve_repair(self: Rc<Self>, incoming: Incoming<Principal>) {
        let serve = async |Established { mut channel, peer, .. }| loop {
            if let Err(ended) = self.serve_repair_request(&mut channel, peer).await {
                return ended;
            }
        };
        handshake::accept::<RepairRequest, _>(&*self.broker, &self.reports, incoming, serve).await;
    }

    /// A request that cannot be answered ends the connection.
    async fn serve_repair_request(&self, channel: &mut PeerChannel, requester: BrokerId) -> Result<(), Disconnect> {
        let frame = channel.receive().await?;
        let (header, request) = (RequestHeader::peek(&frame)?, wire::decode_request::<RepairRequest>(&frame)?);
        let image = self.broker.image();
        let is_replica = image.partition(request.partition).is_some_and(|state| state.replicas.contains(&requester));
        let partition = self.broker.partition(request.partition).filter(|_| is_replica && !self.has_stopped.get());
        let response = partition.ok_or(Disconnect::Closed)?.read_for_repair(requester, &request).await;
        channel.push_response::<RepairRequest>(header, &response.ok_or(Disconnect::Closed)?);
        Ok(())
    }
}

/// The other replicas, for one repair attempt. Each is connected to on first use.
struct OtherReplicas<'a> {
    peers: &'a Replication,
    leader_epoch: LeaderEpoch,
    replicas: Vec<(BrokerId, Option<Established>)>,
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
        if let Some(Established { channel, version, .. }) = connection
            && let Ok(response) = channel.call(*version, request).await
        {
            return Some(response);
        }
        *connection = None;
        let established = handshake::connect::<RepairRequest>(&*peers.broker, &peers.pushes, *broker).await.ok()?;
        let Established { channel, version, .. } = connection.insert(established);
        channel.call(*version, request).await.ok()
    }
}
