//! The task of one share-partition, which does everything that no request asks for.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::{ShareError, SharePartitionContext, persister};
use crate::coordinator::share::SharePartition;
use crate::metrics;
use crate::replica::partition::{DelayedFetch, Isolation};

/// No lock is shorter, so a new one never has to move the timer.
const TICK: Duration = Duration::from_secs(1);
/// A share-partition that has no locks is unloaded after this long without a fetch.
const IDLE_MAX: Duration = Duration::from_secs(60);

pub async fn run(context: Rc<SharePartitionContext>) {
    let ended = async {
        context.ended.wait().await;
        ShareError::NotLeader
    };
    let local = future::or(watch_log(&context), expire_locks_until_idle(&context));
    context.end(future::or(ended, future::or(local, persister::run(&context))).await);
}

/// Wakes a fetch for new records. Returns when the replica has ceased to lead.
async fn watch_log(context: &SharePartitionContext) -> ShareError {
    let mut watch = DelayedFetch::new(Isolation::Uncommitted);
    watch.resize(1);
    watch.watch(0, context.partition());
    while context.partition().is_leader() {
        context.wake_next_fetch();
        watch.wait_for_bytes(1).await;
    }
    ShareError::NotLeader
}

async fn expire_locks_until_idle(context: &SharePartitionContext) -> ShareError {
    let (host, mut used_at) = (context.host(), context.host().now());
    loop {
        let now = host.now();
        let expired = context.update(|rules| rules.expire_locks(now)).unwrap_or(0);
        metrics::with(|meters| meters.share_expired_locks.add(expired as u64));
        let deadline = context.peek(SharePartition::next_deadline).flatten();
        let is_busy = context.peek(|rules| rules.has_uncommitted() || rules.dead_letters().next().is_some());
        if context.is_used.take() || context.has_waiters() || deadline.is_some() || is_busy == Some(true) {
            used_at = now;
        } else if now >= used_at + IDLE_MAX {
            return ShareError::NotLeader;
        }
        host.sleep_until(deadline.map_or(now + TICK, |deadline| deadline.min(now + TICK))).await;
    }
}
