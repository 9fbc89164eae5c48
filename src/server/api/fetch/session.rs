//! Fetch sessions (KIP-227): a client names its partitions once, and from then on both sides send only what changed.

use std::time::Duration;

use super::context::FetchContext;
use crate::host::{Budget, Charge, Host, Instant};
use crate::model::Map;
use crate::protocol::wire::fetch::FetchRequest;
use crate::server::api::code::{self, Code};

/// The epoch of a request that wants a new session.
const INITIAL_EPOCH: i32 = 0;
/// The epoch of a request that wants none.
const FINAL_EPOCH: i32 = -1;
/// A session that has been idle this long may be evicted for a new one.
const EVICTION_AGE: Duration = Duration::from_secs(120);
/// A session that has been idle this long stops watching its partitions.
const WATCH_AGE: Duration = Duration::from_secs(1);

struct FetchSession {
    next_epoch: i32,
    by_id: bool,
    last_use: Instant,
    /// `None` while a request has taken it. If that connection is lost it stays `None`, and the client starts a new
    /// session.
    context: Option<FetchContext>,
    memory: Charge,
}

/// When the cache is full, a client gets no session and continues with full requests.
pub struct FetchSessionCache {
    slots: usize,
    memory: Budget,
    sessions: Map<i32, FetchSession>,
}

impl FetchSessionCache {
    pub fn new(slots: usize, memory: Budget) -> Self {
        Self { slots, memory, sessions: Map::default() }
    }

    /// Takes the partitions out of the request, and merges them with those of its session.
    pub fn open(&mut self, host: &Host, request: &mut FetchRequest, by_id: bool) -> Result<FetchContext, Code> {
        if !matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
            return self.resume(host.now(), request, by_id);
        }
        self.sessions.swap_remove(&request.session_id);
        let mut context = FetchContext::new(super::isolation_of(request.isolation_level));
        context.update(request, by_id);
        if request.session_epoch == INITIAL_EPOCH
            && !context.partitions.is_empty()
            && self.make_room(host.now(), &context)
        {
            let mut ids = std::iter::repeat_with(|| (host.random() >> 33) as i32);
            let id = ids.find(|id| *id != 0 && !self.sessions.contains_key(id)).expect("the ids have no end");
            let memory = self.memory.charge(context.footprint());
            self.sessions
                .insert(id, FetchSession { next_epoch: 1, by_id, last_use: host.now(), context: None, memory });
            context.session = Some((id, 1));
        }
        Ok(context)
    }

    pub fn unwatch_idle(&mut self, now: Instant) {
        let idle = self.sessions.values_mut().filter(|session| now - session.last_use >= WATCH_AGE);
        idle.filter_map(|session| session.context.as_mut()).for_each(FetchContext::stop_watching);
    }

    fn make_room(&mut self, now: Instant, context: &FetchContext) -> bool {
        let has_room = |all: &Self| all.sessions.len() < all.slots && all.memory.has_room(context.footprint());
        if !has_room(self) {
            self.sessions.retain(|_, session| now - session.last_use < EVICTION_AGE);
        }
        has_room(self)
    }

    fn resume(&mut self, now: Instant, request: &mut FetchRequest, by_id: bool) -> Result<FetchContext, Code> {
        let id = request.session_id;
        let session = self.sessions.get_mut(&id).ok_or(code::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != request.session_epoch {
            return Err(code::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.by_id != by_id {
            return Err(code::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        let mut context = session.context.take().ok_or(code::INVALID_FETCH_SESSION_EPOCH)?;
        let known = context.partitions.len();
        context.update(request, by_id);
        if context.partitions.len() > known {
            session.memory.set(context.footprint());
        }
        let outgrown = context.partitions.len() > known && self.memory.is_exhausted();
        context.forget(request, by_id);
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.last_use = now;
        context.session = Some((id, session.next_epoch));
        if outgrown || context.partitions.is_empty() {
            self.sessions.swap_remove(&id);
        }
        Ok(context)
    }

    /// Like [`Self::put_back`], for a request that gets an empty response. A client expects a session's first response
    /// to have all its partitions, so no session starts here.
    pub fn put_back_unserved(&mut self, context: FetchContext, request: &FetchRequest) -> i32 {
        let id = self.put_back(context);
        if request.session_epoch == INITIAL_EPOCH {
            self.sessions.swap_remove(&id);
            return 0;
        }
        id
    }

    /// Returns the session id for the reply, which is 0 if there is no session or it has ended.
    pub fn put_back(&mut self, context: FetchContext) -> i32 {
        let Some((id, epoch)) = context.session else { return 0 };
        let Some(session) = self.sessions.get_mut(&id).filter(|session| session.next_epoch == epoch) else { return 0 };
        session.context = Some(context);
        id
    }
}
