//! The Raft member's timer task and writer task. Neither waits for the other or for the controller.

use std::io;
use std::rc::Rc;

use futures_lite::future;

use super::RaftDriver;
use crate::cluster::metadata;
use crate::host::Instant;

impl RaftDriver {
    pub(super) async fn run_timer(self: &Rc<Self>) {
        let mut next_join = Instant::default();
        loop {
            let deadline = self.member.borrow().deadline();
            let Some(deadline) = deadline else {
                self.has_new_deadline.wait().await;
                continue;
            };
            future::or(self.host.sleep_until(deadline), self.has_new_deadline.wait()).await;
            self.with_member(|member, now| member.on_time(now));
            if self.host.now() >= next_join && self.needs_to_join() {
                next_join = self.host.now() + self.timing.election_min / 10;
                self.send_join_to_all();
            }
        }
    }

    pub(super) async fn run_writer(self: Rc<Self>) {
        let mut next_snapshot = Instant::default();
        while !self.is_stopped() {
            if self.is_snapshot_due()
                && self.host.now() >= next_snapshot
                && let Err(error) = self.take_snapshot().await
            {
                next_snapshot = self.host.now() + self.timing.election_min;
                self.warn(format_args!("cannot write a snapshot of the metadata, and will try again: {error}"));
            }
            if !self.member.borrow().has_write() {
                self.has_write.wait().await;
            } else if let Err(error) = self.write_next().await {
                self.warn(format_args!("cannot write the metadata log: {error}"));
            }
        }
        self.is_writer_running.set(false);
        self.changed.notify();
    }

    pub(super) async fn write_next(self: &Rc<Self>) -> io::Result<()> {
        let Some(mut frame) = self.member.borrow_mut().take_write(self.host.now()) else { return Ok(()) };
        let stored = self.dir.store(&mut frame).await;
        if let Err(error) = &stored {
            self.failed_writes.replace_with(|(count, _)| (*count + 1, error.to_string()));
            self.changed.notify();
        }
        self.with_member(|member, now| match stored {
            Ok(()) => member.on_written(now, frame),
            Err(_) => member.on_failed_write(now),
        });
        stored
    }

    pub(super) fn is_snapshot_due(&self) -> bool {
        let member = self.member.borrow();
        member.can_compact()
            && (member.needs_snapshot() || self.dir.is_due_for_snapshot(self.config.metadata_snapshot_bytes))
    }

    async fn take_snapshot(self: &Rc<Self>) -> io::Result<()> {
        let mut frame = self.member.borrow().compaction(metadata::encode(self.image().snapshot()));
        self.dir.store(&mut frame).await?;
        self.with_member(|member, _| member.on_compacted(frame));
        Ok(())
    }
}
