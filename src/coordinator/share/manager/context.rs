//! One share-partition on its leader: what requests may do with it, and what they share with its task.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::lease::{Lease, ShareFetchArrival};
use super::waiters::{FetchWaiter, FetchWaiters};
use super::{ShareError, SharePartitionManager};
use crate::config::ShareSettings;
use crate::coordinator::share::acknowledgement::AcknowledgeType;
use crate::coordinator::share::{Acknowledgements, SharePartition, SharePartitionConfig, ShareSnapshot};
use crate::host::{Charge, Event, Host, Instant, Signal};
use crate::metrics;
use crate::model::Offset;
use crate::replica::partition::{Isolation, Partition};

/// How long acknowledgements wait for their commit.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The memory of one range of record states.
const RANGE_BYTES: usize = 128;
/// The limit of locks while this core's memory budget, or the coordinator's, is exhausted.
/// It is the least that a group can configure.
const RECORD_LOCKS_MIN: i64 = 100;

enum ContextState {
    Loading,
    Serving(Serving),
    Ended(ShareError),
}

struct Serving {
    rules: SharePartition,
    lease: Lease,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    /// There is nothing to acquire.
    Idle,
    Loading,
    /// Nothing may be acquired before [`SharePartitionContext::verify`] has succeeded.
    Unverified {
        has_records: bool,
    },
    Ready,
}

pub struct SharePartitionContext {
    pub(super) manager: Rc<SharePartitionManager>,
    pub(super) group: Rc<str>,
    partition: Rc<Partition>,
    /// With the count of metadata changes at which they were read.
    settings: RefCell<(u64, ShareSettings)>,
    state: RefCell<ContextState>,
    /// Counts the loads, so that a commit is not taken for that of an earlier load's version.
    loads: Cell<u64>,
    waiters: FetchWaiters,
    /// Whether a fetch has used it since the task last looked.
    pub(super) is_used: Cell<bool>,
    /// As of the last write.
    pub(super) is_coordinator_full: Cell<bool>,
    /// Wakes the persister.
    pub(super) changed: Signal,
    /// Notified when a write is committed, and when the state is dropped.
    pub(super) committed: Event,
    pub(super) ended: Signal,
    memory: RefCell<Charge>,
}

impl SharePartitionContext {
    /// The memory of a context and its task, without the record states.
    pub(super) const BYTES: usize = 4096;

    pub(super) fn new(manager: &Rc<SharePartitionManager>, group: Rc<str>, partition: &Rc<Partition>) -> Rc<Self> {
        let (loads, waiters, is_used, is_coordinator_full, changed, committed, ended) = Default::default();
        Rc::new(Self {
            settings: RefCell::new(read_settings(manager, &group)),
            memory: RefCell::new(manager.limits.memory().charge(Self::BYTES + group.len())),
            manager: manager.clone(),
            group,
            partition: partition.clone(),
            state: RefCell::new(ContextState::Loading),
            loads,
            waiters,
            is_used,
            is_coordinator_full,
            changed,
            committed,
            ended,
        })
    }

    pub fn partition(&self) -> &Rc<Partition> {
        &self.partition
    }

    pub(super) fn host(&self) -> &Host {
        &self.manager.broker.host
    }

