//! The operating system's groups of the users who are connected, or lately were.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::host::Host;
use crate::model::{Map, Timestamp};
use crate::security::Principal;

/// As long as Hadoop trusts them.
const FRESH_MS: i64 = 300_000;
const RETRY_MS: i64 = 5000;
/// A connection waits no longer for a directory that hangs, and goes on with unknown groups.
const PATIENCE: Duration = Duration::from_secs(5);
/// Beyond it, connections wait to ask. Half is left to them by the sweep.
const QUEUED_MAX: usize = 1024;
/// Beyond it, users without a connection are forgotten early.
const USERS_KEPT_MAX: usize = 10_000;

/// Keeps a user's groups known and fresh. A connection holds one for as long as it lives.
pub struct Member {
    _claim: Arc<()>,
}

/// A user whose groups are wanted. Dropping it wakes whoever waits for them.
pub struct Lookup {
    principal: Principal,
    _under_way: flume::Sender<()>,
}

pub struct Groups {
    users: Mutex<Map<Principal, User>>,
    wanted: flume::Sender<Lookup>,
}

#[derive(Default)]
struct User {
    groups: Option<Arc<[String]>>,
    claims: Arc<()>,
    /// Of the last lookup, whether it succeeded or not.
    looked_up: Timestamp,
    has_failed: bool,
    /// Disconnected once his last lookup is over. He has one at a time, so that he can block only one thread.
    lookup: Option<flume::Receiver<()>>,
    /// Verdicts were given without his groups.
    was_missed: bool,
}

impl User {
    fn lookup_under_way(&self) -> Option<flume::Receiver<()>> {
        self.lookup.clone().filter(|lookup| !lookup.is_disconnected())
    }

    fn begin_lookup(&mut self, principal: &Principal) -> Lookup {
        let (under_way, over) = flume::bounded(0);
        self.lookup = Some(over);
        Lookup { principal: principal.clone(), _under_way: under_way }
    }
}

impl Groups {
    pub fn new() -> (Self, flume::Receiver<Lookup>) {
        let (wanted, lookups) = flume::bounded(QUEUED_MAX);
        (Self { users: Mutex::default(), wanted }, lookups)
    }

    pub async fn admit(&self, host: &Host, principal: &Principal) -> Member {
        let (member, is_known) = self.claim(principal);
        if !is_known {
            host.until(host.now() + PATIENCE, self.await_lookup(principal)).await;
        }
        member
    }

    /// Joins the one that is under way, or else begins one.
    pub async fn await_lookup(&self, principal: &Principal) {
        let (new, over) = {
            let mut users = self.users();
            let user = users.entry(principal.clone()).or_default();
            (user.lookup_under_way().is_none().then(|| user.begin_lookup(principal)), user.lookup_under_way())
        };
        if let Some(lookup) = new {
            _ = self.wanted.send_async(lookup).await;
        }
        if let Some(over) = over {
            _ = over.recv_async().await;
        }
    }

    /// Also returns whether his groups are known.
    pub fn claim(&self, principal: &Principal) -> (Member, bool) {
        let mut users = self.users();
        let user = users.entry(principal.clone()).or_default();
        (Member { _claim: user.claims.clone() }, user.groups.is_some())
    }

    /// If they are unknown, the next sweep asks for them.
    pub fn of(&self, principal: &Principal) -> Option<Arc<[String]>> {
        let mut users = self.users();
        let user = users.entry(principal.clone()).or_default();
        user.was_missed |= user.groups.is_none();
        user.groups.clone()
    }

    /// Returns whether verdicts may have changed. After a failure, the groups that were last found hold.
    pub fn look_up(&self, lookup: &Lookup, now: Timestamp, find: impl FnOnce(&str) -> io::Result<Vec<String>>) -> bool {
        let principal = &lookup.principal;
        let found = find(principal.name()).map(Arc::from);
        let mut users = self.users();
        let Some(user) = users.get_mut(principal) else { return false };
        user.looked_up = now;
        let had_failed = std::mem::replace(&mut user.has_failed, found.is_err());
        match found {
            Ok(groups) => {
                let before = user.groups.replace(Arc::clone(&groups));
                std::mem::take(&mut user.was_missed) || before.is_some_and(|before| before != groups)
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

    /// Asks anew for groups that are old, and forgets users who have left. Returns whether one of those had been
    /// judged without his groups.
    pub fn sweep(&self, now: Timestamp) -> bool {
        let mut users = self.users();
        let (is_crowded, mut has_lost_a_doubt) = (users.len() > USERS_KEPT_MAX, false);
        users.retain(|principal, user| {
            if user.lookup_under_way().is_some() {
                return true;
            }
            let lasts = if user.has_failed { RETRY_MS } else { FRESH_MS };
            let is_due = (now.0 - user.looked_up.0).abs() >= lasts;
            let is_new = user.groups.is_none() && !user.has_failed;
            if Arc::strong_count(&user.claims) == 1 && (is_crowded || (is_due && !is_new)) {
                has_lost_a_doubt |= user.was_missed;
                return false;
            }
            if (is_due || is_new) && self.wanted.len() < QUEUED_MAX / 2 {
                _ = self.wanted.try_send(user.begin_lookup(principal));
            }
            true
        });
        has_lost_a_doubt
    }

    fn users(&self) -> MutexGuard<'_, Map<Principal, User>> {
        self.users.lock().expect("a panic aborts")
    }
}
