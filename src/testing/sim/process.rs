//! One run of a program on a machine, and the hosts of its shards.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

use super::disk::Drive;
use super::executor::Executor;
use super::machine::{Hardware, JobHang};
use super::socket::{self, Close};
use super::{memory, network};
use crate::host::{
    self, Buffer, Event, Host, Instant, Listener, LocalFuture, RawDisk, Socket, SocketOptions, TimerId, Watchdog,
};
use crate::model::{Timestamp, Uuid};

/// The wall clock when a world begins: the first moment of 2026.
const EPOCH: Timestamp = Timestamp(1_767_225_600_000);

/// Dropping this handle does not end the process.
#[derive(Clone)]
pub struct Process(Rc<Life>);

pub struct Life {
    id: u64,
    pub hardware: Rc<Hardware>,
    /// Where its own clock begins, so an instant means nothing to another process.
    began: Instant,
    is_alive: Cell<bool>,
    died: Event,
    halted: RefCell<Option<String>>,
    /// What the kernel closes at the end, whoever still holds it.
    sockets: RefCell<Vec<Weak<dyn Close>>>,
    pub open_files: Cell<usize>,
}

impl Process {
    pub(super) fn start(hardware: Rc<Hardware>) -> Self {
        Self(Rc::new(Life {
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

    pub(super) fn life(&self) -> &Rc<Life> {
        &self.0
    }

    /// A new host, for one shard. Once the process is dead, its disk operations never complete.
    pub fn host(&self) -> Host {
        let id = self.0.executor().new_id();
        Host::new(Rc::new(Shard {
            id,
            life: self.0.clone(),
            drive: Drive::new(self.0.clone()),
            watchdog: Watchdog::default(),
        }))
    }

    /// As `kill -9` does. Completed writes stay, though unsynced, and each write in flight lands whole or not at all.
    pub fn kill(&self) {
        self.0.end();
    }

    /// As SIGSTOP does. Its clock goes on, and the kernel still takes connections and bytes for it.
    pub fn freeze(&self) {
        self.0.executor().freeze(self.0.id);
    }

    pub fn thaw(&self) {
        self.0.executor().thaw(self.0.id);
    }

    pub fn is_alive(&self) -> bool {
        self.0.is_alive()
    }

    /// Why the process stopped itself, if it did.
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

impl Life {
    pub fn executor(&self) -> &Executor {
        &self.hardware.executor
    }

    pub fn is_alive(&self) -> bool {
        self.is_alive.get()
    }

    pub fn close_at_death(&self, socket: Weak<dyn Close>) {
        let mut sockets = self.sockets.borrow_mut();
        if sockets.len() == sockets.capacity() {
            sockets.retain(|socket| socket.strong_count() > 0);
        }
        sockets.push(socket);
    }

    /// Waits until `at` of the world's clock, and for ever if the process is dead by then, so that nothing more of it reaches the machine.
    pub async fn survive_until(&self, at: Instant) {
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
            self.executor().bury(self.id);
        }
    }
}

struct Shard {
    id: u64,
    life: Rc<Life>,
    drive: Drive,
    watchdog: Watchdog,
}

impl host::Machine for Shard {
    fn now(&self) -> Instant {
        Instant::default() + (self.life.executor().now() - self.life.began)
    }

    fn wall_time(&self) -> Timestamp {
        let passed = self.life.executor().now() - Instant::default();
        Timestamp(EPOCH.0 + passed.as_millis() as i64 + self.life.hardware.clock_error.get())
    }

    fn random(&self) -> u64 {
        self.life.executor().random(..)
    }

    fn boot_id(&self) -> Uuid {
        self.life.hardware.boot_id.get()
    }

    fn spawn_boxed(&self, task: LocalFuture<'static, ()>) {
        self.life.executor().spawn(self.life.id, self.id, task);
        if !self.life.is_alive() {
            self.life.executor().bury(self.life.id);
        }
    }

    fn spawn_spare(self: Rc<Self>, haste: host::Haste, job: host::Job) {
        let host = Process(self.life.clone()).host();
        let wait = self.life.hardware.idle_after.get().filter(|_| haste == host::Haste::Gentle);
        let (wait, mut job) = (wait.map(|wait| host.sleep(wait)), job(host.clone()));
        let hang = self.life.hardware.take_job_hang();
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

    fn spawn_aside(&self, work: host::Computation) -> LocalFuture<'_, ()> {
        Box::pin(async move {
            host::yield_now().await;
            work();
        })
    }

    fn set_timer(&self, at: Instant, waker: Waker) -> TimerId {
        self.life.executor().set_timer(self.life.began + (at - Instant::default()), waker)
    }

    fn cancel_timer(&self, timer: TimerId) {
        self.life.executor().cancel_timer(timer);
    }

    fn allocate(&self, len: usize) -> Buffer {
        memory::allocate(&self.life.hardware, len)
    }

    fn raw_disk(&self) -> &dyn RawDisk {
        &self.drive
    }

    fn listen(&self, _host: &str, port: u16, _: SocketOptions) -> LocalFuture<'_, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            self.life.survive_until(Instant::default()).await;
            socket::listen(&self.life, port)
        })
    }

    fn connect(&self, host: &str, port: u16, _: SocketOptions) -> LocalFuture<'static, io::Result<Box<dyn Socket>>> {
        Box::pin(network::connect(self.life.clone(), host.into(), port))
    }

    fn stop_node(&self, reason: &str) {
        if self.life.is_alive() {
            self.life.halted.replace(Some(reason.into()));
            self.life.executor().note_halt(reason);
            self.life.end();
        }
    }
}
