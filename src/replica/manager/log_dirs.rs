//! A shard's view of its log dirs: their usage, and the replicas in those that are offline.

use std::path::PathBuf;
use std::time::Duration;

use futures_lite::future::zip;

use super::ReplicaManager;
use crate::model::{PartitionId, Set, TopicName};

/// The minimum time between two reports of offline replicas.
const REPORT_BACKOFF: Duration = Duration::from_millis(500);

/// One shard's usage of a log dir.
pub struct LogDirUsage {
    pub path: PathBuf,
    pub is_offline: bool,
    /// The total and the usable bytes of the file system.
    pub space: Option<(u64, u64)>,
    /// Whether an earlier log dir is on the same file system.
    pub shares_file_system: bool,
    pub replicas: Vec<ReplicaSize>,
}

pub struct ReplicaSize {
    pub topic: TopicName,
    pub id: PartitionId,
    pub bytes: u64,
    /// If the replica is still being copied to this log dir, about how many offsets remain.
    pub future_lag: Option<i64>,
}

impl ReplicaManager {
    /// In the order of `log.dirs`.
    pub async fn log_dirs(&self) -> Vec<LogDirUsage> {
        let mut dirs = self.log_dir_space().await;
        self.add_replica_sizes(&mut dirs);
        dirs
    }

    /// Like [`Self::log_dirs`], without the replicas.
    pub(super) async fn log_dir_space(&self) -> Vec<LogDirUsage> {
        let (mut dirs, mut mounts) = (Vec::new(), Set::default());
        for path in self.config.log_dirs.iter().cloned() {
            let is_offline = self.node_shared.log_dirs.is_offline(&path);
            let mut usage =
                LogDirUsage { path, is_offline, space: None, shares_file_system: false, replicas: Vec::new() };
            if !is_offline {
                let (host, path) = (self.host.clone(), usage.path.clone());
                let inspect = async move { (host.disk().space(&path).await, host.raw_disk().mount_id(&path).await) };
                let (space, mount) = self.host.uncancellable(inspect).await;
                (usage.space, usage.shares_file_system) = (space.ok(), mount.is_ok_and(|mount| !mounts.insert(mount)));
            }
            dirs.push(usage);
        }
        dirs
    }

    fn add_replica_sizes(&self, dirs: &mut [LogDirUsage]) {
        let (replicas, wanted) = (self.replicas.borrow(), self.node_shared.wanted_dirs.all());
        for log in replicas.partitions().chain(replicas.closing()).map(|partition| partition.log()) {
            let (id, current) = (log.id(), log.log_dir().path());
            let Some(topic) = replicas.image().topic_by_id(id.topic) else { continue };
            for dir in dirs.iter_mut().filter(|dir| !dir.is_offline) {
                let (bytes, future_lag) = if dir.path == current {
                    (log.size(), None)
                } else if wanted.get(&id) == Some(&dir.path) {
                    let unstarted = (0, log.log_end_offset() - log.log_start_offset());
                    let (bytes, lag) = replicas.future_log(id).map_or(unstarted, |future| future.progress());
                    (bytes, Some(lag))
                } else {
                    continue;
                };
                dir.replicas.push(ReplicaSize { topic: topic.name.clone(), id, bytes, future_lag });
            }
        }
    }

    /// How many of the shard's replicas are in offline log dirs.
    pub fn offline_replicas(&self) -> usize {
        self.replicas.borrow().offline().count()
    }

    /// Closes the replicas of each log dir that goes offline, and reports them to the controller. Never completes.
    pub(super) async fn watch_log_dirs(&self) {
        let failures = self.node_shared.log_dirs.subscribe();
        let close = async {
            loop {
                if self.node_shared.log_dirs.has_offline() && !self.stopping.get() {
                    self.replicas.borrow_mut().close_offline_log_dirs();
                    self.on_change();
                }
                failures.receive().await.expect("the table of log dirs keeps the sender");
            }
        };
        zip(close, self.report_offline_replicas()).await;
    }

    async fn report_offline_replicas(&self) {
        loop {
            let (changes, image) = (self.changes(), self.applied_image());
            let is_unknown = |&id: &PartitionId| {
                let is_electable =
                    image.partition(id).is_some_and(|it| it.isr.contains(&self.id) || it.elr.contains(&self.id));
                is_electable || !image.is_in_offline_dir(self.id, id)
            };
            let unknown = Vec::from_iter(self.replicas.borrow().offline().filter(is_unknown));
            drop(image);
            if !unknown.is_empty() {
                let reported = self.controller.report_offline_replicas(self.id, self.broker_epoch, unknown).await;
                self.host.sleep(REPORT_BACKOFF).await;
                if reported.is_err() {
                    continue;
                }
            }
            self.new_image.until(|| self.changes() != changes).await;
        }
    }
}
