//! Tests of the driver and controller on the simulator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::*;
use crate::cluster::controller::{BrokerHeartbeat, ControllerError, METADATA_TOPIC};
use crate::cluster::controller::{
    BrokerRegistration, ConfigChange, ConfigOp, ConfigResource, CreatedTopic, NewPartitions, NewTopic, TopicKey,
};
use crate::cluster::metadata::Image;
use crate::cluster::metadata::{BrokerState, Node, Topic};
use crate::config::Config;
use crate::host::Host;
use crate::host::mailbox::{self, Subscriber};
use crate::model::{BrokerId, LeaderEpoch, NodeId, PartitionId};
use crate::testing::sim::{Machine, World};

/// A registered node, as one of its shards sees it.
struct Running {
    client: ControllerClient,
    images: Subscriber<Arc<Image>>,
    image: Arc<Image>,
}

fn node(id: i32, cores: u16) -> Node {
    Node { id: NodeId(id), cores, ..Node::default() }
}

impl Running {
    /// Cuts the power first.
    async fn start(machine: &Machine, cores: u16, settings: &[&str]) -> Self {
        machine.cut_power();
        Self::on(&machine.boot().host(), cores, settings).await
    }

    async fn on(host: &Host, cores: u16, settings: &[&str]) -> Self {
        let settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
        let config = Arc::new(Config::load(None, &settings).unwrap().0);
        let security = Arc::new(crate::security::Security::load(host, &config, None).await.unwrap());
        let driver = RaftDriver::open(host, config, security, None, "m").await.unwrap();
        let (client, (publisher, images), image) = (driver.start(Vec::new()), mailbox::latest(), driver.image());
        driver.publish_to(vec![publisher]);
        let node = Node { process: host.random_uuid(), ..node(1, cores) };
        let broker_epoch = client.register(BrokerRegistration { node, previous_broker_epoch: None }).await.unwrap();
        driver
            .heartbeat(BrokerHeartbeat { node: NodeId(1), broker_epoch, wanted_state: BrokerState::Unfenced })
            .await
            .unwrap();
        Self { client, images, image }
    }

    fn image(&mut self) -> Arc<Image> {
        self.image = self.images.take().unwrap_or_else(|| self.image.clone());
        self.image.clone()
    }

    fn topic(&mut self, name: &str) -> Arc<Topic> {
        self.image().topic(name).expect("the topic has been published").clone()
    }

    async fn create(&self, topic: NewTopic) -> Result<CreatedTopic, ControllerError> {
        self.client.create_topics(vec![topic], false).await?.remove(0)
    }
}

fn scenario(scenario: impl AsyncFnOnce(&Machine)) {
    let world = World::new(1);
    world.run(scenario(&world.machine("m")));
}

fn topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic { name: name.into(), partitions, replication_factor: -1, assignments: Vec::new(), configs: Vec::new() }
}

fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
    let assignments =
        assignments.iter().map(|&(index, ids)| (index, ids.iter().copied().map(BrokerId::numbered).collect()));
    NewTopic { assignments: assignments.collect(), ..topic("assigned", -1) }
}

fn configured(name: &str, value: Option<&str>) -> NewTopic {
    NewTopic { configs: vec![(name.into(), value.map(Into::into))], ..topic("configured", 1) }
}

fn leaders(topic: &Topic) -> Vec<i32> {
    topic.partitions.iter().map(|partition| partition.leader.unwrap().number()).collect()
}

fn epochs(topic: &Topic) -> Vec<i32> {
    topic.partitions.iter().map(|partition| partition.leader_epoch.0).collect()
}

fn assert_even(image: &Image, cores: u16) {
    let spread = |leaders: Vec<i32>| {
        let led_by = |broker: BrokerId| leaders.iter().filter(|&&leader| leader == broker.number()).count();
        let counts: Vec<_> = node(1, cores).brokers().map(led_by).collect();
        assert_eq!(counts.iter().sum::<usize>(), leaders.len(), "every partition is on a shard that exists");
        assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
    };
    image.topics().for_each(|topic| spread(leaders(topic)));
    spread(image.topics().flat_map(|topic| leaders(topic)).collect());
}

