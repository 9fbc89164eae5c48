//! What one group is given for one decision, and the limits that all groups of a shard share.

use std::cell::Cell;
use std::time::Duration;

use super::{Change, Refusal};
use crate::config::GroupConfig;
use crate::coordinator::runtime::{Turn, Unavailable};
use crate::host::{Budget, Charge, Instant};

/// The longest string that a record can hold.
pub const NAME_BYTES_MAX: usize = i16::MAX as usize;
/// How much of a client's id begins the member id that it is given.
const ID_PREFIX_BYTES: usize = 255;
const WARNING_PAUSE: Duration = Duration::from_secs(10);

/// Who sent a request.
#[derive(Clone)]
pub struct Client {
    pub id: String,
    pub host: String,
    /// The version of the request.
    pub version: i16,
}

/// The topics that the sender of a heartbeat may describe, which alone its regular expression matches.
#[derive(Clone, Copy)]
pub struct Sight<'a> {
    pub sees: &'a dyn Fn(&str) -> bool,
    /// Changes whenever `sees` may have although the image has not.
    pub version: u64,
}

pub struct Commons {
    config: GroupConfig,
    memory: Budget,
    /// The last part of `memory`, which newcomers cannot take, so that the groups that exist can go on rebalancing.
    reserve: usize,
    next_warning: Cell<Instant>,
}

impl Commons {
    pub fn new(config: GroupConfig, bytes: usize) -> Self {
        Self { config, memory: Budget::new(bytes), reserve: bytes / 8, next_warning: Cell::default() }
    }

    pub(super) fn account(&self, group_id: &str) -> Account {
        Account { memory: self.memory.clone(), key_bytes: group_id.len() }
    }

    /// Logs what clients can cause at will, and so not each time.
    pub fn warn(&self, now: Instant, warning: std::fmt::Arguments<'_>) {
        if now >= self.next_warning.get() {
            self.next_warning.set(now + WARNING_PAUSE);
            tracing::warn!("{warning}");
        }
    }
}

/// Charges each thing that a group holds for the group's id too, which bounds the tombstones of the group's deletion.
#[derive(Clone)]
pub struct Account {
    memory: Budget,
    key_bytes: usize,
}

impl Account {
    pub fn charge(&self, bytes: usize) -> Charge {
        self.memory.charge(bytes + self.key_bytes)
    }
}

pub struct Step<'a> {
    pub(super) turn: &'a mut Turn,
    pub(super) group_id: &'a str,
    pub(super) config: &'a GroupConfig,
    commons: &'a Commons,
    /// The first deadline that this step has set.
    pub(super) alarm: Option<Instant>,
}

impl<'a> Step<'a> {
    pub(super) fn new(turn: &'a mut Turn, group_id: &'a str, commons: &'a Commons) -> Self {
        Self { turn, group_id, config: &commons.config, commons, alarm: None }
    }

    pub(super) fn now(&self) -> Instant {
        self.turn.now
    }

    pub(super) fn wake_at(&mut self, deadline: Instant) {
        self.alarm = Some(self.alarm.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    /// The deadline that lies `span` ahead, for which the group will be woken.
    pub(super) fn deadline(&mut self, span: Duration) -> Instant {
        self.wake_at(self.now() + span);
        self.now() + span
    }

    pub(super) fn log(&mut self, change: &Change) {
        let (key, value) = change.encode(self.group_id);
        self.turn.log(&key, value.as_deref());
    }

    pub(super) fn log_pending(&mut self, change: &Change) {
        let (key, value) = change.encode(self.group_id);
        self.turn.log_pending(&key, value.as_deref());
    }

    /// If so, the step can log nothing else.
    pub(super) fn has_pending(&self) -> bool {
        self.turn.has_pending()
    }

    pub(super) fn new_member_id(&mut self, prefix: &str) -> String {
        let prefix = &prefix[..prefix.floor_char_boundary(ID_PREFIX_BYTES)];
        format!("{prefix}-{}", uuid_text(self.turn.random_uuid().0))
    }

    /// Whether the log would take that many bytes in one decision.
    pub(super) fn check_storable(&self, bytes: usize) -> Result<(), Refusal> {
        if bytes <= self.turn.room.ok_or(Unavailable::Storage)? { Ok(()) } else { Err(Refusal::TooLarge) }
    }

    /// False while the disk refuses writes. A step that logged anything then would cost every group its coordinator.
    pub(super) fn can_log(&self) -> bool {
        self.turn.room.is_some()
    }

    pub(super) fn warn(&self, warning: std::fmt::Arguments<'_>) {
        self.commons.warn(self.now(), warning);
    }

    /// Whether there is memory for a new member or offset.
    pub(super) fn check_newcomer(&self, bytes: usize) -> Result<(), Refusal> {
        self.check_growth(0, bytes + self.commons.reserve)
    }

    pub(super) fn check_growth(&self, from: usize, to: usize) -> Result<(), Refusal> {
        if to.saturating_sub(from) <= self.commons.memory.room() {
            return Ok(());
        }
        let (id, refusal) = (self.group_id, Refusal::MemoryFull);
        self.warn(format_args!("a request of the group {id:.200} is refused: {refusal}"));
        Err(refusal)
    }

    pub(super) fn check_group_id(&self) -> Result<(), Refusal> {
        if (1..=NAME_BYTES_MAX).contains(&self.group_id.len()) { Ok(()) } else { Err(Refusal::InvalidGroupId) }
    }

    pub(super) fn not_found(&self, why: &str) -> Refusal {
        // Kafka's tools look for its own words in these.
        Refusal::GroupNotFound(format!("Group {:.200} {why}.", self.group_id))
    }
}

pub fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), Refusal> {
    let fit = names.into_iter().all(|name| name.len() <= NAME_BYTES_MAX);
    if fit { Ok(()) } else { Err(Refusal::InvalidRequest("a name is longer than 32767 bytes")) }
}

fn uuid_text(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
