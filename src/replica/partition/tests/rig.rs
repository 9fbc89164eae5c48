//! One replica on a simulated machine, without a broker around it.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use crate::cluster::metadata::PartitionState;
use crate::config::TopicConfig;
use crate::host::{Budget, Host};
use crate::model::{BrokerId, LeaderEpoch, Offset, PartitionId, ProducerId, Set, ShardId};
use crate::protocol::record::{self, Marker};
use crate::replica::partition::{Assurance, Commons, Doubt, Partition, Progress, Receipt};
use crate::storage::{Aborted, Described, Limits, LogSpec, ReadError, Resources, Store, Tenancy};
use crate::testing::sim::{Machine, Process, World};

pub const ITSELF: BrokerId = BrokerId(1);
pub const OTHER: BrokerId = BrokerId(2);

fn limits() -> Limits {
    Limits {
        direct_bytes: 512,
        run_bytes: 1024,
        journal_file_bytes: 64 << 10,
        journal_files: 4,
        journal_age: Duration::from_secs(5),
        unsnapshotted_bytes: 8 << 10,
        recent_cache_bytes: 16 << 10,
        backlog_cache_bytes: 64 << 10,
        index_cache_bytes: 2 << 10,
        aborts_per_page: 3,
        cleaner_bytes: 256,
        transfer_bytes: 64 << 10,
        open_files: 8,
        tenancy: Tenancy::default(),
    }
}

fn spec(commons: &Rc<Commons>, config: &Rc<TopicConfig>, leader_epoch: LeaderEpoch) -> (LogSpec, Rc<Progress>) {
    let (id, topic) = (PartitionId::default(), "t".parse().unwrap());
    let progress = Progress::new(commons, id, leader_epoch);
    (LogSpec { id, topic, config: config.clone(), leader_epoch, ledger: progress.clone() }, progress)
}

pub struct Rig {
    pub machine: Machine,
    pub process: Process,
    pub partition: Rc<Partition>,
    store: Rc<Store>,
    commons: Rc<Commons>,
}

impl Rig {
    pub async fn new(world: &World, config: TopicConfig, leader: BrokerId) -> Self {
        let rig = Self::open(world.machine("rig"), Rc::new(config), LeaderEpoch(0)).await;
        rig.elect(leader);
        rig
    }

    async fn open(machine: Machine, config: Rc<TopicConfig>, epoch: LeaderEpoch) -> Self {
        let (process, limits, dirs) = (machine.boot(), limits(), [PathBuf::from("/data")]);
        let (host, on_loss) = (process.host(), async |_| false);
        let commons = Commons::new(&host, 100);
        let store = || Store::new(&Resources::new(&host, limits.clone()), &dirs[0], ShardId(0));
        host.ensure_folder(&dirs[0]).await.unwrap();
        let describe = |_| Described::Exists(spec(&commons, &config, epoch).0);
        store().recover_journals(1, &dirs, describe, on_loss).await.unwrap();
        let (store, (spec, progress)) = (store(), spec(&commons, &config, epoch));
        let log = store.open_logs(vec![spec], on_loss).await.unwrap().remove(0);
        store.start().await.unwrap();
        Self { machine, process, partition: Partition::new(log, progress), store, commons }
    }

    pub fn host(&self) -> Host {
        self.process.host()
    }

    /// Under a new epoch. The leader is the only replica in sync.
    pub fn elect(&self, leader: BrokerId) {
        let replicas =
            if leader == ITSELF { [ITSELF].into_iter().collect() } else { [leader, ITSELF].into_iter().collect() };
        let leader_epoch = LeaderEpoch(self.partition.leader_epoch().0 + 1);
        let isr = [leader].into_iter().collect();
        let state = PartitionState { leader: Some(leader), leader_epoch, replicas, isr, ..Default::default() };
        self.partition.assume(self.host().now(), ITSELF, &state);
    }

    pub async fn stop(&self) {
        self.store.stop(vec![self.partition.log().clone()]).await.unwrap();
        self.process.kill();
    }

    /// The process has ended.
    pub async fn start(&mut self, leader: BrokerId) {
        *self = Self::open(self.machine.clone(), self.partition.config(), self.partition.leader_epoch()).await;
        self.elect(leader);
    }

    /// Releases the log and adopts it, as a move to another core does.
    pub async fn change_hands(&mut self, leader: BrokerId) {
        self.partition.resign();
        self.partition.release().await.unwrap();
        let (spec, progress) = spec(&self.commons, &self.partition.config(), self.partition.leader_epoch());
        self.partition = Partition::new(self.store.adopt(spec).await.unwrap(), progress);
        self.elect(leader);
    }

    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        self.machine.paths().into_iter().filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
    }

    pub async fn rest(&self) {
        self.partition.progress.changed.until(|| self.partition.is_at_rest()).await;
    }

    /// What a `read_committed` consumer that starts at `from` is handed, by the rules of Kafka's Java client. `check`
    /// sees the offsets of each reply, and its aborted transactions.
    pub async fn consume(
        &self,
        mut from: Offset,
        limit: usize,
        check: impl Fn(Offset, Offset, &[Aborted]),
    ) -> Vec<Offset> {
        let (mut handed, mut listed) = (Vec::new(), Vec::new());
        while from < self.partition.last_stable() {
            let reading = match self.partition.read_stable(from, limit, true, &mut listed).await {
                Err(ReadError::Deleted) if from < self.partition.start() => {
                    from = self.partition.start();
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
                    record::for_each_record(batch, |it| handed.extend((it.offset >= from).then_some(it.offset)))
                        .unwrap();
                }
            }
            assert!(reading.next > from);
            from = reading.next;
        }
        handed
    }
}

pub fn receipt(assurance: Assurance) -> Rc<Receipt> {
    Receipt::new(assurance, Budget::new(1).charge(0), 0)
}

pub async fn doubts(receipt: &Receipt) -> Vec<(usize, Doubt)> {
    std::future::poll_fn(|cx| receipt.poll_doubts(cx)).await
}