#[test]
fn a_topic_is_published_before_the_reply_and_survives_under_a_new_epoch() {
    for settings in [&[][..], &["metadata.log.max.record.bytes.between.snapshots=1"]] {
        scenario(async |machine| {
            let mut first = Running::start(machine, 2, settings).await;
            let new = NewTopic { partitions: 3, ..configured("flush.messages", Some(" 1 ")) };
            let created = first.create(new).await.unwrap();
            let before = first.topic("configured");
            assert_eq!((created.id, created.partitions, created.replication_factor), (before.id, 3, 1));
            assert_eq!((leaders(&before), epochs(&before)), (vec![1, 10_001, 1], vec![0; 3]));

            let mut second = Running::start(machine, 2, settings).await;
            let after = second.topic("configured");
            assert_eq!((after.id, leaders(&after), epochs(&after)), (before.id, leaders(&before), vec![1; 3]));
            assert_eq!(after.configs, [("flush.messages".into(), "1".into())].into());
            assert_eq!(second.image().cluster_id(), first.image().cluster_id());
        });
    }
}

#[test]
fn a_snapshot_rebuilds_the_same_image_and_keeps_the_log_short() {
    scenario(async |machine| {
        let mut running = Running::start(machine, 3, &["metadata.log.max.record.bytes.between.snapshots=40000"]).await;
        let used = machine.used_bytes();
        for index in 0..300 {
            running.create(topic(&format!("a.b-{index}"), 2)).await.unwrap();
            running.client.allocate_producer_ids().await.unwrap();
        }
        assert_eq!(machine.used_bytes(), used);
        running.client.delete_topics(vec![TopicKey { name: Some("a.b-0".into()), id: None }]).await.unwrap();
        running
            .client
            .add_partitions(vec![NewPartitions { name: "a.b-1".into(), count: 5, assignments: None }], false)
            .await
            .unwrap();
        let edits = vec![("compression.type".into(), ConfigOp::Set("lz4".into()))];
        let alterations =
            [ConfigResource::Cluster, ConfigResource::Node(NodeId(1)), ConfigResource::Topic("a.b-2".into())]
                .map(|subject| ConfigChange { subject, replaces: true, edits: edits.clone() });
        assert_eq!(running.client.alter_settings(alterations.into(), false).await.unwrap(), [Ok(()), Ok(()), Ok(())]);
        let mut rebuilt = Image::default();
        running.image().snapshot().for_each(|record| rebuilt.replay(record));
        assert_eq!(rebuilt, *running.image());
    });
}

#[test]
fn defaults_assignments_and_validate_only() {
    scenario(async |machine| {
        let mut running = Running::start(machine, 2, &["num.partitions=5"]).await;
        let tried = running.client.create_topics(vec![topic("plain", -1)], true).await.unwrap();
        assert_eq!(tried[0].as_ref().unwrap().partitions, 5);
        assert!(running.image().topic("plain").is_none());
        running.create(assigned(&[(2, &[1]), (0, &[10_001]), (1, &[10_001])])).await.unwrap();
        assert_eq!(leaders(&running.topic("assigned")), [10_001, 10_001, 1]);
    });
}

