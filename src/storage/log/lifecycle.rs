//! A log's lifecycle: creating its directory, closing it, and leaving its shard by release or deletion.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::locks::Exclusive;
use super::state::{DirState, Status};
use super::writer::Writer;
use super::{Log, failure, identity, snapshot};
use crate::host::at_path;
use crate::storage::owners::{Lease, LeasePurpose};
use crate::storage::trash;

/// How long a log waits before failing, for the partition's previous log to close or for the directory of a deleted
/// topic with the same name to be removed.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Duration = Duration::from_secs(1);

/// Retries `attempt` until it returns true, or times out.
async fn retry_until(log: &Log, obstacle: &str, attempt: impl AsyncFn() -> io::Result<bool>) -> io::Result<()> {
    let attempt = async || match attempt().await? {
        true => Ok(()),
        false if log.is_closed() => Err(io::Error::other("its replica has been removed")),
        false if log.resources().owners.is_offline(log.id) => Err(io::Error::other("its replica is offline")),
        false => Err(io::Error::new(io::ErrorKind::AlreadyExists, obstacle)),
    };
    log.host().retry_while(io::ErrorKind::AlreadyExists, ACQUIRE_TIMEOUT, attempt).await.map_err(at_path(log.dir()))
}

/// Returns the directory left by a previous log of this partition, if any.
pub async fn acquire_lease(log: &Log, purpose: LeasePurpose) -> io::Result<Option<Rc<Path>>> {
    retry_until(log, "another log of this partition has yet to leave", async || {
        let lifecycle = &mut log.state_mut().lifecycle;
        let lease = lifecycle.take_lease().or_else(|| log.resources().owners.lease(log.id, purpose));
        Ok(lease.map(|lease| lifecycle.set_lease(lease)).is_some())
    })
    .await?;
    Ok(log.state().lifecycle.lease().and_then(Lease::inherited).map(Rc::from))
}

/// The log that creates the directory owns its name. The previous owner, on any shard, frees the name on its own.
pub async fn create_dir(writer: &Writer<'_>) -> io::Result<()> {
    let log = writer.log();
    if log.state().lifecycle.dir() == DirState::Missing {
        if let Some(unwanted) = acquire_lease(log, LeasePurpose::NewLog).await? {
            // This log must stay out of the journal until the old directory is gone.
            let mut lease = log.state_mut().lifecycle.take_lease().expect("just acquired");
            trash_dir(log, &unwanted).await?;
            lease.clear_inherited();
            log.state_mut().lifecycle.set_lease(lease);
        }
        retry_until(log, "it exists already", async || log.host().disk().create_dir(log.dir()).await).await?;
        log.state_mut().lifecycle.set_dir(DirState::Created);
    }
    log.dir.fsync_parent().await?;
    identity::write(writer).await?;
    log.state_mut().lifecycle.set_dir(DirState::Ready);
    if !log.is_closed() {
        log.log_dir.add_to_manifest(log);
    }
    Ok(())
}

/// Creates the directory and the first segment, unless they exist.
pub async fn create_files(log: &Rc<Log>) -> io::Result<()> {
    let writer = Writer::lock(log).await;
    if log.is_writable() && log.state().segments.iter().next().is_none() {
        log.ignore_if_closed(writer.roll().await.inspect_err(|error| failure::fail(log, error)))?;
    }
    Ok(())
}

