//! A shard's event loop. It is the main task of glommio's executor, and is always ready, so the executor runs it once
//! after each round of the other ready tasks and never gets to its own reactor.
//!
//! Tasks that have yielded resume one at a time, whenever no other task is ready. So a request waits for a step or two
//! of long jobs, such as large fetches, and not for one step of each job at each of its own steps.

use std::time::Duration;

use super::clock::{self, Timers};
use super::{ring, task};
use crate::host::yield_now;

/// While tasks are ready, the ring is turned this often. A request passes through a few tasks in less time, so a quiet
/// shard enters the kernel only to sleep.
const TURN_INTERVAL: Duration = Duration::from_micros(50);
/// When other tasks keep the shard busy for this long, all tasks that have yielded take their next step.
const YIELD_WAIT_MAX: Duration = Duration::from_micros(200);

/// Runs until [`task::stop`]. When no task is ready, it polls the ring for `busy_poll` before it sleeps.
pub async fn run(timers: &Timers, busy_poll: Duration) {
    let [mut turned_at, mut busy_at, mut idle_at] = [clock::now(); 3];
    loop {
        let polls = task::polls();
        yield_now().await;
        if task::is_stopped() {
            // Dropping their wakers would drop the tasks.
            task::resume_all();
            // Submits the cancellations of dropped sockets, which close only then.
            return ring::flush();
        }
        let now = clock::now();
        // The run queue is first in, first out. If no task ran before this one, none can have been woken after it.
        let is_idle = !task::deliver_remote_wakeups() && task::polls() == polls;
        *if is_idle { &mut idle_at } else { &mut busy_at } = now;
        if now - idle_at >= YIELD_WAIT_MAX {
            task::resume_all();
            idle_at = now;
        }
        if now - turned_at < TURN_INTERVAL && (!is_idle || task::resume_one()) {
            continue;
        }
        let may_sleep = !timers.fire(now) && is_idle && !task::has_yielded_tasks() && now - busy_at >= busy_poll;
        if may_sleep {
            timers.arm(now);
            task::sleep_unless_woken(ring::turn);
            task::deliver_remote_wakeups();
        } else {
            ring::turn(false);
        }
        turned_at = clock::now();
        if is_idle {
            idle_at = turned_at;
        }
        timers.fire(turned_at);
    }
}
