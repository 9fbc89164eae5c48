//! The randomized test of share groups, with the same clusters and faults as the parent module.

mod consumer;
mod history;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use self::history::{DeadLetter, History, ShareCoverage};
use super::RandomRun;
use super::checker::{Check, Partition};
use super::client::{Client, assert_check};
use super::faults::Faults;
use super::losses::LossModel;
use super::shape::{self, CLUSTERS, PARTITIONS, Shape, one_of};
use super::workload::{Workload, find_coordinator};
use crate::model::TopicId;
use crate::protocol::record;
use crate::server::api::code;
use crate::testing::scenarios::client::{FETCH, bytes_of, fetch_request};
use crate::testing::scenarios::cluster::{Cluster, Role, SECOND, World, for_seeds};
use crate::testing::scenarios::settings::{SET, edit};
use crate::testing::scenarios::share::requests::describe_offsets_request;

const GROUP: &str = "queue";
const SUBSCRIBED: [Partition; 3] = [PARTITIONS[0], PARTITIONS[1], PARTITIONS[3]];
const DEAD_LETTERS: Partition = Partition { topic: "dlq.queue", index: 0, is_compacted: false };

/// One setting is picked from each row. The lock duration and the delivery count limit are those of [`history`].
const SETTINGS: [&[&str]; 8] = [
    &["group.share.min.record.lock.duration.ms=1000"],
    &["group.share.record.lock.duration.ms=1000"],
    &["group.share.delivery.count.limit=3"],
    &["group.share.min.heartbeat.interval.ms=300"],
    &["group.share.heartbeat.interval.ms=300"],
    &["group.share.min.session.timeout.ms=2000"],
    &["group.share.session.timeout.ms=2000"],
    &["group.share.partition.max.record.locks=100", "group.share.partition.max.record.locks=2000"],
];

/// State shared by the consumers of a run.
#[derive(Default)]
struct ShareRunState {
    history: RefCell<History>,
    topic_ids: BTreeMap<&'static str, TopicId>,
    is_ending: Cell<bool>,
}

impl ShareRunState {
    fn topic_id(&self, partition: Partition) -> TopicId {
        self.topic_ids[partition.topic]
    }

    fn partition(&self, topic: TopicId, index: i32) -> Partition {
        SUBSCRIBED.into_iter().find(|&it| self.topic_id(it) == topic && it.index == index).expect("it is subscribed")
    }
}

async fn create_group(cluster: &Cluster, copies: bool) -> ShareRunState {
    cluster.create(DEAD_LETTERS.topic, 1, &[("errors.deadletterqueue.group.enable", "true")]).await;
    let (mut link, mut state) = (cluster[cluster.brokers()[0]].connect(0).await, ShareRunState::default());
    for (key, value) in [
        ("share.auto.offset.reset", "earliest"),
        ("errors.deadletterqueue.topic.name", DEAD_LETTERS.topic),
        ("errors.deadletterqueue.copy.record.enable", &copies.to_string()),
    ] {
        edit(&mut link, (32, GROUP), key, SET, value).await;
    }
    for Partition { topic, .. } in SUBSCRIBED {
        state.topic_ids.insert(topic, link.describe(topic).await.topic_id);
    }
    // Until every node has the settings.
    cluster.pause(SECOND / 2).await;
    state
}

/// The start offset of each partition, once the group has no lag.
async fn final_offsets(client: &mut Client, shared: &ShareRunState) -> Result<Vec<(Partition, i64)>, String> {
    let broker = find_coordinator(client, GROUP).await.ok_or("the group has no coordinator")?;
    let response =
        client.call(broker, 1, &describe_offsets_request(GROUP, None)).await.ok_or("no offsets are described")?;
    let described =
        response.groups[0].topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it)));
    let done = described
        .filter(|(_, it)| it.lag == 0)
        .map(|(topic, it)| (shared.partition(topic, it.partition_index), it.start_offset));
    Some(Vec::from_iter(done))
        .filter(|done| done.len() == SUBSCRIBED.len())
        .ok_or_else(|| format!("the group has {response:?}"))
}