async fn trash_dir(log: &Log, dir: &Path) -> io::Result<()> {
    let log_dir = dir.parent().expect("it is in a log dir");
    let delay = Duration::from_millis(log.config().file_delete_delay_ms);
    match trash::move_to_trash_delayed(log.host(), dir, log_dir, delay).await {
        Ok(trashed) => {
            log.host().fsync_dir(log_dir).await?;
            log.resources().trash.remove_after(delay, trashed);
            Ok(())
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn close_files(log: &Log) {
    log.state().segments.iter().for_each(|segment| log.dir.close_segment(segment.base()));
}

/// Leaves the files so that the log reopens without a scan, and trims the preallocation after its last batch.
pub async fn close(log: &Rc<Log>) -> io::Result<()> {
    failure::repair(log).await?;
    if log.log_dir.sync_group().is_some() {
        Writer::lock(log).await.store_buffered().await?;
    }
    if log.unsnapshotted_bytes() > 0 || log.state().tail.stored() < log.log_end_offset() {
        snapshot::take(log).await?;
    }
    let writer = Writer::lock(log).await;
    if log.state().segments.has_preallocation() {
        writer.trim_preallocation().await?;
    }
    // The directory may next be opened by a shard or in a log dir whose manifest does not list it.
    let is_start_unsaved = log.log_start_offset() > log.state().start_in_identity.max(log.state().segments.start());
    if is_start_unsaved && !log.is_closed() {
        // On a full disk, the manifest has to do.
        _ = identity::write(&writer).await;
    }
    Ok(())
}

pub async fn release(log: &Rc<Log>) -> io::Result<()> {
    if log.is_closed() {
        return Ok(());
    }
    close(log).await?;
    log.log_dir.journal().unstage(log);
    log.log_dir.drain_log(log).await?;
    let exclusive = Exclusive::lock(log).await;
    let dir = log.state().lifecycle.dir();
    if dir == DirState::Ready && !log.is_closed() {
        identity::write(exclusive.writer()).await?;
        log.log_dir.remove_from_manifest(log);
        if let Err(error) = log.log_dir.persist().await
            && !log.is_closed()
        {
            log.log_dir.add_to_manifest(log);
            return Err(error);
        }
    }
    if log.is_closed() {
        return Ok(());
    }
    close_files(log);
    let lifecycle = &mut log.state_mut().lifecycle;
    lifecycle.on_released();
    if let Some(lease) = lifecycle.take_lease().filter(|_| dir != DirState::Missing) {
        lease.release(log.serial(), log.dir().to_owned());
    }
    Ok(())
}

pub fn close_offline(log: &Rc<Log>) {
    log.resources().owners.mark_offline(log.id);
    if log.is_closed() {
        return;
    }
    if log.is_writable() {
        failure::roll_back(log);
    }
    close_files(log);
    log.state_mut().lifecycle.close(Status::Offline);
    log.state_mut().lifecycle.take_lease().into_iter().for_each(Lease::poison);
    log.log_dir.journal().unstage(log);
    log.truncation_written.notify();
}

pub fn delete(log: &Rc<Log>) {
    if log.is_writable() {
        failure::roll_back(log);
    }
    let mut state = log.state_mut();
    match state.lifecycle.close(Status::Deleted) {
        Status::Open => {}
        Status::Released => match log.resources().owners.lease_back(log.id, log.serial()) {
            Some(lease) => state.lifecycle.set_lease(lease),
            None => return,
        },
        Status::Deleted | Status::Offline => return,
    }
    log.log_dir.on_snapshot(state.snapshots.cover(u64::MAX));
    log.log_dir.remove_from_manifest(log);
    log.log_dir.journal().unstage(log);
    log.truncation_written.notify();
    log.host().spawn(finish_deletion(log.clone()));
}

async fn finish_deletion(log: Rc<Log>) {
    let erase = async || log.log_dir.persist().await.and(log.log_dir.drain_log(&log).await);
    let is_removed = remove_dir(&log).await;
    while !is_removed || erase().await.is_err() {
        if !is_removed || log.log_dir.is_stopping() {
            log.resources().owners.mark_offline(log.id);
            return log.state_mut().lifecycle.take_lease().into_iter().for_each(Lease::poison);
        }
        log.host().sleep(RETRY_BACKOFF).await;
    }
    let lifecycle = &mut log.state_mut().lifecycle;
    lifecycle.clear_inherited_dir();
    drop(lifecycle.take_lease());
}

/// Any task that takes one of the locks after this sees that the log is deleted, and does not touch the directory name.
/// Returns false if the directory is in an offline log dir.
async fn remove_dir(log: &Rc<Log>) -> bool {
    let _exclusive = Exclusive::lock(log).await;
    close_files(log);
    log.state_mut().segments.clear();
    // A write that was in progress may have added unsnapshotted bytes.
    log.log_dir.on_snapshot(log.state_mut().snapshots.cover(u64::MAX));
    if log.state().lifecycle.dir() == DirState::Missing {
        return true;
    }
    // Update the manifest first, or a startup after the replica returns would report the directory as lost. Ignore
    // errors, because a full disk must not block the deletion.
    let _ = log.log_dir.persist().await;
    // A released log's directory may since have moved to another log dir.
    let dir = log.state().lifecycle.lease().and_then(Lease::inherited).unwrap_or(log.dir()).to_owned();
    while let Err(error) = trash_dir(log, &dir).await {
        if log.host().is_offline(&dir) {
            return false;
        }
        tracing::warn!("cannot remove the directory of a partition that has gone yet: {error}");
        log.host().sleep(RETRY_BACKOFF).await;
    }
    true
}
