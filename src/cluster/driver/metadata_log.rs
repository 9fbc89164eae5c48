//! The driver's policies for the metadata log on disk: corruption at startup, a full disk, and when to snapshot.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::PathBuf;

use crate::cluster::controller::{DiskFullPolicy, METADATA_TOPIC};
use crate::cluster::raft::{RaftFrame, RaftLog, RaftLogDir, RaftMember, RaftOpenError, SpaceClass};
use crate::config::Config;
use crate::host::{Host, Mutex};

/// How much of the full-disk reserve may be used for changed settings, such as a shorter retention.
const ALLOWANCE_BYTES: usize = 64 << 10;

pub struct MetadataLog {
    dir: RaftLogDir,
    path: PathBuf,
    /// Several connections may find the new quorum at once.
    fencing: Mutex,
    snapshot_bytes: u64,
    /// How much of [`ALLOWANCE_BYTES`] has been used since the disk last had free space.
    allowance_used: Cell<usize>,
    failed_appends: Cell<u64>,
    last_failure: RefCell<String>,
}

impl MetadataLog {
    /// If there are other nodes to replicate from, a corrupt log is set aside, together with its Raft id and all its
    /// votes and acknowledgements.
    pub async fn open(host: &Host, config: &Config, is_new: bool) -> Result<(Self, RaftLog), RaftOpenError> {
        let (path, has_others) = (config.metadata_log_dir.join(METADATA_TOPIC), !config.cluster.is_standalone);
        let (dir, log) = match RaftLogDir::open(host, &path, config.node_id, is_new || has_others).await {
            Err(RaftOpenError::Corrupt { path: file, .. } | RaftOpenError::Missing(file)) if has_others => {
                let moved_to = RaftLogDir::quarantine(host, &path).await?;
                let (file, moved_to) = (file.display(), moved_to.display());
                tracing::warn!(
                    "{file} is corrupt or lost; its directory is now {moved_to}, and the metadata is fetched anew"
                );
                RaftLogDir::open(host, &path, config.node_id, true).await?
            }
            opened => opened?,
        };
        let metadata_log = Self {
            dir,
            path,
            fencing: Mutex::default(),
            snapshot_bytes: config.metadata_snapshot_bytes,
            allowance_used: Cell::new(0),
            failed_appends: Cell::new(0),
            last_failure: RefCell::default(),
        };
        Ok((metadata_log, log))
    }

    /// Keeps the node from starting on this log again, even if it then cannot reach the new quorum. Returns the error
    /// that says so.
    pub async fn fence(&self, host: &Host) -> RaftOpenError {
        let _guard = self.fencing.lock().await;
        if let Err(error) = RaftLogDir::fence(host, &self.path).await {
            tracing::warn!("cannot record that the node is fenced: {error}");
        }
        RaftOpenError::Fenced(self.path.clone())
    }

    pub fn raft_id(&self) -> u64 {
        self.dir.raft_id()
    }

    /// Makes sure that an entry of `bytes` will fit.
    pub async fn reserve_space(&self, bytes: usize, policy: DiskFullPolicy) -> io::Result<()> {
        if policy == DiskFullPolicy::Allow {
            return self.dir.reserve_space(bytes, SpaceClass::Vital).await;
        }
        let used = self.allowance_used.get() + bytes;
        let has_allowance = policy == DiskFullPolicy::AllowFromReserve && used <= ALLOWANCE_BYTES;
        self.allowance_used.set(match self.dir.reserve_space(bytes, SpaceClass::Ordinary).await {
            Err(error) if has_allowance && is_disk_full(&error) => {
                self.dir.reserve_space(bytes, SpaceClass::Vital).await.map(|()| used)?
            }
            result => result.map(|()| 0)?,
        });
        Ok(())
    }

    pub async fn append(&self, frame: &mut RaftFrame) -> io::Result<()> {
        self.dir.store(frame).await.inspect_err(|error| {
            self.failed_appends.update(|count| count + 1);
            self.last_failure.replace(error.to_string());
        })
    }

    pub fn failed_appends(&self) -> u64 {
        self.failed_appends.get()
    }

    /// The error of the last append that failed.
    pub fn last_failure(&self) -> String {
        self.last_failure.borrow().clone()
    }

    pub fn is_snapshot_due(&self, member: &RaftMember) -> bool {
        member.can_compact() && (member.needs_snapshot() || self.dir.is_due_for_snapshot(self.snapshot_bytes))
    }

    /// A failure is not counted, because it fails no commit.
    pub async fn write_snapshot(&self, frame: &mut RaftFrame) -> io::Result<()> {
        self.dir.store(frame).await
    }
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
