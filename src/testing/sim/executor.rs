//! Runs tasks in virtual time. The tasks of one host run in wake order, as on a real shard, and hosts interleave at
//! random.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::host::{Instant, LocalFuture, TimerId, TimerQueue};

/// Each poll advances the clock. Otherwise a task that keeps yielding would prevent every timer from firing.
const POLL_TIME: Duration = Duration::from_micros(1);
/// Periodic tasks keep a stuck simulation busy forever, so this many polls without one of the main future count as a
/// deadlock.
const POLLS_WITHOUT_PROGRESS_MAX: u32 = 5_000_000;
/// A timer further away than this means "never".
const HORIZON: Duration = Duration::from_secs(100 * 365 * 86_400);
/// The task id and host id of the future passed to `run`.
const MAIN: u64 = 0;

type Ready = Mutex<VecDeque<Arc<TaskWaker>>>;

struct TaskWaker {
    task: u64,
    slot: usize,
    host: u64,
    is_queued: AtomicBool,
    ready: std::sync::Weak<Ready>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if let Some(ready) = self.ready.upgrade().filter(|_| !self.is_queued.swap(true, Relaxed)) {
            ready.lock().unwrap().push_back(self);
        }
    }
}

struct Task {
    id: u64,
    process: u64,
    future: LocalFuture<'static, ()>,
}

pub struct Executor {
    seed: u64,
    random: RefCell<fastrand::Rng>,
    now: Cell<Instant>,
    deadlines: RefCell<TimerQueue>,
    ready: Arc<Ready>,
    /// All tasks except the one being polled. Slots are reused, so a waker also records its task id.
    tasks: RefCell<Vec<Option<Task>>>,
    free_slots: RefCell<Vec<usize>>,
    /// The machine of each process.
    machines: RefCell<BTreeMap<u64, String>>,
    /// The process whose task is being polled.
    running: Cell<Option<u64>>,
    /// The frozen processes, each with the wakers of its tasks that are ready to run.
    frozen: RefCell<BTreeMap<u64, Vec<Arc<TaskWaker>>>>,
    is_in_task: Cell<bool>,
    /// Dead processes whose tasks have not been dropped yet.
    dead: RefCell<Vec<u64>>,
    last_id: Cell<u64>,
    last_halt: RefCell<Option<String>>,
}

