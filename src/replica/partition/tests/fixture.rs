//! A single replica on a simulated machine, without a broker.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use crate::cluster::metadata::PartitionState;
use crate::config::TopicConfig;
use crate::host::{Budget, Host};
use crate::model::{BrokerId, LeaderEpoch, Offset, PartitionId, ProducerId, Set, ShardId};
use crate::protocol::record::{self, Marker};
use crate::replica::partition::{AckError, AckLevel, DelayedProduce, Partition, PartitionShared, ReplicaState};
use crate::storage::{AbortedTxn, Limits, LogDir, LogSpec, LogStatus, PartitionOwners, ReadError, Resources};
use crate::testing::sim::{Machine, Process, World};

pub const LOCAL: BrokerId = BrokerId::numbered(1);
pub const REMOTE: BrokerId = BrokerId::numbered(2);

fn limits() -> Limits {
    Limits {
        direct_bytes: 512,
        chunk_bytes: 1024,
        journal_file_bytes: 64 << 10,
        journal_files: 4,
        journal_age: Duration::from_secs(5),
        unsnapshotted_bytes: 8 << 10,
        recent_cache_bytes: 16 << 10,
        memory_bytes: 128 << 10,
        backlog_cache_bytes: 64 << 10,
        index_cache_bytes: 2 << 10,
        aborts_per_page: 3,
        cleaner_bytes: 256,
        transfer_bytes: 64 << 10,
        open_files: 8,
        grouped_logs_min: Limits::GROUPED_LOGS_MIN,
    }
}

fn spec(
    shared: &Rc<PartitionShared>,
    config: &Rc<TopicConfig>,
    leader_epoch: LeaderEpoch,
) -> (LogSpec, Rc<ReplicaState>) {
    let (id, topic) = (PartitionId::default(), "t".parse().unwrap());
    let replica = ReplicaState::new(shared, id, leader_epoch);
    (LogSpec { id, topic, config: config.clone(), leader_epoch, listener: replica.clone() }, replica)
}

pub struct Fixture {
    pub machine: Machine,
    pub process: Process,
    pub partition: Rc<Partition>,
    log_dir: Rc<LogDir>,
    shared: Rc<PartitionShared>,
}

impl Fixture {
    pub async fn new(world: &World, config: TopicConfig, leader: BrokerId) -> Self {
        let fixture = Self::open(world.machine("rig"), Rc::new(config), LeaderEpoch(0)).await;
        fixture.elect(leader);
        fixture
    }

    async fn open(machine: Machine, config: Rc<TopicConfig>, epoch: LeaderEpoch) -> Self {
        let (process, limits, dirs) = (machine.boot(), limits(), [PathBuf::from("/data")]);
        let (host, on_loss) = (process.host(), async |_| false);
        let shared = PartitionShared::new(&host, Budget::new(100));
        let owners = PartitionOwners::new(1, Default::default());
        let log_dir = || LogDir::new(&Resources::new(&host, limits, &owners), &dirs[0], ShardId(0));
        host.ensure_dir(&dirs[0]).await.unwrap();
        let describe = |_| LogStatus::Exists(spec(&shared, &config, epoch).0);
        log_dir().recover_journals(1, &dirs, describe, on_loss).await.unwrap();
        let (log_dir, (spec, replica)) = (log_dir(), spec(&shared, &config, epoch));
        let log = log_dir.open_logs(vec![spec], on_loss).await.unwrap().remove(0);
        log_dir.start().await.unwrap();
        Self { machine, process, partition: Partition::new(log, replica), log_dir, shared }
    }

    pub fn host(&self) -> Host {
        self.process.host()
    }

    /// Elects `leader` under a new epoch, as the only in-sync replica.
    pub fn elect(&self, leader: BrokerId) {
        let replicas =
            if leader == LOCAL { [LOCAL].into_iter().collect() } else { [leader, LOCAL].into_iter().collect() };
        let leader_epoch = LeaderEpoch(self.partition.leader_epoch().0 + 1);
        let isr = [leader].into_iter().collect();
        let state = PartitionState { leader: Some(leader), leader_epoch, replicas, isr, ..Default::default() };
        self.partition.apply_leadership(self.host().now(), LOCAL, &state);
    }

    pub async fn stop(&self) {
        self.log_dir.shutdown(vec![self.partition.log().clone()]).await.unwrap();
        self.process.kill();
    }

    /// Restarts the replica. The previous process must have ended.
    pub async fn start(&mut self, leader: BrokerId) {
        *self = Self::open(self.machine.clone(), self.partition.config(), self.partition.leader_epoch()).await;
        self.elect(leader);
    }

    /// Releases the log and adopts it, as a move to another core does.
    pub async fn release_and_adopt(&mut self, leader: BrokerId) {
        self.partition.resign();
        self.partition.release().await.unwrap();
        let (spec, replica) = spec(&self.shared, &self.partition.config(), self.partition.leader_epoch());
        self.partition = Partition::new(self.log_dir.adopt(spec).await.unwrap(), replica);
        self.elect(leader);
    }

    pub fn files(&self, suffix: &str) -> Vec<PathBuf> {
        self.machine.paths().into_iter().filter(|path| path.to_str().unwrap().ends_with(suffix)).collect()
    }

    pub async fn wait_until_quiescent(&self) {
        self.partition.replica.changed.until(|| self.partition.is_quiescent()).await;
    }

    /// The offsets that a `read_committed` consumer receives from `from` on, following the rules of Kafka's Java
    /// client. `check` is called with the offset range and the aborted transactions of each response.
    pub async fn consume(
        &self,
        mut from: Offset,
        limit: usize,
        check: impl Fn(Offset, Offset, &[AbortedTxn]),
    ) -> Vec<Offset> {
        let (mut consumed, mut listed) = (Vec::new(), Vec::new());
        while from < self.partition.last_stable_offset() {
            let reading = match self.partition.read_stable(from, limit, true, &mut listed).await {
                Err(ReadError::Deleted) if from < self.partition.log_start_offset() => {
                    from = self.partition.log_start_offset();
                    continue;
                }
                other => other.unwrap(),
            };
            check(from, reading.next, &listed);
            let mut skipped = Set::<ProducerId>::default();
            for (header, batch) in reading.parts.iter().flat_map(|part| record::batches(part)) {
                skipped.extend(listed.extract_if(.., |it| it.first < header.next_offset()).map(|it| it.producer));
                if let Some(marker) = Marker::read(batch) {
                    skipped.retain(|&producer| marker.is_commit || producer != marker.producer);
                } else if !header.producer().is_some_and(|it| it.is_transactional && skipped.contains(&it.id)) {
                    record::for_each_record(batch, |it| consumed.extend((it.offset >= from).then_some(it.offset)))
                        .unwrap();
                }
            }
            assert!(reading.next > from);
            from = reading.next;
        }
        consumed
    }
}

pub fn delayed_produce(ack_level: AckLevel) -> Rc<DelayedProduce> {
    DelayedProduce::new(ack_level, Budget::new(1).charge(0), 0)
}

pub async fn ack_errors(delayed_produce: &DelayedProduce) -> Vec<(usize, AckError)> {
    std::future::poll_fn(|cx| delayed_produce.poll_errors(cx)).await
}
