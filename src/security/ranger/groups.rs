//! A cache of the operating system groups of users who are connected, or recently were.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::host::Host;
use crate::model::{Map, Timestamp};
use crate::security::Principal;

/// How long groups are cached. It matches Hadoop's default.
const TTL_MS: i64 = 300_000;
const RETRY_MS: i64 = 5000;
/// A connection waits at most this long for a hung lookup, and then continues with unknown groups.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Beyond this many queued lookups, connections wait. The periodic sweep leaves half of the queue to them.
const QUEUED_MAX: usize = 1024;
/// Beyond this many users, those without a connection are evicted early.
const USERS_KEPT_MAX: usize = 10_000;

/// Keeps a user's groups cached and refreshed. A connection holds one for its lifetime.
pub struct GroupsHandle {
    _claim: Arc<()>,
}

/// A request to look up one user's groups. Dropping it wakes the tasks that wait for them.
pub struct GroupLookup {
    principal: Principal,
    _in_flight: flume::Sender<()>,
}

pub struct GroupCache {
    users: Mutex<Map<Principal, CachedUser>>,
    queue: flume::Sender<GroupLookup>,
}

#[derive(Default)]
struct CachedUser {
    groups: Option<Arc<[String]>>,
    claims: Arc<()>,
    /// When the last lookup ended, whether it succeeded or not.
    looked_up: Timestamp,
    has_failed: bool,
    /// Disconnected once the last lookup has ended. A user has one lookup at a time, and so can block only one thread.
    lookup: Option<flume::Receiver<()>>,
    /// Decisions were made without this user's groups.
    was_unresolved: bool,
}

impl CachedUser {
    fn lookup_in_flight(&self) -> Option<flume::Receiver<()>> {
        self.lookup.clone().filter(|lookup| !lookup.is_disconnected())
    }

    fn begin_lookup(&mut self, principal: &Principal) -> GroupLookup {
        let (in_flight, over) = flume::bounded(0);
        self.lookup = Some(over);
        GroupLookup { principal: principal.clone(), _in_flight: in_flight }
    }
}

impl GroupCache {
    pub fn new() -> (Self, flume::Receiver<GroupLookup>) {
        let (queue, lookups) = flume::bounded(QUEUED_MAX);
        (Self { users: Mutex::default(), queue }, lookups)
    }

    pub async fn resolve(&self, host: &Host, principal: &Principal) -> GroupsHandle {
        let (handle, is_known) = self.claim(principal);
        if !is_known {
            host.timeout_at(host.now() + TIMEOUT, self.await_lookup(principal)).await;
        }
        handle
    }

    /// Waits for the lookup in flight, or starts one.
    pub async fn await_lookup(&self, principal: &Principal) {
        let (new, over) = {
            let mut users = self.users();
            let user = users.entry(principal.clone()).or_default();
            (user.lookup_in_flight().is_none().then(|| user.begin_lookup(principal)), user.lookup_in_flight())
        };
        if let Some(lookup) = new {
            _ = self.queue.send_async(lookup).await;
        }
        if let Some(over) = over {
            _ = over.recv_async().await;
        }
    }

    /// Also returns whether the user's groups are known.
    pub fn claim(&self, principal: &Principal) -> (GroupsHandle, bool) {
        let mut users = self.users();
        let user = users.entry(principal.clone()).or_default();
        (GroupsHandle { _claim: user.claims.clone() }, user.groups.is_some())
    }

    /// Returns the cached groups. If they are unknown, the next sweep looks them up.
    pub fn of(&self, principal: &Principal) -> Option<Arc<[String]>> {
        let mut users = self.users();
        let user = users.entry(principal.clone()).or_default();
        user.was_unresolved |= user.groups.is_none();
        user.groups.clone()
    }

    /// Returns whether decisions may have changed. After a failure, the last known groups stay in use.
    pub fn look_up(
        &self,
        lookup: &GroupLookup,
        now: Timestamp,
        find: impl FnOnce(&str) -> io::Result<Vec<String>>,
    ) -> bool {
        let principal = &lookup.principal;
        let found = find(principal.name()).map(Arc::from);
        let mut users = self.users();
        let Some(user) = users.get_mut(principal) else { return false };
        user.looked_up = now;
        let had_failed = std::mem::replace(&mut user.has_failed, found.is_err());
        match found {
            Ok(groups) => {
                let before = user.groups.replace(Arc::clone(&groups));
                std::mem::take(&mut user.was_unresolved) || before.is_some_and(|before| before != groups)
            }
            Err(error) => {
                drop(users);
                if !had_failed {
                    tracing::warn!("cannot look up the groups of {principal}: {error}");
                }
                false
            }
        }
    }

    /// Refreshes expired groups, and evicts users without connections. Returns whether an evicted user had been
    /// authorized without their groups.
    pub fn sweep(&self, now: Timestamp) -> bool {
        let mut users = self.users();
        let (is_full, mut dropped_unresolved_user) = (users.len() > USERS_KEPT_MAX, false);
        users.retain(|principal, user| {
            if user.lookup_in_flight().is_some() {
                return true;
            }
            let lasts = if user.has_failed { RETRY_MS } else { TTL_MS };
            let is_due = (now.0 - user.looked_up.0).abs() >= lasts;
            let is_new = user.groups.is_none() && !user.has_failed;
            if Arc::strong_count(&user.claims) == 1 && (is_full || (is_due && !is_new)) {
                dropped_unresolved_user |= user.was_unresolved;
                return false;
            }
            if (is_due || is_new) && self.queue.len() < QUEUED_MAX / 2 {
                _ = self.queue.try_send(user.begin_lookup(principal));
            }
            true
        });
        dropped_unresolved_user
    }

    fn users(&self) -> MutexGuard<'_, Map<Principal, CachedUser>> {
        self.users.lock().expect("a panic aborts")
    }
}