#[test]
fn every_error_names_its_cause_and_changes_nothing() {
    type Kind = fn(String) -> ControllerError;
    let factor = |replication_factor| NewTopic { replication_factor, ..topic("t", 1) };
    let cases: [(NewTopic, Kind, &str); 21] = [
        (topic("", 1), ControllerError::InvalidTopic, "empty"),
        (topic("a/b", 1), ControllerError::InvalidTopic, "'/'"),
        (topic("a_b", 1), ControllerError::InvalidTopic, "collides with the topic a.b"),
        (topic("a.b", 1), ControllerError::TopicExists, "Topic 'a.b' already exists."),
        (topic(METADATA_TOPIC, 1), ControllerError::InvalidRequest, "reserved"),
        (topic("t", 0), ControllerError::InvalidPartitions, "not 0"),
        (topic("t", -2), ControllerError::InvalidPartitions, "not -2"),
        (topic("t", i32::MAX), ControllerError::Policy, "one request may create 10000"),
        (topic("t", 8192), ControllerError::Policy, "more than 4096 partitions"),
        (factor(0), ControllerError::InvalidReplicationFactor, "not 0"),
        (factor(2), ControllerError::InvalidReplicationFactor, "count as one"),
        (NewTopic { partitions: 1, ..assigned(&[(0, &[1])]) }, ControllerError::InvalidRequest, "must both be -1"),
        (assigned(&[(1, &[1])]), ControllerError::InvalidAssignment, "numbered from 0"),
        (assigned(&[(0, &[1]), (0, &[1])]), ControllerError::InvalidAssignment, "each once"),
        (assigned(&[(0, &[])]), ControllerError::InvalidAssignment, "at least 1"),
        (assigned(&[(0, &[20_001])]), ControllerError::InvalidAssignment, "no broker 20001"),
        (assigned(&[(0, &[-1])]), ControllerError::InvalidAssignment, "no broker -1"),
        (assigned(&[(0, &[1, 10_001])]), ControllerError::InvalidAssignment, "two replicas are on node 1"),
        (configured("segment.bytes", None), ControllerError::InvalidConfig, "cannot be null"),
        (configured("segment.bytes", Some("many")), ControllerError::InvalidConfig, "segment.bytes"),
        (configured("no.such.setting", Some("1")), ControllerError::InvalidConfig, "no.such.setting"),
    ];
    scenario(async |machine| {
        let mut running = Running::start(machine, 2, &["core.memory.bytes=67108864"]).await;
        running.create(topic("a.b", 1)).await.unwrap();
        let before = (running.image(), machine.stats().writes);
        for (new, kind, cause) in cases {
            let error = running.create(new).await.unwrap_err();
            assert!(error == kind(error.to_string()) && error.to_string().contains(cause), "{cause}: {error:?}");
        }
        assert_eq!((running.image(), machine.stats().writes), before);

        let mixed = vec![topic("twice", 1), topic("once", 1), topic("twice", 1)];
        let results = running.client.create_topics(mixed, false).await.unwrap();
        assert!(matches!(
            results[..],
            [Err(ControllerError::InvalidRequest(_)), Ok(_), Err(ControllerError::InvalidRequest(_))]
        ));
        machine.cut_power();
        assert_eq!(running.client.allocate_producer_ids().await, Err(ControllerError::Stopping));
    });
}

#[test]
fn requests_that_wait_together_share_a_commit_and_see_each_other() {
    scenario(async |machine| {
        let running = Running::start(machine, 2, &[]).await;
        let writes = machine.stats().writes;
        let results = join_all((0..20).map(|index| running.create(topic(&format!("t{}", index / 2), 1)))).await;
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 10);
        assert_eq!(machine.stats().writes - writes, 2, "one frame and one superblock");
    });
}

#[test]
fn a_failed_write_rejects_its_whole_batch_and_a_retry_succeeds() {
    scenario(async |machine| {
        let mut running = Running::start(machine, 2, &[]).await;
        machine.fail_writes(true);
        let results = join_all([topic("t", 1), topic("t", 1)].map(|new| running.create(new))).await;
        assert!(
            matches!(results[..], [Err(ControllerError::Storage(_)), Err(ControllerError::Storage(_))]),
            "{results:?}"
        );
        assert!(matches!(running.client.allocate_producer_ids().await, Err(ControllerError::Storage(_))));
        assert!(running.image().topic("t").is_none());
        machine.fail_writes(false);
        let created = running.create(topic("t", 1)).await.unwrap();
        assert_eq!(Running::start(machine, 2, &[]).await.topic("t").id, created.id);
    });
}

#[test]
fn a_full_disk_stops_new_topics_but_not_ids_epochs_or_startups() {
    scenario(async |machine| {
        let running = Running::start(machine, 2, &[]).await;
        let partition = PartitionId { topic: running.create(topic("t", 2)).await.unwrap().id, index: 1 };
        machine.set_capacity(Some(0));
        let mut error = None;
        for index in 0..100 {
            error = running.create(topic(&format!("more-{index}"), 1)).await.err();
        }
        assert!(matches!(error, Some(ControllerError::Storage(_))));
        for epoch in 0..600 {
            running.client.allocate_producer_ids().await.unwrap();
            running.client.bump_leader_epoch(partition, LeaderEpoch(epoch)).await.unwrap();
        }
        running.client.bump_leader_epoch(partition, LeaderEpoch(0)).await.unwrap();
        for _ in 0..199 {
            Running::start(machine, 2, &[]).await;
        }
        let mut running = Running::start(machine, 2, &[]).await;
        assert_eq!(epochs(&running.topic("t")), [200, 800]);
        machine.set_capacity(None);
        running.create(topic("last", 1)).await.unwrap();
    });
}

