//! One core's part of a ShareFetch: it acquires records of that core's partitions, and waits if there are none.

use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_lite::future;

use super::SessionRef;
use crate::coordinator::share::{
    AcquireLimit, AcquiredBatches, FetchWaiter, Readiness, ShareFetchArrival, SharePartitionContext, ShareRead,
};
use crate::host::Instant;
use crate::model::{Map, PartitionId};
use crate::server::api::Call;
use crate::server::api::authorize::{Group, Read};
use crate::server::api::code::{self, ApiError};
use crate::server::api::routing::TopicRef;

/// A fetch waits this long for a load or a verification, even beyond its `max_wait_ms`. Otherwise a consumer that never
/// waits might never get a record.
const COORDINATOR_WAIT: Duration = Duration::from_secs(1);

pub type FetchedPartitions<T> = Vec<(PartitionId, Result<T, ApiError>)>;

/// Whether the response is due. Other errors than a new leader's may last, and must not keep a consumer from waiting for
/// its other partitions.
pub fn ends_wait<T>(results: &FetchedPartitions<T>) -> bool {
    results.iter().any(|(_, result)| !result.as_ref().is_err_and(|it| it.code != code::NOT_LEADER_OR_FOLLOWER))
}

/// The right to acquire records for one fetch. One core gets it, so that the fetch's limits hold for its whole response.
#[derive(Clone, Default)]
pub struct Claim(Arc<Mutex<bool>>);

impl Claim {
    /// Runs `acquire`, unless the claim is gone. It is gone afterwards if that returns true.
    fn try_with(&self, acquire: impl FnOnce() -> bool) {
        let mut is_gone = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *is_gone = *is_gone || acquire();
    }

    pub fn cancel(&self) {
        self.try_with(|| true);
    }

