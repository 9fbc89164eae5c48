//! Share sessions (Kafka's ShareSessionCache). A session has a member's partitions on one broker. When it is closed, or
//! its connection is, the member's locks are released.
//!
//! Under `advertised.brokers=nodes`, the session is on its connection's core. Each other core on which it acquires
//! records has an entry for it too, so that it releases those.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::{FINAL_EPOCH, INITIAL_EPOCH, refusal};
use crate::coordinator::runtime::Growth;
use crate::coordinator::share::{FetchWaiter, SharePartitionManager};
use crate::host::{Charge, Host, Instant};
use crate::model::{Map, PartitionId};
use crate::server::api::Caller;
use crate::server::api::code::{self, ApiError};

/// The memory charged for a session without its ids, and for each of its partitions.
const SESSION_BYTES: usize = 512;
const PARTITION_BYTES: usize = 96;

/// Each with the time at which it was added to the session.
pub type SessionPartitions = Vec<(PartitionId, Instant)>;

#[derive(PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub group: String,
    pub member: String,
}

/// Names one of a member's successive sessions, on any core.
#[derive(Clone)]
pub struct SessionRef {
    pub key: Arc<SessionKey>,
    opened_at: Instant,
    id: u64,
}

#[derive(Clone)]
pub struct SessionUpdate {
    pub epoch: i32,
    /// Whether the request may acquire records.
    pub acquires: bool,
    pub added: Vec<PartitionId>,
    pub forgotten: Vec<PartitionId>,
}

pub struct Updated {
    pub session: SessionRef,
    /// The partitions to acquire records from, in the order of their turns.
    pub partitions: SessionPartitions,
}

struct Session {
    reference: SessionRef,
    member: Rc<str>,
    /// `None` on the session's other cores.
    next_epoch: Option<i32>,
    partitions: Map<PartitionId, Instant>,
    /// Counts the fetches. Each starts with another partition, so that a backlog in one does not starve the others.
    turn: usize,
    memory: Charge,
}

pub struct ShareSessions {
    host: Host,
    manager: Rc<SharePartitionManager>,
    sessions: RefCell<Map<Arc<SessionKey>, Session>>,
    sessions_max: usize,
}

/// What one connection has on one core.
#[derive(Default)]
pub struct ShareConnection {
    sessions: RefCell<Vec<(Rc<ShareSessions>, SessionRef)>>,
    /// The fetch in progress.
    pub(super) waiter: RefCell<Option<Rc<FetchWaiter>>>,
}

impl Drop for ShareConnection {
    fn drop(&mut self) {
        self.sessions.get_mut().iter().for_each(|(sessions, session)| sessions.close_if_current(session));
    }
}

fn session_bytes(key: &SessionKey, partitions: usize) -> usize {
    SESSION_BYTES + key.group.len() + 2 * key.member.len() + PARTITION_BYTES * partitions
}

impl ShareSessions {
    pub fn new(host: &Host, manager: &Rc<SharePartitionManager>, sessions_max: usize) -> Rc<Self> {
        Rc::new(Self { host: host.clone(), manager: manager.clone(), sessions: RefCell::default(), sessions_max })
    }

    pub fn len(&self) -> usize {
        self.sessions.borrow().len()
    }

