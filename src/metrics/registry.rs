//! Lets a thread outside the shards, such as the metrics server, query every shard of the node.
#![allow(clippy::disallowed_methods, reason = "only threads outside the shards wait here, on the real clock")]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::exposition::{self, NodeSnapshot};
use super::snapshot::MetricsSnapshot;
use crate::model::ShardId;

/// A shard that takes longer than this to respond is stuck.
const TIMEOUT: Duration = Duration::from_secs(2);
/// When a shard has this many queries queued, a further one counts as unanswered.
const QUERIES_MAX: usize = 16;

pub enum Query {
    /// Whether the node is unfenced.
    IsLive(flume::Sender<bool>),
    Snapshot(flume::Sender<Box<MetricsSnapshot>>),
}

/// Answers the queries that are sent to one shard. Never completes.
pub async fn serve_queries<T>(
    queries: flume::Receiver<Query>,
    is_live: impl Fn() -> bool,
    snapshot: impl AsyncFn() -> MetricsSnapshot,
) -> T {
    while let Ok(query) = queries.recv_async().await {
        match query {
            Query::IsLive(reply) => _ = reply.try_send(is_live()),
            Query::Snapshot(reply) => _ = reply.try_send(Box::new(snapshot().await)),
        }
    }
    std::future::pending().await
}

#[derive(Default)]
pub struct Registry {
    shards: Mutex<BTreeMap<ShardId, flume::Sender<Query>>>,
    /// Each shard's last snapshot replaces one that is late, so that counters summed over shards never decrease.
    latest: Mutex<BTreeMap<ShardId, Box<MetricsSnapshot>>>,
    is_serving: AtomicBool,
    shows_names: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}

impl Registry {
    /// Registers a shard, which must answer queries for as long as it keeps the receiver.
    pub fn register(&self, shard: ShardId) -> flume::Receiver<Query> {
        let (sender, receiver) = flume::bounded(QUERIES_MAX);
        lock(&self.shards).insert(shard, sender);
        receiver
    }

    /// For the simulator, which cannot block.
    #[cfg(test)]
    pub async fn snapshot_of(&self, shard: ShardId) -> Box<MetricsSnapshot> {
        let (reply, snapshot) = flume::bounded(1);
        assert!(lock(&self.shards)[&shard].try_send(Query::Snapshot(reply)).is_ok());
        snapshot.recv_async().await.expect("the shard is serving")
    }

    /// True from the end of startup until shutdown begins.
    pub fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, Ordering::Relaxed);
    }

    /// Sets whether scrapes include the series that are labelled with topic and group names.
    pub fn set_shows_names(&self, shows_names: bool) {
        self.shows_names.store(shows_names, Ordering::Relaxed);
    }

    fn query_all<T>(&self, query: fn(flume::Sender<T>) -> Query) -> BTreeMap<ShardId, Option<T>> {
        let query_all = |(&shard, queries): (&ShardId, &flume::Sender<Query>)| {
            let (sender, answer) = flume::bounded(1);
            _ = queries.try_send(query(sender));
            (shard, answer)
        };
        let answers: Vec<_> = lock(&self.shards).iter().filter(|it| !it.1.is_disconnected()).map(query_all).collect();
        let deadline = Instant::now() + TIMEOUT;
        answers.into_iter().map(|(shard, answer)| (shard, answer.recv_deadline(deadline).ok())).collect()
    }

    /// A node that is starting, stopping or fenced is still healthy: a restart would not help it.
    pub fn health(&self) -> Result<(), String> {
        self.is_live().map(drop)
    }

    pub fn readiness(&self) -> Result<(), String> {
        match self.is_live()? {
            _ if !self.is_serving.load(Ordering::Relaxed) => Err("the node is starting or stopping".into()),
            false => Err("the controller has fenced the node".into()),
            true => Ok(()),
        }
    }

    fn is_live(&self) -> Result<bool, String> {
        self.query_all(Query::IsLive).into_iter().try_fold(true, |all, (shard, is_live)| {
            Ok(is_live.ok_or_else(|| format!("core {shard} has not answered for {TIMEOUT:?}"))? && all)
        })
    }

    /// Renders all metrics in Prometheus's text format.
    pub fn scrape(&self, resident_bytes: u64) -> String {
        let (mut latest, mut answered) = (lock(&self.latest), Vec::new());
        for (shard, snapshot) in self.query_all(Query::Snapshot) {
            answered.push((shard, snapshot.is_some()));
            latest.extend(snapshot.map(|snapshot| (shard, snapshot)));
        }
        if !self.shows_names.load(Ordering::Relaxed) {
            latest.values_mut().for_each(|snapshot| snapshot.remove_names());
        }
        let is_ready = answered.iter().all(|it| it.1) && self.readiness().is_ok();
        let cores = latest.iter().map(|(&shard, snapshot)| (shard, &**snapshot)).collect();
        exposition::render(&NodeSnapshot { is_ready, resident_bytes, answered, cores })
    }
}

#[test]
fn a_scrape_names_topics_and_groups_only_if_it_may() {
    let registry = Registry::default();
    let (ends, committed) = (vec![("payroll".parse().unwrap(), 0, 7)], vec![("audit".into(), "payroll".into(), 0, 5)]);
    let shows = |shows_names| {
        let snapshot = MetricsSnapshot {
            high_watermarks: ends.clone(),
            committed_offsets: committed.clone(),
            groups: 1,
            ..MetricsSnapshot::default()
        };
        lock(&registry.latest).insert(ShardId(0), Box::new(snapshot));
        registry.set_shows_names(shows_names);
        let scrape = registry.scrape(0);
        ["payroll", "audit", "ringmill_groups 1"].map(|text| scrape.contains(text))
    };
    assert_eq!([shows(true), shows(false)], [[true; 3], [false, false, true]]);
}
