//! A simulated process on a machine, and the hosts of its shards.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

use super::disk::SimDisk;
use super::executor::Executor;
use super::machine::{Hardware, JobHang};
use super::socket::{self, Close};
use super::{memory, network};
use crate::host::{
    self, Buffer, Event, Host, Instant, Listener, LocalFuture, RawDisk, Socket, SocketOptions, TimerId, Watchdog,
};
use crate::model::{Timestamp, Uuid};

/// The wall-clock time at which a simulation starts: 2026-01-01T00:00:00Z.
const EPOCH: Timestamp = Timestamp(1_767_225_600_000);

/// Dropping this handle does not end the process.
#[derive(Clone)]
pub struct Process(Rc<ProcessState>);

pub struct ProcessState {
    id: u64,
    pub hardware: Rc<Hardware>,
    /// The origin of the process's monotonic clock, so that its instants are meaningless to other processes.
    began: Instant,
    is_alive: Cell<bool>,
    died: Event,
    halted: RefCell<Option<String>>,
    /// The sockets that the kernel closes at exit, even if something still holds them.
    sockets: RefCell<Vec<Weak<dyn Close>>>,
    pub open_files: Cell<usize>,
}

impl Process {
    pub(super) fn start(hardware: Rc<Hardware>) -> Self {
        Self(Rc::new(ProcessState {
            id: hardware.executor.new_process(&hardware.name),
            began: hardware.executor.now(),
            hardware,
            is_alive: Cell::new(true),
            died: Event::default(),
            halted: RefCell::default(),
            sockets: RefCell::default(),
            open_files: Cell::new(0),
        }))
    }

    pub(super) fn state(&self) -> &Rc<ProcessState> {
        &self.0
    }

    /// A new host, for one shard. Once the process is dead, its disk operations never complete.
    pub fn host(&self) -> Host {
        let id = self.0.executor().new_id();
        Host::new(Rc::new(SimPlatform {
            id,
            state: self.0.clone(),
            disk: SimDisk::new(self.0.clone()),
            watchdog: Watchdog::default(),
        }))
    }

    /// Like `kill -9`. Completed writes remain, although unsynced, and each write in flight is applied fully or not at
    /// all.
    pub fn kill(&self) {
        self.0.end();
    }

    /// Like SIGSTOP. The clock keeps running, and the kernel still accepts connections and data for the process.
    pub fn freeze(&self) {
        self.0.executor().freeze(self.0.id);
    }

    pub fn thaw(&self) {
        self.0.executor().thaw(self.0.id);
    }

    pub fn is_alive(&self) -> bool {
        self.0.is_alive()
    }

    /// The reason that the process halted itself, if it did.
    pub fn halted(&self) -> Option<String> {
        self.0.halted.borrow().clone()
    }

    /// The output of a future that uses this process's hosts, or `None` if the process dies first.
    pub async fn run<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let death = async {
            self.0.died.until(|| !self.0.is_alive()).await;
            None
        };
        futures_lite::future::or(death, async { Some(future.await) }).await
    }
}

impl ProcessState {
    pub fn executor(&self) -> &Executor {
        &self.hardware.executor
    }

    pub fn is_alive(&self) -> bool {
        self.is_alive.get()
    }

    pub fn close_on_exit(&self, socket: Weak<dyn Close>) {
        let mut sockets = self.sockets.borrow_mut();
        if sockets.len() == sockets.capacity() {
            sockets.retain(|socket| socket.strong_count() > 0);
        }
        sockets.push(socket);
    }

    /// Sleeps until `at` on the world's clock. Never returns if the process is dead by then, so that it has no further
    /// effect on the machine.
    pub async fn sleep_until_if_alive(&self, at: Instant) {
        poll_fn(|cx| {
            match self.is_alive() {
                true if self.executor().now() >= at => return Poll::Ready(()),
                true => _ = self.executor().set_timer(at, cx.waker().clone()),
                false => {}
            }
            Poll::Pending
        })
        .await;
    }

    pub fn end(&self) {
        if self.is_alive.replace(false) {
            self.sockets.take().iter().filter_map(Weak::upgrade).for_each(|socket| socket.close());
            self.hardware.tree.finish_writes();
            self.died.notify();
            self.executor().kill_process(self.id);
        }
    }
}

struct SimPlatform {
    id: u64,
    state: Rc<ProcessState>,
    disk: SimDisk,
    watchdog: Watchdog,
}

impl host::Platform for SimPlatform {
    fn now(&self) -> Instant {
        Instant::default() + (self.state.executor().now() - self.state.began)
    }

    fn wall_time(&self) -> Timestamp {
        let passed = self.state.executor().now() - Instant::default();
        Timestamp(EPOCH.0 + passed.as_millis() as i64 + self.state.hardware.clock_error.get())
    }

    fn random(&self) -> u64 {
        self.state.executor().random(..)
    }

    fn boot_id(&self) -> Uuid {
        self.state.hardware.boot_id.get()
    }

    fn spawn_boxed(&self, task: LocalFuture<'static, ()>) {
        self.state.executor().spawn(self.state.id, self.id, task);
        if !self.state.is_alive() {
            self.state.executor().kill_process(self.state.id);
        }
    }

    fn submit_background(self: Rc<Self>, priority: host::Priority, job: host::BackgroundJob) {
        let host = Process(self.state.clone()).host();
        let wait = self.state.hardware.idle_after.get().filter(|_| priority == host::Priority::Idle);
        let (wait, mut job) = (wait.map(|wait| host.sleep(wait)), job(host.clone()));
        let hang = self.state.hardware.take_job_hang();
        host.clone().spawn(async move {
            if let Some(wait) = wait {
                wait.await;
            }
            if let Some(JobHang { mut polls, span, .. }) = hang {
                let first_polls = poll_fn(|cx| match polls.checked_sub(1) {
                    Some(left) => {
                        polls = left;
                        job.as_mut().poll(cx).map(|()| true)
                    }
                    None => Poll::Ready(false),
                });
                if first_polls.await {
                    return;
                }
                host.sleep(span).await;
            }
            job.await;
        });
    }

    fn watchdog(&self) -> &Watchdog {
        &self.watchdog
    }

    fn submit_blocking(&self, work: host::BlockingJob) -> LocalFuture<'_, ()> {
        Box::pin(async move {
            host::yield_now().await;
            work();
        })
    }

    fn set_timer(&self, at: Instant, waker: Waker) -> TimerId {
        self.state.executor().set_timer(self.state.began + (at - Instant::default()), waker)
    }

    fn cancel_timer(&self, timer: TimerId) {
        self.state.executor().cancel_timer(timer);
    }

    fn allocate(&self, len: usize) -> Buffer {
        memory::allocate(&self.state.hardware, len)
    }

    fn raw_disk(&self) -> &dyn RawDisk {
        &self.disk
    }

    fn listen(&self, _host: &str, port: u16, _: SocketOptions) -> LocalFuture<'_, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            self.state.sleep_until_if_alive(Instant::default()).await;
            socket::listen(&self.state, port)
        })
    }

    fn connect(&self, host: &str, port: u16, _: SocketOptions) -> LocalFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(network::connect(self.state.clone(), host.into(), port))
    }

    fn stop_node(&self, reason: &str) {
        if self.state.is_alive() {
            self.state.halted.replace(Some(reason.into()));
            self.state.executor().note_halt(reason);
            self.state.end();
        }
    }
}