impl Executor {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            random: fastrand::Rng::with_seed(seed).into(),
            now: Cell::default(),
            deadlines: RefCell::default(),
            ready: Arc::default(),
            tasks: RefCell::default(),
            free_slots: RefCell::default(),
            machines: RefCell::default(),
            running: Cell::new(None),
            frozen: RefCell::default(),
            is_in_task: Cell::new(false),
            dead: RefCell::default(),
            last_id: Cell::new(MAIN),
            last_halt: RefCell::default(),
        }
    }

    pub fn now(&self) -> Instant {
        self.now.get()
    }

    pub fn random(&self, range: impl RangeBounds<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub fn one_in(&self, cases: u64) -> bool {
        self.random(..cases) == 0
    }

    pub fn new_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    pub fn new_process(&self, machine: &str) -> u64 {
        let id = self.new_id();
        self.machines.borrow_mut().insert(id, machine.into());
        id
    }

    /// Empty while the test itself runs.
    pub fn running_machine(&self) -> String {
        self.running.get().map(|process| self.machines.borrow()[&process].clone()).unwrap_or_default()
    }

    pub fn set_timer(&self, at: Instant, waker: Waker) -> TimerId {
        self.deadlines.borrow_mut().insert(at, waker)
    }

    pub fn cancel_timer(&self, timer: TimerId) {
        self.deadlines.borrow_mut().remove(timer);
    }

    pub fn spawn(&self, process: u64, host: u64, future: LocalFuture<'static, ()>) {
        let (id, mut tasks) = (self.new_id(), self.tasks.borrow_mut());
        let slot = self.free_slots.borrow_mut().pop().unwrap_or_else(|| {
            tasks.push(None);
            tasks.len() - 1
        });
        tasks[slot] = Some(Task { id, process, future });
        self.wake_first(id, slot, host);
    }

    pub fn freeze(&self, process: u64) {
        self.frozen.borrow_mut().entry(process).or_default();
    }

    pub fn thaw(&self, process: u64) {
        self.frozen.borrow_mut().remove(&process).into_iter().flatten().for_each(Wake::wake);
    }

    /// Allows tasks to be dropped after one of them has panicked.
    pub fn reset_after_panic(&self) {
        self.is_in_task.set(false);
    }

    /// Records the reason, to explain the deadlock of a test that did not expect the halt.
    pub fn note_halt(&self, reason: &str) {
        self.last_halt.replace(Some(reason.into()));
    }

    /// Drops the tasks of a process. This is deferred while a task is running, because it may hold something that their
    /// destructors need.
    pub fn kill_process(&self, process: u64) {
        self.dead.borrow_mut().push(process);
        if !self.is_in_task.get() {
            self.drop_dead_tasks();
        }
    }

    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let _seed = PrintSeedOnPanic(self.seed);
        let mut future = pin!(future);
        self.wake_first(MAIN, 0, MAIN);
        loop {
            let main = (0..POLLS_WITHOUT_PROGRESS_MAX).find_map(|_| self.step());
            let main = main.unwrap_or_else(|| self.deadlock("other tasks run on, but none wakes the test"));
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&main)) {
                return output;
            }
        }
    }

    fn wake_first(&self, task: u64, slot: usize, host: u64) {
        Arc::new(TaskWaker { task, slot, host, is_queued: false.into(), ready: Arc::downgrade(&self.ready) }).wake();
    }

    /// Polls one task, or returns the main future's waker if that future is next.
    fn step(&self) -> Option<Waker> {
        let task_waker = self.next_ready();
        if task_waker.task == MAIN {
            return Some(task_waker.into());
        }
        let slot = task_waker.slot;
        let mut task = self.tasks.borrow_mut()[slot].take_if(|task| task.id == task_waker.task)?;
        if let Some(due) = self.frozen.borrow_mut().get_mut(&task.process) {
            due.push(task_waker);
            self.tasks.borrow_mut()[slot] = Some(task);
            return None;
        }
        self.is_in_task.set(true);
        self.running.set(Some(task.process));
        match task.future.as_mut().poll(&mut Context::from_waker(&task_waker.into())) {
            Poll::Ready(()) => {
                drop(task);
                self.free_slots.borrow_mut().push(slot);
            }
            Poll::Pending => self.tasks.borrow_mut()[slot] = Some(task),
        }
        self.running.set(None);
        self.drop_dead_tasks();
        None
    }

    fn next_ready(&self) -> Arc<TaskWaker> {
        self.advance_to(self.now() + POLL_TIME);
        loop {
            if let Some(task_waker) = self.pick() {
                task_waker.is_queued.store(false, Relaxed);
                return task_waker;
            }
            let next = self.deadlines.borrow().earliest().filter(|&at| at - self.now() < HORIZON);
            self.advance_to(next.unwrap_or_else(|| self.deadlock("no task is ready and no timer is set")));
        }
    }

    fn pick(&self) -> Option<Arc<TaskWaker>> {
        let mut ready = self.ready.lock().unwrap();
        if ready.len() <= 1 {
            return ready.pop_front();
        }
        let host = ready[self.random(..ready.len() as u64) as usize].host;
        let first = ready.iter().position(|task_waker| task_waker.host == host)?;
        ready.remove(first)
    }

    fn advance_to(&self, now: Instant) {
        self.now.set(now);
        self.deadlines.borrow_mut().fire(now);
    }

    /// Destructors may spawn more tasks, which are dropped in turn.
    fn drop_dead_tasks(&self) {
        self.is_in_task.set(true);
        while !self.dead.borrow().is_empty() {
            let dead = self.dead.take();
            let take = |(slot, task): (usize, &mut Option<Task>)| {
                task.take_if(|task| dead.contains(&task.process)).inspect(|_| self.free_slots.borrow_mut().push(slot))
            };
            let tasks: Vec<_> = self.tasks.borrow_mut().iter_mut().enumerate().filter_map(take).collect();
            drop(tasks);
        }
        self.is_in_task.set(false);
    }

    fn deadlock(&self, symptom: &str) -> ! {
        let halt = self.last_halt.take().map(|reason| format!("; a node had halted: {reason}")).unwrap_or_default();
        panic!("deadlock with seed {}: {symptom}{halt}", self.seed);
    }
}

struct PrintSeedOnPanic(u64);

impl Drop for PrintSeedOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the simulation's seed was {}", self.0);
        }
    }
}
