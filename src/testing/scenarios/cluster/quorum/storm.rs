//! Random faults while topics are created. None that was acknowledged is lost, and all nodes end with the same image.

use super::*;

/// One node at a time is down or wiped, but routes and disks fail anywhere.
async fn strike(cluster: &mut Cluster, random: &mut fastrand::Rng) {
    let pick = |random: &mut fastrand::Rng| NodeId(random.i32(1..=4));
    let (node, other) = (pick(random), pick(random));
    match random.u8(..9) {
        0 => cluster[node].kill(),
        1 => cluster[node].cut_power(),
        2 => cluster[node].freeze(),
        3 => cluster.isolate(node),
        4 => [(node, other), (other, pick(random))]
            .into_iter()
            .filter(|(a, b)| a != b)
            .for_each(|(a, b)| cluster.cut(a, b)),
        5 => [node, other].into_iter().for_each(|node| cluster[node].machine.fail_writes(true)),
        6 => cluster.nodes().into_iter().for_each(|node| cluster[node].cut_power()),
        7 => cluster[node].stop().await,
        _ => {
            let is_whole = |it: &PartitionData| ids(&it.current_voters) == [1, 2, 3] && ids(&it.observers) == [4];
            cluster.await_quorum("all voters", is_whole).await;
            cluster.pause(SECOND).await;
            cluster[node].kill();
            cluster[node].wipe();
        }
    }
}

async fn mend(cluster: &mut Cluster) {
    cluster.heal();
    for node in cluster.nodes() {
        cluster[node].machine.fail_writes(false);
        assert_eq!(cluster[node].is_running().then(|| cluster[node].failure()).flatten(), None);
        if cluster[node].is_running() {
            cluster[node].thaw();
        }
    }
    cluster.start().await;
}

/// What was acknowledged, and when the storm ended.
fn storm(seed: u64) -> (Vec<String>, crate::host::Instant) {
    let (world, roles) = (World::new(seed), [Role::Both, Role::Both, Role::Both, Role::Broker]);
    let mut cluster =
        Cluster::new(&world, &roles, &["cores=1", "metadata.log.max.record.bytes.between.snapshots=30000"]);
    let (mut random, mut promised) = (world.rng(), Vec::new());
    world.run(async {
        cluster.start().await;
        for round in 0..10 {
            let names = Vec::from_iter((0..6).map(|index| (NodeId(random.i32(1..=4)), format!("t{round}-{index}"))));
            let (before, after) = names.split_at(3);
            let create = async |cluster: &Cluster, names: &[(NodeId, String)]| {
                let outcomes = futures_util::future::join_all(
                    names.iter().map(|(node, name)| cluster.create_through(*node, name)),
                )
                .await;
                Vec::from_iter(
                    names
                        .iter()
                        .zip(outcomes)
                        .filter(|(_, code)| *code == Some(code::NONE))
                        .map(|((_, name), _)| name.clone()),
                )
            };
            // These are under way when the fault strikes.
            let deadline = cluster.host().now() + Duration::from_micros(random.u64(..4000));
            promised.extend(cluster.host().until(deadline, create(&cluster, before)).await.unwrap_or_default());
            strike(&mut cluster, &mut random).await;
            promised.extend(create(&cluster, after).await);
            cluster.pause(Duration::from_millis(random.choice([0, 50, 3000]).unwrap())).await;
            mend(&mut cluster).await;
        }
        cluster.await_brokers(ONE, &cluster.nodes()).await;
        cluster.pause(15 * SECOND).await;
        let truth = cluster.everything(ONE).await.unwrap();
        for node in cluster.nodes() {
            assert_eq!(cluster.everything(node).await.unwrap().topics, truth.topics);
        }
        let topics = cluster.topics(ONE).await;
        assert!(promised.iter().all(|name| topics.contains(name)));
    });
    (promised, world.host().now())
}

#[test]
fn what_was_acknowledged_is_on_every_node_in_the_end() {
    for_seeds(0..20, |seed| assert!(!storm(seed).0.is_empty()));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(storm(1), storm(1));
}
