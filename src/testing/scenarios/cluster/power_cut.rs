//! Every machine loses power, and one never returns.

use super::replication::{N1, N2, N3};
use super::*;
use crate::model::NodeId;
use crate::protocol::wire::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};
use crate::testing::scenarios::client::{PRODUCE, produce_request};

const FSYNC: (&str, &str) = ("flush.messages", "1");
const MILLISECOND: Duration = Duration::from_millis(1);

fn for_clusters(seeds: u64, roles: &[Role], body: impl AsyncFn(&mut Cluster) + Sync) {
    for_seeds(0..seeds, |seed| {
        let world = World::new(seed);
        let mut cluster = Cluster::new(&world, roles, &[]);
        world.run(async {
            cluster.start().await;
            body(&mut cluster).await;
        });
    });
}

/// Writes `count` more values to `t`, some of which go through the journal.
async fn write(cluster: &Cluster, texts: &mut Vec<String>, count: usize) {
    for _ in 0..count {
        texts.push(format!("{},", texts.len()).repeat([1, 2000, 20_000][texts.len() % 3]));
        cluster.produce("t", batch(&[texts.last().unwrap()])).await.unwrap();
    }
}

async fn set_flush_messages(cluster: &Cluster, value: &str) {
    let configs = vec![AlterableConfig { name: FSYNC.0.into(), config_operation: 0, value: Some(value.into()) }];
    let resources = vec![AlterConfigsResource { resource_type: 2, resource_name: "t".into(), configs }];
    let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
    assert_eq!(cluster.ask(1, 1, &request).await.unwrap().responses[0].error_code, code::NONE);
}

/// Cuts the power in the middle of a write, and starts all nodes but `lost`. Returns once `lost` is fenced.
async fn cut_power_and_lose(cluster: &mut Cluster, lost: NodeId) {
    let mut link = cluster.leader_link("t", 0).await;
    link.send(PRODUCE, &produce_request("t", 0, batch(&["x".repeat(9000)]))).await.unwrap();
    cluster.pause(MILLISECOND * cluster.world.rng().u32(..20) / 10).await;
    let nodes = cluster.nodes();
    nodes.iter().for_each(|&node| cluster[node].cut_power());
    let survivors = Vec::from_iter(nodes.into_iter().filter(|&node| node != lost));
    survivors.iter().for_each(|&node| cluster[node].boot());
    for node in survivors {
        cluster[node].await_ready().await.unwrap();
    }
    cluster.pause(15 * SECOND).await;
}

async fn has_leader(cluster: &Cluster) -> bool {
    cluster.view(cluster.reachable_brokers()[0], "t", 0).await.unwrap().leader_id >= 0
}

async fn expect_resumed_without_loss(cluster: &Cluster, texts: &[String]) {
    cluster.produce("t", batch(&["after"])).await.unwrap();
    assert!(cluster.texts("t").await.starts_with(texts));
}

#[test]
fn a_topic_that_fsyncs_resumes_by_itself() {
    for_clusters(30, &[Role::Both; 3], async |cluster| {
        let (mut texts, lost) = (Vec::new(), NodeId(cluster.world.rng().i32(1..=3)));
        cluster.place("t", &[&[1, 2, 3]], &[FSYNC]).await;
        cluster.pause(SECOND).await;
        write(cluster, &mut texts, 8).await;
        cut_power_and_lose(cluster, lost).await;
        expect_resumed_without_loss(cluster, &texts).await;
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
    });
}

#[test]
fn a_topic_whose_setting_has_just_changed_resumes_only_if_it_has_lost_nothing() {
    for_clusters(40, &[Role::Both; 3], async |cluster| {
        let (mut texts, mut random) = (Vec::new(), cluster.world.rng());
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        for value in ["1", "1000", "1", "1000"].into_iter().take(random.usize(1..=4)) {
            write(cluster, &mut texts, 4).await;
            set_flush_messages(cluster, value).await;
            cluster.pause(MILLISECOND * random.u32(..500) * random.u32(..2)).await;
            write(cluster, &mut texts, random.usize(..2) * 4).await;
        }
        cut_power_and_lose(cluster, N1).await;
        if has_leader(cluster).await {
            expect_resumed_without_loss(cluster, &texts).await;
        }
    });
}

#[test]
fn the_setting_takes_effect_on_an_existing_topic_and_ends_again() {
    for (values, resumes) in [(&["1"][..], true), (&["1", "1000"], false)] {
        for_clusters(3, &[Role::Both; 3], async |cluster| {
            let mut texts = Vec::new();
            cluster.place("t", &[&[1, 2, 3]], &[]).await;
            write(cluster, &mut texts, 8).await;
            for value in values {
                set_flush_messages(cluster, value).await;
                cluster.pause(SECOND / 2).await;
            }
            cut_power_and_lose(cluster, N1).await;
            assert_eq!(has_leader(cluster).await, resumes);
            if resumes {
                expect_resumed_without_loss(cluster, &texts).await;
            }
        });
    }
}

#[test]
fn a_replica_that_has_just_joined_the_isr_has_fsynced_what_it_copied() {
    for_clusters(12, &[Role::Broker, Role::Broker, Role::Broker, Role::Controller], async |cluster| {
        let mut texts = Vec::new();
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster[N3].kill();
        write(cluster, &mut texts, 8).await;
        set_flush_messages(cluster, "1").await;
        cluster.start().await;
        cluster.await_full_isr("t", 0).await;
        [N3, N2, N1].into_iter().for_each(|node| cluster[node].cut_power());
        cluster.pause(15 * SECOND).await;
        cluster[N3].start().await;
        cluster.pause(15 * SECOND).await;
        // Node 3 leads if it had made its promise, and an empty node 2 then copies from it.
        if has_leader(cluster).await {
            cluster[N2].wipe();
            cluster[N2].start().await;
            expect_resumed_without_loss(cluster, &texts).await;
        }
    });
}

#[test]
fn any_other_topic_waits_until_an_operator_goes_on_with_the_longest_log() {
    for_clusters(4, &[Role::Broker, Role::Broker, Role::Broker, Role::Controller], async |cluster| {
        let mut texts = Vec::new();
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster[N2].kill();
        write(cluster, &mut texts, 8).await;
        cluster.pause(2 * SECOND).await;
        [N1, N3].into_iter().for_each(|node| cluster[node].cut_power());
        cluster[N2].start().await;
        cluster.pause(30 * SECOND).await;
        // The election is requested before node 3 has reported its log.
        cluster[N3].start().await;
        assert!(!has_leader(cluster).await);
        cluster.elect_uncleanly().await;
        assert_eq!(cluster.leader("t", 0).await, N3);
        expect_resumed_without_loss(cluster, &texts).await;
    });
}