    fn is_gone(&self) -> bool {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub struct CoreFetch {
    pub session: SessionRef,
    pub claim: Claim,
    pub max_records: i64,
    pub max_bytes: usize,
    pub is_record_limit: bool,
    pub min_bytes: usize,
    pub arrived_at: Instant,
    pub deadline: Instant,
    /// Without it, the fetch returns at once if there are too few records.
    pub waits_for_records: bool,
}

struct Source {
    id: PartitionId,
    context: Rc<SharePartitionContext>,
    arrival: ShareFetchArrival,
}

/// What the next pass has to wait for.
#[derive(PartialEq, Eq)]
enum Awaited {
    Records,
    Coordinator,
    /// The states have changed, so the next pass may succeed.
    Nothing,
}

impl CoreFetch {
    /// Returns the partitions that have records or an error. Earlier `partitions` are served first.
    pub async fn run(&self, call: &Call, partitions: &[(PartitionId, Instant)]) -> FetchedPartitions<AcquiredBatches> {
        let (host, mut results, mut sources) =
            (&call.api.broker.host, Vec::new(), Vec::with_capacity(partitions.len()));
        for &(id, added_at) in partitions {
            match self.open(call, id, added_at) {
                Ok(source) => sources.push(source),
                Err(error) => results.push((id, Err(error))),
            }
        }
        let (member, waiter) =
            (call.api.share_sessions.attach(&call.caller, &self.session), Rc::new(FetchWaiter::default()));
        waiter.has_min_bytes.set(self.min_bytes > 1);
        call.caller.share.waiter.replace(Some(waiter.clone()));
        let mut enqueued = Map::from_iter(sources.iter().map(|it| (it.id, it.context.enqueue(&waiter))));
        loop {
            let known = results.len();
            let awaited = self.pass(call, (&member, &waiter), &sources, &mut results).await;
            if results.len() > known {
                results[known..].iter().for_each(|(id, _)| drop(enqueued.swap_remove(id)));
                sources.retain(|source| enqueued.contains_key(&source.id));
            }
            waiter.awaits_coordinator.set(awaited == Awaited::Coordinator);
            let deadline = match awaited {
                Awaited::Records if self.waits_for_records => self.deadline,
                Awaited::Records => self.arrived_at,
                Awaited::Coordinator | Awaited::Nothing => self.last_deadline(),
            };
            if ends_wait(&results) || sources.is_empty() || self.claim.is_gone() || host.now() >= deadline {
                return results;
            }
            if awaited == Awaited::Nothing {
                host.yield_if_due().await;
            } else {
                host.timeout_at(deadline, waiter.wakeup.wait()).await;
            }
        }
    }

    /// How long it waits for anything but records.
    fn last_deadline(&self) -> Instant {
        let least = self.arrived_at + COORDINATOR_WAIT;
        if self.waits_for_records { self.deadline.max(least) } else { least }
    }

    fn open(&self, call: &Call, id: PartitionId, added_at: Instant) -> Result<Source, ApiError> {
        self.authorize(call, id)?;
        let partition = TopicRef::Id(id.topic).led(&call.api.broker, id.index, -1)?;
        let context = call.api.share_partitions.get_or_load(&self.session.key.group, &partition)?;
        Ok(Source {
            id,
            context,
            arrival: ShareFetchArrival {
                added_at,
                arrived_at: self.arrived_at,
                log_end: partition.log().log_end_offset(),
            },
        })
    }

    fn authorize(&self, call: &Call, id: PartitionId) -> Result<(), ApiError> {
        Ok(call.api.authorize_topic(&call.caller, Read, TopicRef::Id(id.topic))?)
    }

    async fn pass(
        &self,
        call: &Call,
        (member, waiter): (&Rc<str>, &FetchWaiter),
        sources: &[Source],
        results: &mut FetchedPartitions<AcquiredBatches>,
    ) -> Awaited {
        let (now, mut ready, mut awaited) = (call.api.broker.host.now(), Vec::new(), Awaited::Records);
        // A partition's turn is not lost to a later one that has a lease, unless it takes too long to get its own.
        let may_skip = now >= self.arrived_at + COORDINATOR_WAIT;
        for source in sources {
            match source.context.readiness(now, source.arrival) {
                Ok(Readiness::Idle) => {}
                Ok(Readiness::Ready) => ready.push(source),
                Ok(Readiness::Loading) => awaited = Awaited::Coordinator,
                Ok(Readiness::Unverified { has_records }) if ready.is_empty() => {
                    source.context.verify();
                    awaited = Awaited::Coordinator;
                    if has_records && !may_skip {
                        break;
                    }
                }
                Ok(Readiness::Unverified { .. }) => {}
                Err(error) => results.push((source.id, Err(error.into()))),
            }
        }
        if ready.is_empty() {
            return awaited;
        }
        let Some(reads) = self.read(call, waiter, &ready, results).await else { return awaited };
        let (now, bytes) = (call.api.broker.host.now(), reads.iter().map(|(_, read)| read.bytes).sum::<usize>());
        let is_enough =
            bytes >= self.min_bytes || reads.len() < ready.len() || reads.iter().any(|(_, read)| read.has_more);
        // Nobody would release the locks of a session that another connection has closed or replaced meanwhile.
        if !call.api.share_sessions.is_current(&self.session) {
            self.claim.cancel();
        }
        let reads = Vec::from_iter(reads.into_iter().filter(|(_, read)| read.offset_count() > 0));
        if !reads.is_empty() && (is_enough || now >= self.deadline || ends_wait(results)) {
            self.claim.try_with(|| self.acquire(now, member, reads, results));
            Awaited::Nothing
        } else {
            awaited
        }
    }

    /// Reads the partitions in turn, until it has enough. `None` if there was no memory while it was of use.
    async fn read<'a>(
        &self,
        call: &Call,
        waiter: &FetchWaiter,
        ready: &[&'a Source],
        results: &mut FetchedPartitions<AcquiredBatches>,
    ) -> Option<Vec<(&'a Source, ShareRead)>> {
        let (api, mut reads, mut is_first) = (&call.api, Vec::new(), true);
        let (mut records, mut bytes) = (self.max_records, self.max_bytes);
        let interrupted = async {
            while !self.claim.is_gone() {
                waiter.wakeup.wait().await;
            }
            None
        };
        let reserved = api.broker.host.timeout_at(self.last_deadline(), api.reserve_for_records(bytes));
        let (mut memory, _reserved) = future::or(reserved, interrupted).await?;
        for &source in ready {
            if records <= 0 || !is_first && bytes.min(memory) == 0 {
                break;
            }
            let read = async {
                // A wait must not outlive a permission.
                call.authorize(Read, Group, &self.session.key.group)?;
                self.authorize(call, source.id)?;
                source.context.read(records, bytes.min(memory), is_first).await.map_err(|it| code::of_read(&it).into())
            };
            match read.await {
                Ok(read) => {
                    (records, is_first) = (records - read.offset_count(), is_first && read.bytes == 0);
                    (bytes, memory) = (bytes.saturating_sub(read.bytes), memory.saturating_sub(read.footprint()));
                    reads.push((source, read));
                }
                Err(error) => results.push((source.id, Err(error))),
            }
        }
        Some(reads)
    }

    /// Returns whether it has acquired any record.
    fn acquire(
        &self,
        now: Instant,
        member: &Rc<str>,
        reads: Vec<(&Source, ShareRead)>,
        results: &mut FetchedPartitions<AcquiredBatches>,
    ) -> bool {
        let limit = if self.is_record_limit { AcquireLimit::RecordLimit } else { AcquireLimit::BatchOptimized };
        let mut count = 0;
        for (source, read) in reads {
            let is_throttled = source.context.is_throttled(&read);
            if is_throttled && count > 0 {
                continue;
            }
            let acquired = source.context.acquire(now, (member, source.arrival), limit(self.max_records - count), read);
            if !acquired.records.is_empty() {
                count += acquired.record_count();
                results.push((source.id, Ok(acquired)));
                if is_throttled || count >= self.max_records {
                    break;
                }
            }
        }
        count > 0
    }
}
