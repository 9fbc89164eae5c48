//! Fetch sessions (KIP-227): a client names its partitions once, and from then on both sides send only what changed.

use std::time::Duration;

use super::wanted::Wanted;
use crate::host::{Budget, Charge, Host, Instant};
use crate::model::Map;
use crate::protocol::wire::fetch::FetchRequest;
use crate::server::api::code::{self, Code};

/// The epoch of a request that wants a new session.
const INITIAL_EPOCH: i32 = 0;
/// The epoch of a request that wants none.
const FINAL_EPOCH: i32 = -1;
/// A session that has been idle this long gives its place to a new one.
const EVICTION_AGE: Duration = Duration::from_secs(120);
/// One that has been idle this long stops following its partitions.
const WATCH_AGE: Duration = Duration::from_secs(1);

struct Session {
    next_epoch: i32,
    by_id: bool,
    last_use: Instant,
    /// Missing while a request has them. If its connection is lost they stay so, and the client starts afresh.
    wanted: Option<Wanted>,
    memory: Charge,
}

/// When there is no room, a client gets no session and goes on with full requests.
pub struct Sessions {
    slots: usize,
    memory: Budget,
    sessions: Map<i32, Session>,
}

impl Sessions {
    pub fn new(slots: usize, bytes: usize) -> Self {
        Self { slots, memory: Budget::new(bytes), sessions: Map::default() }
    }

    /// Takes the partitions out of the request, and joins them with those of its session.
    pub fn open(&mut self, host: &Host, request: &mut FetchRequest, by_id: bool) -> Result<Wanted, Code> {
        if !matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
            return self.resume(host.now(), request, by_id);
        }
        self.sessions.swap_remove(&request.session_id);
        let mut wanted = Wanted::new(super::isolation_of(request.isolation_level));
        wanted.update(request, by_id);
        if request.session_epoch == INITIAL_EPOCH && !wanted.places.is_empty() && self.make_room(host.now(), &wanted) {
            let mut ids = std::iter::repeat_with(|| (host.random() >> 33) as i32);
            let id = ids.find(|id| *id != 0 && !self.sessions.contains_key(id)).expect("the ids have no end");
            let memory = self.memory.charge(wanted.footprint());
            self.sessions.insert(id, Session { next_epoch: 1, by_id, last_use: host.now(), wanted: None, memory });
            wanted.session = Some((id, 1));
        }
        Ok(wanted)
    }

    pub fn tidy(&mut self, now: Instant) {
        let idle = self.sessions.values_mut().filter(|session| now - session.last_use >= WATCH_AGE);
        idle.filter_map(|session| session.wanted.as_mut()).for_each(Wanted::stop_watching);
    }

    fn make_room(&mut self, now: Instant, wanted: &Wanted) -> bool {
        let has_room = |all: &Self| all.sessions.len() < all.slots && wanted.footprint() <= all.memory.room();
        if !has_room(self) {
            self.sessions.retain(|_, session| now - session.last_use < EVICTION_AGE);
        }
        has_room(self)
    }

    fn resume(&mut self, now: Instant, request: &mut FetchRequest, by_id: bool) -> Result<Wanted, Code> {
        let id = request.session_id;
        let session = self.sessions.get_mut(&id).ok_or(code::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != request.session_epoch {
            return Err(code::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.by_id != by_id {
            return Err(code::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        let mut wanted = session.wanted.take().ok_or(code::INVALID_FETCH_SESSION_EPOCH)?;
        let known = wanted.places.len();
        wanted.update(request, by_id);
        if wanted.places.len() > known {
            session.memory.set(wanted.footprint());
        }
        let outgrown = wanted.places.len() > known && self.memory.is_spent();
        wanted.forget(request, by_id);
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.last_use = now;
        wanted.session = Some((id, session.next_epoch));
        if outgrown || wanted.places.is_empty() {
            self.sessions.swap_remove(&id);
        }
        Ok(wanted)
    }

    /// Like [`Self::put_back`], for a request that is answered with nothing. A client expects a session to begin with
    /// all its partitions, so none begins here.
    pub fn put_back_unserved(&mut self, wanted: Wanted, request: &FetchRequest) -> i32 {
        let id = self.put_back(wanted);
        if request.session_epoch == INITIAL_EPOCH {
            self.sessions.swap_remove(&id);
            return 0;
        }
        id
    }

    /// Returns the session id for the reply, which is 0 if there is no session or it has ended.
    pub fn put_back(&mut self, wanted: Wanted) -> i32 {
        let Some((id, epoch)) = wanted.session else { return 0 };
        let Some(session) = self.sessions.get_mut(&id).filter(|session| session.next_epoch == epoch) else { return 0 };
        session.wanted = Some(wanted);
        id
    }
}