    pub(super) fn settings(&self) -> Ref<'_, ShareSettings> {
        Ref::map(self.settings.borrow(), |(_, settings)| settings)
    }

    pub(super) fn refresh_settings(&self) {
        if self.settings.borrow().0 != self.manager.broker.changes() {
            self.settings.replace(read_settings(&self.manager, &self.group));
        }
    }

    pub(super) fn isolation(&self) -> Isolation {
        if self.settings().is_read_committed { Isolation::Committed } else { Isolation::Uncommitted }
    }

    fn rules_config(&self) -> SharePartitionConfig {
        let is_memory_full = self.manager.limits.memory().is_exhausted() || self.is_coordinator_full.get();
        let settings = self.settings();
        SharePartitionConfig {
            record_lock_duration: settings.record_lock_duration,
            delivery_count_limit: settings.delivery_count_limit,
            max_record_locks: if is_memory_full { RECORD_LOCKS_MIN } else { settings.max_record_locks },
            may_exceed_locks: !is_memory_full,
            is_renew_enabled: settings.is_renew_enabled,
            has_dead_letter_topic: settings.dead_letter_topic.is_some(),
        }
    }

    /// `None` unless the state is loaded.
    pub(super) fn peek<T>(&self, read: impl FnOnce(&SharePartition) -> T) -> Option<T> {
        if let ContextState::Serving(serving) = &*self.state.borrow() { Some(read(&serving.rules)) } else { None }
    }

    /// Every change goes through here, which has it written and wakes a fetch for what it has made available.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut SharePartition) -> T) -> Option<T> {
        self.refresh_settings();
        let result = {
            let ContextState::Serving(Serving { rules, .. }) = &mut *self.state.borrow_mut() else { return None };
            rules.reconfigure(self.rules_config());
            let result = change(rules);
            self.memory.borrow_mut().set(Self::BYTES + self.group.len() + RANGE_BYTES * rules.range_count());
            if rules.has_uncommitted() {
                self.changed.notify();
            }
            result
        };
        self.wake_next_fetch();
        Some(result)
    }

    pub(super) fn wake_next_fetch(&self) {
        if !self.waiters.is_empty() && self.peek(|rules| self.next_visible(rules)).flatten().is_some() {
            self.waiters.wake_next();
        }
    }

    fn next_visible(&self, rules: &SharePartition) -> Option<Offset> {
        rules.next_fetch_offset().filter(|&next| next < self.partition.visible_end(self.isolation()))
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// The waiter stays in the queue until the returned guard is dropped.
    pub fn enqueue(self: &Rc<Self>, waiter: &Rc<FetchWaiter>) -> impl Drop + use<> {
        struct Enqueued(Rc<SharePartitionContext>, Rc<FetchWaiter>);
        impl Drop for Enqueued {
            fn drop(&mut self) {
                self.0.waiters.remove(&self.1);
                self.0.wake_next_fetch();
            }
        }
        self.is_used.set(true);
        self.waiters.push(waiter);
        Enqueued(self.clone(), waiter.clone())
    }

    pub fn readiness(&self, now: Instant, arrival: ShareFetchArrival) -> Result<Readiness, ShareError> {
        match &*self.state.borrow() {
            ContextState::Ended(cause) => Err(*cause),
            _ if !self.partition.is_leader() => Err(ShareError::NotLeader),
            ContextState::Loading => Ok(Readiness::Loading),
            ContextState::Serving(serving) => Ok(match self.next_visible(&serving.rules) {
                Some(next) if serving.lease.allows(now, arrival, next) => Readiness::Ready,
                None if serving.lease.allows(now, arrival, Offset::LIMIT) => Readiness::Idle,
                next => Readiness::Unverified { has_records: next.is_some() },
            }),
        }
    }

    /// Whether the records from `first` on may be delivered.
    pub(super) fn may_deliver(&self, now: Instant, arrival: ShareFetchArrival, first: Offset) -> bool {
        let state = self.state.borrow();
        matches!(&*state, ContextState::Serving(serving) if serving.lease.allows(now, arrival, first))
    }

    /// Starts a write, unless one is pending. Its end wakes the fetches that await the coordinator.
    pub fn verify(&self) {
        if self.peek(SharePartition::has_uncommitted) == Some(false) {
            self.update(SharePartition::request_write);
        }
    }

    /// The acknowledgements have taken effect when this returns. The future completes once they are committed.
    pub fn acknowledge(
        self: &Rc<Self>,
        member: &Rc<str>,
        acknowledgements: &Acknowledgements,
    ) -> Result<impl Future<Output = Result<(), ShareError>> + use<>, ShareError> {
        let (now, start) = (self.host().now(), self.peek(SharePartition::start_offset).unwrap_or_default());
        let version =
            self.update(|rules| rules.acknowledge(now, member, acknowledgements)).ok_or(ShareError::NotLoaded)??;
        metrics::with(|meters| {
            let kinds = [AcknowledgeType::Accept, AcknowledgeType::Release, AcknowledgeType::Reject];
            meters
                .share_acknowledged
                .iter()
                .zip(kinds)
                .for_each(|(counter, kind)| counter.add(acknowledgements.count(start, kind)));
        });
        let (context, load) = (self.clone(), self.loads.get());
        Ok(async move {
            let is_committed =
                || context.peek(|rules| rules.is_committed(version)).filter(|_| context.loads.get() == load);
            let settled = context.committed.until(|| is_committed() != Some(false));
            context.host().timeout_at(now + COMMIT_TIMEOUT, settled).await.ok_or(ShareError::TimedOut)?;
            is_committed().map(drop).ok_or(ShareError::NotLeader)
        })
    }

    pub(super) fn release_member(&self, member: &str) {
        self.update(|rules| rules.release_member(member));
    }

    /// The state is not verified yet, and its first write is pending.
    pub(super) fn on_loaded(&self, snapshot: &ShareSnapshot) {
        self.loads.update(|loads| loads + 1);
        metrics::with(|meters| meters.share_loads.add(1));
        let rules = SharePartition::load(self.rules_config(), snapshot);
        self.state.replace(ContextState::Serving(Serving { rules, lease: Lease::default() }));
        self.verify();
    }

    /// Called when a write that `began` then has been committed.
    pub(super) fn on_verified(&self, began: Instant) {
        if let ContextState::Serving(serving) = &mut *self.state.borrow_mut() {
            serving.lease.verified_at = Some(began);
        }
        self.committed.notify();
        self.waiters.wake_if(|waiter| waiter.awaits_coordinator.get());
    }

    /// Drops the state, and with it all locks, until it is loaded again.
    pub(super) fn on_fenced(&self) {
        self.drop_state(ContextState::Loading);
    }

    pub(super) fn end(&self, cause: ShareError) {
        if !matches!(*self.state.borrow(), ContextState::Ended(_)) {
            self.drop_state(ContextState::Ended(cause));
            self.ended.notify();
            self.manager.remove(&self.group, self.partition.log().id());
        }
    }

    fn drop_state(&self, next: ContextState) {
        self.state.replace(next);
        self.committed.notify();
        self.waiters.wake_if(|_| true);
    }
}

fn read_settings(manager: &SharePartitionManager, group: &str) -> (u64, ShareSettings) {
    let (broker, image) = (&manager.broker, manager.broker.applied_image());
    (broker.changes(), image.layers(&broker.config).share_settings(image.group_settings(group)))
}
