//! The task that writes Raft's frames and snapshots. It waits for no other task.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use super::context::DriverContext;
use super::raft_client::RaftClient;
use crate::cluster::metadata;
use crate::host::Instant;

/// At most one write is in flight, and it is never cancelled.
pub struct LogWriter {
    context: Rc<DriverContext>,
    raft: Rc<RaftClient>,
    is_running: Cell<bool>,
}

impl LogWriter {
    pub fn new(context: &Rc<DriverContext>, raft: &Rc<RaftClient>) -> Rc<Self> {
        Rc::new(Self { context: context.clone(), raft: raft.clone(), is_running: Cell::new(false) })
    }

    pub fn start(self: &Rc<Self>) {
        self.is_running.set(true);
        self.context.host.spawn(self.clone().run());
    }

    /// Waits for the task to end, once the driver has stopped.
    pub async fn join(&self) {
        self.raft.wake_writer();
        self.context.until(|| !self.is_running.get()).await;
    }

    async fn run(self: Rc<Self>) {
        let (context, mut next_snapshot) = (&self.context, Instant::default());
        while !context.is_stopped() {
            let is_snapshot_due = self.raft.log().is_snapshot_due(&self.raft.member());
            if is_snapshot_due
                && context.host.now() >= next_snapshot
                && let Err(error) = self.write_snapshot().await
            {
                next_snapshot = context.host.now() + context.timing.election_min;
                context.warn(format_args!("cannot write a snapshot of the metadata, and will try again: {error}"));
            }
            if !self.raft.member().has_write() {
                self.raft.await_write().await;
            } else if let Err(error) = self.write_next().await {
                context.warn(format_args!("cannot write the metadata log: {error}"));
            }
        }
        self.is_running.set(false);
        context.notify();
    }

    /// Others may call this only before [`Self::start`].
    pub async fn write_next(&self) -> io::Result<()> {
        let Some(mut frame) = self.raft.take_write() else { return Ok(()) };
        let appended = self.raft.log().append(&mut frame).await.inspect_err(|_| self.context.notify());
        self.raft.with_member(|member, now| match appended {
            Ok(()) => member.on_written(now, frame),
            Err(_) => member.on_failed_write(now),
        });
        appended
    }

    async fn write_snapshot(&self) -> io::Result<()> {
        let mut frame = self.raft.member().compaction(metadata::encode(self.raft.image().snapshot()));
        self.raft.log().write_snapshot(&mut frame).await?;
        self.raft.with_member(|member, _| member.on_compacted(frame));
        Ok(())
    }
}
