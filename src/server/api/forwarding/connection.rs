//! Does the work that a connection of another core has forwarded, in the order in which it was sent.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::{ConnectionKey, Forwarder};
use crate::host::{Charge, LocalFuture, Signal};
use crate::replica::manager::Limits;
use crate::server::api::produce::{ForwardedAppends, ForwardedBatches};
use crate::server::api::{Api, Caller, CallerIdentity};

/// It sends its own reply. Like a request's future, it may be dropped at any point.
type Job = Box<dyn FnOnce(Rc<Api>, Rc<Caller>) -> LocalFuture<'static, ()> + Send>;

pub enum Work {
    Produce(ForwardedBatches),
    Job(Job),
    /// The fetch context whose changes go to this address has ended.
    Unwatch(u64),
}

#[derive(Default)]
pub(super) struct WorkQueue {
    work: RefCell<VecDeque<Work>>,
    is_closed: Cell<bool>,
    changed: Signal,
}

impl WorkQueue {
    pub fn push(&self, work: Work) {
        self.work.borrow_mut().push_back(work);
        self.changed.notify();
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify();
    }
}

pub(super) struct ForwardedConnection {
    api: Rc<Api>,
    forwarder: Rc<Forwarder>,
    key: ConnectionKey,
    caller: Rc<Caller>,
    queue: Rc<WorkQueue>,
    /// Only the last may have batches that are not appended yet.
    producing: VecDeque<ForwardedAppends>,
    /// One request, and perhaps the second read of records that an earlier response has released.
    jobs: Vec<LocalFuture<'static, ()>>,
    _memory: Charge,
}

impl ForwardedConnection {
    pub fn new(
        api: &Rc<Api>,
        forwarder: Rc<Forwarder>,
        key: ConnectionKey,
        identity: CallerIdentity,
        queue: Rc<WorkQueue>,
    ) -> Self {
        let (caller, _memory) =
            (Rc::new(Caller::forwarded(identity)), api.fixed_state.charge(Limits::CONNECTION_BYTES));
        Self { api: api.clone(), forwarder, key, caller, queue, producing: VecDeque::new(), jobs: Vec::new(), _memory }
    }

    pub async fn run(mut self) {
        poll_fn(|cx| self.advance(cx)).await;
        self.forwarder.connections.borrow_mut().swap_remove(&self.key);
        self.forwarder.progress.notify();
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.queue.changed.poll(cx).is_ready() {}
        if self.forwarder.is_stopped.get() {
            return Poll::Ready(());
        }
        // A client may close right after its last request. As on the connection's own core, its batches are still
        // appended, and any other request is polled once.
        let has_begun_all = self.begin_work(cx).is_ready();
        self.jobs.retain_mut(|job| job.as_mut().poll(cx).is_pending());
        if has_begun_all && self.queue.is_closed.get() {
            return Poll::Ready(());
        }
        let (broker, forwarder) = (&self.api.broker, &self.forwarder);
        while self.producing.pop_front_if(|it| it.poll_reply(cx, broker, &self.caller, forwarder).is_ready()).is_some()
        {
        }
        if self.producing.is_empty() {
            self.producing.shrink_to(4);
        }
        self.caller.fetch_watch.notify_changes(cx, forwarder);
        self.api.count_busy_time(&self.caller);
        Poll::Pending
    }

    /// Ready once all the work so far has begun, and all its batches are appended.
    fn begin_work(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (api, mut queue, mut now) = (&self.api, self.queue.work.borrow_mut(), None);
        loop {
            if let Some(last) = self.producing.back_mut() {
                let now = || *now.get_or_insert_with(|| api.broker.host.wall_time());
                std::task::ready!(last.poll_append(cx, &api.broker, &self.caller, now));
            }
            if let Some(Work::Produce(_)) = queue.front() {
                std::task::ready!(api.forwarded_in.poll_room(cx));
            }
            match queue.pop_front() {
                Some(Work::Produce(batches)) => {
                    self.producing.push_back(ForwardedAppends::new(api, &self.caller, batches))
                }
                Some(Work::Job(job)) => self.jobs.push(job(api.clone(), self.caller.clone())),
                Some(Work::Unwatch(watcher)) => self.caller.fetch_watch.end(watcher),
                None => {
                    queue.shrink_to(4);
                    return Poll::Ready(());
                }
            }
        }
    }
}