/// By topic, partition and offset.
async fn read_dead_letters(client: &mut Client) -> Result<BTreeMap<[String; 3], Vec<DeadLetter>>, String> {
    client.refresh_leader(DEAD_LETTERS, None).await;
    let leader = client.view(DEAD_LETTERS).and_then(|view| view.leader).ok_or("the dead letters have no leader")?;
    let (mut found, mut position) = (BTreeMap::<_, Vec<_>>::new(), 0);
    loop {
        let response = client.call(leader, FETCH, &fetch_request(DEAD_LETTERS.topic, &[(0, position)])).await;
        let data = &response.ok_or("the dead letters' leader does not answer")?.responses[0].partitions[0];
        if data.error_code != code::NONE {
            return Err(format!("the dead letters are answered with {}", data.error_code));
        }
        for (header, batch) in record::batches(bytes_of(data)) {
            position = header.next_offset().0;
            let add = |record: record::Record<'_>| {
                let texts =
                    Vec::from_iter(record.headers().map(|(_, it)| String::from_utf8(it.unwrap().into()).unwrap()));
                let [topic, partition, offset, _, count, message] = texts.try_into().unwrap();
                let letter =
                    DeadLetter { is_rejected: message.contains("rejected"), delivery_count: count.parse().unwrap() };
                found.entry([topic, partition, offset]).or_default().push(letter);
            };
            record::for_each_record(batch, add).unwrap();
        }
        if position >= data.high_watermark {
            return Ok(found);
        }
    }
}

impl RandomRun {
    async fn audit_share_group(&mut self, workload: Workload, shared: &ShareRunState) {
        shared.is_ending.set(true);
        let _ = workload.drain();
        self.await_health().await;
        self.eventually(async |_| workload.drain()).await;
        let ends =
            self.retry_until_ok(Check::NoneSkipped, async |run| final_offsets(&mut run.client, shared).await).await;
        self.recover(workload).await;
        let dead_letters = self.eventually(async |run| read_dead_letters(&mut run.client).await).await;
        // Compaction may remove a record before it is delivered.
        for (partition, end) in ends.into_iter().filter(|(partition, _)| !partition.is_compacted) {
            for offset in 0..end {
                let own = dead_letters.get(&[partition.topic.into(), partition.index.to_string(), offset.to_string()]);
                assert_check(shared.history.borrow_mut().audit(partition, offset, own.map_or(&[], Vec::as_slice)));
            }
        }
    }
}

/// Returns the run's coverage counts, and a digest of everything that happened in it.
fn run(seed: u64, clusters: &[&'static [Role]]) -> (ShareCoverage, u64) {
    let world = World::new(seed);
    let mut rng = world.rng();
    let mut shape = Shape::draw(&mut rng, clusters);
    shape.settings.extend(SETTINGS.map(|row| one_of(&mut rng, row)));
    tracing::info!("seed {seed}: {shape:?}");
    let cluster = shape.build(&world, &mut rng);
    let client = Client::new(world.host(), cluster.brokers(), Rc::default());
    let mut run =
        RandomRun { cluster, faults: Faults::new(world.rng(), LossModel::new(shape.syncs_everything)), client };
    let coverage = world.run(async {
        run.cluster.start().await;
        shape::create_topics(&run.cluster, &mut rng).await;
        let shared = Rc::new(create_group(&run.cluster, rng.bool()).await);
        let workload = Workload::producers_only(&world, &run.client, SUBSCRIBED);
        (0..rng.usize(1..=5))
            .for_each(|name| workload.spawn(|client| consumer::supervise(client, shared.clone(), name)));
        run.faults.inject_for(&mut run.cluster, &workload, &mut run.client, rng.u32(3..=8) * SECOND).await;
        run.audit_share_group(workload, &shared).await;
        shared.history.borrow().coverage
    });
    (coverage, world.random())
}

/// Asserts that the consumers made progress, because passing checks mean little otherwise.
fn assert_busy(runs: &[(ShareCoverage, u64)]) {
    let mean = |count: fn(&ShareCoverage) -> usize| {
        runs.iter().map(|(it, _)| count(it)).sum::<usize>() as f64 / runs.len() as f64
    };
    let (deliveries, redeliveries, confirmed) =
        (mean(|it| it.deliveries), mean(|it| it.redeliveries), mean(|it| it.confirmed));
    let (locks, dead_letters) = (mean(|it| it.locks), mean(|it| it.dead_letters));
    println!(
        "{} seeds passed, with on average {deliveries:.0} deliveries, {redeliveries:.0} of them repeated, {confirmed:.0} \
         records confirmed as finished, {locks:.0} locks compared and {dead_letters:.0} dead letters",
        runs.len()
    );
    // With only a few seeds, all of them may be quiet.
    assert!(runs.len() < 20 || redeliveries > 10.0 && confirmed > 100.0 && locks > 100.0 && dead_letters > 5.0);
}

#[test]
fn share_groups_keep_their_promises() {
    assert_busy(&for_seeds(0..24, |seed| run(seed, CLUSTERS)));
}

#[test]
fn share_groups_on_a_lone_node_keep_their_promises() {
    assert_busy(&for_seeds(0..24, |seed| run(seed, &[&[Role::Both]])));
}

#[test]
fn a_seed_of_share_groups_replays_exactly() {
    for [first, second] in for_seeds(0..2, |seed| [run(seed, CLUSTERS), run(seed, CLUSTERS)]) {
        assert_eq!(first, second);
    }
}