#[test]
fn a_full_disk_lets_topics_be_deleted_and_a_few_settings_be_changed() {
    let shorten = |index| ConfigChange {
        subject: ConfigResource::Topic(format!("t{index}")),
        replaces: false,
        edits: vec![("retention.ms".into(), ConfigOp::Set("1".into()))],
    };
    scenario(async |machine| {
        let running = Running::start(machine, 2, &[]).await;
        let topics = (0..2000).map(|index| topic(&format!("t{index}"), 1));
        running.client.create_topics(topics.chain([topic("t", 1)]).collect(), false).await.unwrap();
        machine.set_capacity(Some(0));
        while running.create(topic(&machine.stats().writes.to_string(), 1)).await.is_ok() {}
        for (indexes, passes) in [(0..1000, true), (1000..2000, false)] {
            let results = running.client.alter_settings(indexes.map(shorten).collect(), false).await;
            assert_eq!(results.is_ok_and(|results| results.iter().all(Result::is_ok)), passes);
        }
        let deleted = running.client.delete_topics(vec![TopicKey { name: Some("t".into()), id: None }]).await;
        let id = deleted.unwrap().remove(0).unwrap().id;
        let image = Running::start(machine, 2, &[]).await.image();
        assert!(image.topic("t").is_none() && image.was_deleted(id) && !image.has_evicted_deletions());
    });
}

#[test]
fn power_cuts_at_random_points_lose_no_topic_and_repeat_no_producer_id_or_epoch() {
    let mut topics_checked = 0;
    for seed in 0..60 {
        let world = World::new(seed);
        let (machine, mut random) = (world.machine("m"), world.rng());
        let (mut topics, mut next_id) = (BTreeMap::<String, _>::new(), 0);
        for _ in 0..10 {
            let host = machine.boot().host();
            let end = host.now() + Duration::from_micros(random.u64(..40_000));
            let work = async {
                let settings = ["metadata.log.max.record.bytes.between.snapshots=20000"];
                let mut running = Running::on(&host, random.u16(1..4), &settings).await;
                for (name, (id, epoch)) in &mut topics {
                    let found = running.topic(name);
                    assert!(found.id == *id && epochs(&found)[0] > *epoch);
                    *epoch = epochs(&found)[0];
                    topics_checked += 1;
                }
                loop {
                    let ids = running.client.allocate_producer_ids().await.unwrap();
                    assert!(ids.start >= next_id && !ids.is_empty());
                    next_id = ids.end;
                    let name = format!("t{next_id}");
                    topics.insert(name.clone(), (running.create(topic(&name, 2)).await.unwrap().id, 0));
                }
            };
            world.run(host.timeout_at::<()>(end, work));
            machine.cut_power();
        }
    }
    assert!(topics_checked > 1000, "the cuts left time for work");
}

#[test]
fn partitions_stay_even_as_topics_come_and_cores_change() {
    for seed in 0..30 {
        let world = World::new(seed);
        let (machine, mut random) = (world.machine("m"), world.rng());
        world.run(async {
            for start in 0..6 {
                let cores = random.u16(1..=8);
                let mut running = Running::start(&machine, cores, &[]).await;
                assert_even(&running.image(), cores);
                for index in 0..random.u8(..8) {
                    running.create(topic(&format!("t{start}-{index}"), random.i32(1..12))).await.unwrap();
                    assert_even(&running.image(), cores);
                }
            }
        });
    }
}

#[test]
fn a_change_of_cores_moves_only_what_it_must() {
    scenario(async |machine| {
        Running::start(machine, 2, &[]).await.create(topic("t", 6)).await.unwrap();
        let grown = Running::start(machine, 3, &[]).await.topic("t");
        assert_eq!(
            (leaders(&grown), epochs(&grown)),
            (vec![1, 10_001, 1, 10_001, 20_001, 20_001], vec![1, 1, 1, 1, 2, 2])
        );
        let shrunk = Running::start(machine, 2, &[]).await.topic("t");
        assert_eq!(
            (leaders(&shrunk), epochs(&shrunk)),
            (vec![1, 10_001, 1, 10_001, 1, 10_001], vec![2, 2, 2, 2, 4, 4])
        );
        assert!(
            shrunk
                .partitions
                .iter()
                .all(|state| state.replicas[..] == [state.leader.unwrap()] && state.isr == state.replicas)
        );
    });
}
