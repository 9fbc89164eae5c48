//! How a thread that is no shard asks the shards of its node.
#![allow(clippy::disallowed_methods, reason = "only threads outside the shards wait here, on the real clock")]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::census::Census;
use super::sheet::{self, NodeFacts};
use crate::model::ShardId;

/// A shard that takes longer over an answer is stuck.
const PATIENCE: Duration = Duration::from_secs(2);
/// Beyond it a shard counts as not having answered.
const QUESTIONS_MAX: usize = 16;

pub enum Question {
    /// Whether the controller counts the node as live.
    IsLive(flume::Sender<bool>),
    Census(flume::Sender<Box<Census>>),
}

#[derive(Default)]
pub struct Registry {
    shards: Mutex<BTreeMap<ShardId, flume::Sender<Question>>>,
    /// Each shard's last census stands in for one that is late, so that no sum over the shards ever falls.
    latest: Mutex<BTreeMap<ShardId, Box<Census>>>,
    is_serving: AtomicBool,
    shows_names: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}

impl Registry {
    /// The shard must answer for as long as it keeps the receiver.
    pub fn enrol(&self, shard: ShardId) -> flume::Receiver<Question> {
        let (sender, receiver) = flume::bounded(QUESTIONS_MAX);
        lock(&self.shards).insert(shard, sender);
        receiver
    }

    /// From when the node is ready until it is told to stop.
    pub fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, Ordering::Relaxed);
    }

    /// Whether a scrape has the series that are labelled with the names of topics and groups.
    pub fn set_shows_names(&self, shows_names: bool) {
        self.shows_names.store(shows_names, Ordering::Relaxed);
    }

    fn ask<T>(&self, question: fn(flume::Sender<T>) -> Question) -> BTreeMap<ShardId, Option<T>> {
        let ask = |(&shard, questions): (&ShardId, &flume::Sender<Question>)| {
            let (sender, answer) = flume::bounded(1);
            _ = questions.try_send(question(sender));
            (shard, answer)
        };
        let answers: Vec<_> = lock(&self.shards).iter().filter(|it| !it.1.is_disconnected()).map(ask).collect();
        let deadline = Instant::now() + PATIENCE;
        answers.into_iter().map(|(shard, answer)| (shard, answer.recv_deadline(deadline).ok())).collect()
    }

    /// A node that is starting, stopping or fenced is healthy all the same: a restart would not help it.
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
        self.ask(Question::IsLive).into_iter().try_fold(true, |all, (shard, is_live)| {
            Ok(is_live.ok_or_else(|| format!("core {shard} has not answered for {PATIENCE:?}"))? && all)
        })
    }

    /// In Prometheus's text format.
    pub fn scrape(&self, resident_bytes: u64) -> String {
        let (mut latest, mut answered) = (lock(&self.latest), Vec::new());
        for (shard, census) in self.ask(Question::Census) {
            answered.push((shard, census.is_some()));
            latest.extend(census.map(|census| (shard, census)));
        }
        if !self.shows_names.load(Ordering::Relaxed) {
            latest.values_mut().for_each(|census| census.remove_names());
        }
        let is_ready = answered.iter().all(|it| it.1) && self.readiness().is_ok();
        let cores = latest.iter().map(|(&shard, census)| (shard, &**census)).collect();
        sheet::render(&NodeFacts { is_ready, resident_bytes, answered, cores })
    }
}

#[test]
fn a_scrape_names_topics_and_groups_only_if_it_may() {
    let registry = Registry::default();
    let (ends, committed) = (vec![("payroll".parse().unwrap(), 0, 7)], vec![("audit".into(), "payroll".into(), 0, 5)]);
    let shows = |shows_names| {
        let census = Census { ends: ends.clone(), committed: committed.clone(), groups: 1, ..Census::default() };
        lock(&registry.latest).insert(ShardId(0), Box::new(census));
        registry.set_shows_names(shows_names);
        let scrape = registry.scrape(0);
        ["payroll", "audit", "ringmill_groups 1"].map(|text| scrape.contains(text))
    };
    assert_eq!([shows(true), shows(false)], [[true; 3], [false, false, true]]);
}
