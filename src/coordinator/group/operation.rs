//! The context of one operation on one group, and the limits that all groups of a shard share.

use std::sync::Arc;
use std::time::Duration;

use super::{GroupError, GroupRecord};
use crate::config::{Config, GroupConfig, GroupTiming, ShareSettings, StreamsSettings};
use crate::coordinator::runtime::{CoordinatorLimits, CoordinatorOp, CoordinatorUnavailable, Growth};
use crate::host::{Budget, Charge, Instant};
use crate::metrics::StateKind;

/// The longest string that a record can hold.
pub const NAME_BYTES_MAX: usize = i16::MAX as usize;
/// How much of the client id is used as the prefix of a generated member id.
const ID_PREFIX_BYTES: usize = 255;

/// The sender of a request.
#[derive(Clone)]
pub struct ClientInfo {
    pub id: String,
    pub host: String,
    /// The version of the request.
    pub version: i16,
}

/// The topics that a heartbeat's sender may describe. Its regular expression matches only these.
#[derive(Clone, Copy)]
pub struct TopicVisibility<'a> {
    pub may_describe: &'a dyn Fn(&str) -> bool,
    /// Changes whenever `may_describe` may have changed without a new image.
    pub version: u64,
}

pub struct GroupShared {
    config: Arc<Config>,
    limits: CoordinatorLimits,
}

impl GroupShared {
    pub fn new(config: Arc<Config>, memory: Budget) -> Self {
        Self { config, limits: CoordinatorLimits::new(StateKind::Groups, memory) }
    }

    pub(super) fn account(&self, group_id: &str) -> MemoryAccount {
        MemoryAccount { memory: self.limits.memory().clone(), key_bytes: group_id.len() }
    }

    pub fn limits(&self) -> &CoordinatorLimits {
        &self.limits
    }
}

/// Adds the group id's length to every charge, which bounds the size of the tombstones when the group is deleted.
#[derive(Clone)]
pub struct MemoryAccount {
    memory: Budget,
    key_bytes: usize,
}

impl MemoryAccount {
    pub fn charge(&self, bytes: usize) -> Charge {
        self.memory.charge(self.cost(bytes))
    }

    /// What [`Self::charge`] takes for `bytes`.
    pub fn cost(&self, bytes: usize) -> usize {
        bytes + self.key_bytes
    }
}

pub struct GroupOp<'a> {
    pub(super) inner: &'a mut CoordinatorOp,
    pub(super) group_id: &'a str,
    pub(super) config: &'a GroupConfig,
    shared: &'a GroupShared,
    /// Whether the group did not exist before this operation.
    is_new_group: bool,
    /// The earliest deadline that this operation has set.
    pub(super) timer: Option<Instant>,
}

impl<'a> GroupOp<'a> {
    pub(super) fn new(
        inner: &'a mut CoordinatorOp,
        group_id: &'a str,
        shared: &'a GroupShared,
        is_new_group: bool,
    ) -> Self {
        Self { inner, group_id, config: &shared.config.groups, shared, is_new_group, timer: None }
    }

    pub(super) fn consumer_timing(&self) -> GroupTiming {
        let image = &self.inner.image;
        image.layers(&self.shared.config).consumer_timing(image.group_settings(self.group_id))
    }

    pub(super) fn share_settings(&self) -> ShareSettings {
        let image = &self.inner.image;
        image.layers(&self.shared.config).share_settings(image.group_settings(self.group_id))
    }

    pub(super) fn streams_settings(&self) -> StreamsSettings {
        let image = &self.inner.image;
        image.layers(&self.shared.config).streams_settings(image.group_settings(self.group_id))
    }

    /// Checks that share and streams groups may be created.
    pub(super) fn check_new_group_types(&self) -> Result<(), GroupError> {
        self.inner.image.node_without_new_group_types().map_or(Ok(()), |node| Err(GroupError::OlderNode(node)))
    }

    pub(super) fn now(&self) -> Instant {
        self.inner.now
    }

    pub(super) fn wake_at(&mut self, deadline: Instant) {
        self.timer = Some(self.timer.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    /// Returns the deadline `span` from now, and sets the group's timer for it.
    pub(super) fn deadline(&mut self, span: Duration) -> Instant {
        self.wake_at(self.now() + span);
        self.now() + span
    }

    pub(super) fn log(&mut self, change: &GroupRecord) {
        let (key, value) = change.encode(self.group_id);
        self.inner.log(&key, value.as_deref());
    }

    pub(super) fn log_pending(&mut self, change: &GroupRecord) {
        let (key, value) = change.encode(self.group_id);
        self.inner.log_pending(&key, value.as_deref());
    }

    /// Whether the operation has logged transactional records. If so, it can log nothing else.
    pub(super) fn has_pending(&self) -> bool {
        self.inner.has_pending()
    }

    pub(super) fn new_member_id(&mut self, prefix: &str) -> String {
        let prefix = &prefix[..prefix.floor_char_boundary(ID_PREFIX_BYTES)];
        format!("{prefix}-{}", uuid_text(self.inner.random_uuid().0))
    }

    /// Checks that the log accepts `bytes` in one operation.
    pub(super) fn check_storable(&self, bytes: usize) -> Result<(), GroupError> {
        if bytes <= self.inner.max_batch_bytes.ok_or(CoordinatorUnavailable::Storage)? {
            Ok(())
        } else {
            Err(GroupError::TooLarge)
        }
    }

    /// False while the log rejects writes. Logging anything then would force a reload of every group in the partition.
    pub(super) fn can_log(&self) -> bool {
        self.inner.max_batch_bytes.is_some()
    }

    pub(super) fn warn(&self, warning: std::fmt::Arguments<'_>) {
        self.shared.limits.warn(self.now(), warning);
    }

    pub(super) fn is_memory_full(&self) -> bool {
        self.shared.limits.memory().is_exhausted()
    }

    /// Checks that there is memory for new offsets.
    pub(super) fn check_new_entry(&self, bytes: usize) -> Result<(), GroupError> {
        self.check_memory(Growth::NewEntry, bytes)
    }

    pub(super) fn check_new_member(&self, bytes: usize) -> Result<(), GroupError> {
        self.check_memory(if self.is_new_group { Growth::NewEntry } else { Growth::NewMember }, bytes)
    }

    pub(super) fn check_growth(&self, from: usize, to: usize) -> Result<(), GroupError> {
        self.check_memory(Growth::Existing, to.saturating_sub(from))
    }

    fn check_memory(&self, growth: Growth, bytes: usize) -> Result<(), GroupError> {
        self.shared.limits.check(self.now(), self.group_id, (growth, bytes), GroupError::MemoryFull)
    }

    pub(super) fn check_group_id(&self) -> Result<(), GroupError> {
        if (1..=NAME_BYTES_MAX).contains(&self.group_id.len()) { Ok(()) } else { Err(GroupError::InvalidGroupId) }
    }

    pub(super) fn not_found(&self, why: &str) -> GroupError {
        // Kafka's tools match on these exact messages.
        GroupError::GroupNotFound(format!("Group {:.200} {why}.", self.group_id))
    }
}

/// Refuses a request for the first of `faults` that it has.
pub fn check_faults(faults: impl IntoIterator<Item = (bool, &'static str)>) -> Result<(), GroupError> {
    faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(GroupError::InvalidRequest(fault)))
}

pub fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), GroupError> {
    let fit = names.into_iter().all(|name| name.len() <= NAME_BYTES_MAX);
    if fit { Ok(()) } else { Err(GroupError::InvalidRequest("a name is longer than 32767 bytes")) }
}

fn uuid_text(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