    /// Checks the request's epoch, and applies its changes. The caller closes the session after the final epoch.
    pub(super) fn update(
        self: &Rc<Self>,
        caller: &Caller,
        key: &Arc<SessionKey>,
        update: &SessionUpdate,
    ) -> Result<Updated, ApiError> {
        let now = self.host.now();
        if update.epoch == INITIAL_EPOCH {
            self.open(
                caller,
                SessionRef { key: key.clone(), opened_at: now, id: self.host.random() },
                update.added.len(),
            )?;
        }
        let mut sessions = self.sessions.borrow_mut();
        let session =
            sessions.get_mut(key).filter(|it| it.next_epoch.is_some()).ok_or(code::SHARE_SESSION_NOT_FOUND)?;
        if update.epoch == FINAL_EPOCH {
            return Ok(Updated { session: session.reference.clone(), partitions: Vec::new() });
        }
        if session.next_epoch != Some(update.epoch) {
            return Err(code::INVALID_SHARE_SESSION_EPOCH.into());
        }
        let new = update.added.iter().filter(|id| !session.partitions.contains_key(*id)).count();
        if new > 0 {
            self.check_memory(key, Growth::Existing, PARTITION_BYTES * new)?;
        }
        session.next_epoch = Some(update.epoch.checked_add(1).unwrap_or(1));
        update.added.iter().for_each(|&id| _ = session.partitions.entry(id).or_insert(now));
        update.forgotten.iter().for_each(|id| _ = session.partitions.swap_remove(id));
        session.memory.set(session_bytes(key, session.partitions.capacity()));
        let mut partitions = Vec::new();
        if update.acquires && !session.partitions.is_empty() {
            partitions.extend(session.partitions.iter().map(|(&id, &added_at)| (id, added_at)));
            session.turn = (session.turn + 1) % session.partitions.len();
            partitions.rotate_left(session.turn);
        }
        Ok(Updated { session: session.reference.clone(), partitions })
    }

    /// A member that opens a new session keeps its locks.
    fn open(self: &Rc<Self>, caller: &Caller, session: SessionRef, partitions: usize) -> Result<(), ApiError> {
        if self.len() >= self.sessions_max && !self.sessions.borrow().contains_key(&session.key) {
            let problem = "this core has all the share sessions that group.share.max.share.sessions allows";
            self.manager.limits().refuse(self.host.now(), &session.key.group, problem);
            return Err(refusal(code::SHARE_SESSION_LIMIT_REACHED, problem));
        }
        self.check_memory(&session.key, Growth::NewMember, session_bytes(&session.key, partitions))?;
        self.insert(caller, session, Some(INITIAL_EPOCH));
        Ok(())
    }

    fn check_memory(&self, key: &SessionKey, growth: Growth, bytes: usize) -> Result<(), ApiError> {
        let problem = "this core's memory for share sessions is exhausted; raise core.memory.bytes";
        let fits = self.manager.limits().check(self.host.now(), &key.group, (growth, bytes), problem);
        fits.map_err(|problem| refusal(code::SHARE_SESSION_LIMIT_REACHED, problem))
    }

    fn insert(self: &Rc<Self>, caller: &Caller, reference: SessionRef, next_epoch: Option<i32>) {
        let (key, mut own) = (reference.key.clone(), caller.share.sessions.borrow_mut());
        let (member, memory) =
            (key.member.as_str().into(), self.manager.limits().memory().charge(session_bytes(&key, 0)));
        let session =
            Session { reference: reference.clone(), member, next_epoch, partitions: Map::default(), turn: 0, memory };
        self.sessions.borrow_mut().insert(key, session);
        // Ended sessions are removed only when the list would have to grow.
        if own.len() == own.capacity() {
            own.retain(|(_, other)| self.is_current(other));
        }
        own.push((self.clone(), reference));
    }

    pub(super) fn is_current(&self, session: &SessionRef) -> bool {
        self.sessions.borrow().get(&session.key).is_some_and(|it| it.reference.id == session.id)
    }

    /// Makes sure that the locks which the session is about to take on this core end with it. Returns their owner.
    pub(super) fn attach(self: &Rc<Self>, caller: &Caller, session: &SessionRef) -> Rc<str> {
        let is_known = |it: &Session| it.reference.id == session.id || it.reference.opened_at > session.opened_at;
        if let Some(known) = self.sessions.borrow().get(&session.key).filter(|it| is_known(it)) {
            return known.member.clone();
        }
        self.insert(caller, session.clone(), None);
        session.key.member.as_str().into()
    }

    /// Also releases the locks of the member's earlier sessions.
    pub(super) fn close(&self, session: &SessionRef) {
        let mut sessions = self.sessions.borrow_mut();
        if sessions.get(&session.key).is_some_and(|it| it.reference.opened_at <= session.opened_at) {
            sessions.swap_remove(&session.key);
            self.manager.release_member(&session.key.group, &session.key.member);
        }
    }

    fn close_if_current(&self, session: &SessionRef) {
        if self.is_current(session) {
            self.close(session);
        }
    }
}
