//! Random faults while topics are created. No acknowledged topic is lost, and all nodes end with the same image.

use super::*;

/// One node at a time is down or wiped, but routes and disks fail anywhere.
async fn inject_fault(cluster: &mut Cluster, random: &mut fastrand::Rng) {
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

async fn clear_faults(cluster: &mut Cluster) {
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

/// Returns the acknowledged topics, and when the run ended.
fn run_with_faults(seed: u64) -> (Vec<String>, crate::host::Instant) {
    let (world, roles) = (World::new(seed), [Role::Both, Role::Both, Role::Both, Role::Broker]);
    let mut cluster =
        Cluster::new(&world, &roles, &["cores=1", "metadata.log.max.record.bytes.between.snapshots=30000"]);
    let (mut random, mut acknowledged) = (world.rng(), Vec::new());
    world.run(async {
        cluster.start().await;
        for round in 0..10 {
            let names = Vec::from_iter((0..6).map(|index| (NodeId(random.i32(1..=4)), format!("t{round}-{index}"))));
            let (before, after) = names.split_at(3);
            let create = async |cluster: &Cluster, names: &[(NodeId, String)]| {
                let results = futures_util::future::join_all(
                    names.iter().map(|(node, name)| cluster.create_through(*node, name)),
                )
                .await;
                Vec::from_iter(
                    names
                        .iter()
                        .zip(results)
                        .filter(|(_, code)| *code == Some(code::NONE))
                        .map(|((_, name), _)| name.clone()),
                )
            };
            // These are in flight when the fault is injected.
            let deadline = cluster.host().now() + Duration::from_micros(random.u64(..4000));
            acknowledged
                .extend(cluster.host().timeout_at(deadline, create(&cluster, before)).await.unwrap_or_default());
            inject_fault(&mut cluster, &mut random).await;
            acknowledged.extend(create(&cluster, after).await);
            cluster.pause(Duration::from_millis(random.choice([0, 50, 3000]).unwrap())).await;
            clear_faults(&mut cluster).await;
        }
        cluster.await_brokers(ONE, &cluster.nodes()).await;
        cluster.pause(15 * SECOND).await;
        let truth = cluster.all_metadata(ONE).await.unwrap();
        for node in cluster.nodes() {
            assert_eq!(cluster.all_metadata(node).await.unwrap().topics, truth.topics);
        }
        let topics = cluster.topics(ONE).await;
        assert!(acknowledged.iter().all(|name| topics.contains(name)));
    });
    (acknowledged, world.host().now())
}

#[test]
fn what_was_acknowledged_is_on_every_node_in_the_end() {
    for_seeds(0..20, |seed| assert!(!run_with_faults(seed).0.is_empty()));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run_with_faults(1), run_with_faults(1));
}
