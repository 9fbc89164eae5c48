//! The memory that forwarded work holds, and who waits for it.

use futures_util::future::join_all;

use super::*;
use crate::model::{NodeId, ShardId};
use crate::protocol::wire::fetch::FetchRequest;
use crate::testing::scenarios::client::{FETCH, PRODUCE, fetch_request, frame_of, produce_request};
use crate::testing::scenarios::cluster::harness::{Cluster, Role, node_of};
use crate::testing::scenarios::txn_producer::TxnProducer;

#[test]
fn cores_whose_own_clients_fill_their_budgets_still_append_for_each_other() {
    scenario(&BOTH_VIEWS, async |server| {
        server.create("t", 3, &[]).await;
        let frames = (0..900).flat_map(|number| frame_of(PRODUCE, &produce_request("t", number % 3, batch(&["x"]))));
        let (frames, host) = (Vec::from_iter(frames), server.host());
        let flood = async |mut link: TestConnection| {
            link.write(&frames).await.unwrap();
            for _ in 0..900 {
                assert_eq!(link.acknowledgement().await.unwrap().error_code, code::NONE);
            }
        };
        let links = join_all((0..24).map(|_| server.connect(0))).await;
        host.timeout_at(host.now() + 60 * SECOND, join_all(links.into_iter().map(flood))).await.expect("a deadlock");
    });
}

#[test]
fn requests_behind_one_that_waits_for_its_coordinator_do_not_hold_up_other_producers() {
    let world = World::new(1);
    let settings = ["advertised.brokers=nodes", "cores=2"];
    let mut cluster = Cluster::new(&world, &[Role::Both; 3], &settings);
    world.run(async {
        cluster.start().await;
        let writer = TxnProducer::init(&cluster[NodeId(1)], "w", true).await;
        let coordinator = node_of(writer.coordinator().await.unwrap().0);
        let leader = cluster.nodes().into_iter().find(|&node| node != coordinator).unwrap();
        cluster.place("t", &[&[leader.0], &[leader.0]], &[]).await;
        let mut plain = join_all((0..8).map(|_| cluster[leader].connect(0))).await;
        let mut link = cluster[leader].connect(0).await;
        cluster[coordinator].freeze();

        // Only one of the two partitions is on the core of the connection. The other one's requests are forwarded.
        let forwarded = || crate::metrics::with(|meters| meters.forwarded_requests.get());
        let before = forwarded();
        link.produce_to("t", 1, batch(&["x"])).await.unwrap();
        let index = i32::from(forwarded() > before);
        writer.send(&mut link, "t", &[index], 0).await;
        let request = produce_request("t", index, batch(&[[0; 30_000]]));
        let host = cluster.host();
        host.timeout_at(host.now() + SECOND / 4, link.write(&frame_of(PRODUCE, &request).repeat(100))).await;
        cluster.pause(SECOND / 4).await;
        let began = host.now();
        for link in &mut plain {
            link.produce_to("t", index, batch(&["x"])).await.unwrap();
        }
        assert!(host.now() - began < SECOND, "{:?}", host.now() - began);
    });
}

#[test]
fn other_cores_are_charged_for_watching_a_wide_fetch_and_only_while_it_lasts() {
    scenario(&BOTH_VIEWS, async |server| {
        let mut link = server.connect(0).await;
        link.create_topic("t", 600, &[]).await;
        server.pause(5 * SECOND).await;
        let state_bytes = async || {
            let snapshots = join_all((0..3).map(|core| server.registry.snapshot_of(ShardId(core)))).await;
            snapshots.iter().flat_map(|it| &it.memory_pools).filter(|it| it.0 == "state").map(|it| it.1).sum::<usize>()
        };
        link.fetch_with(&fetch_request("t", &[(0, 0), (1, 0), (2, 0)])).await;
        let (before, all) = (state_bytes().await, Vec::from_iter((0..600).map(|index| (index, 0))));
        link.send(FETCH, &FetchRequest { max_wait_ms: 2000, ..fetch_request("t", &all) }).await.unwrap();
        server.pause(SECOND).await;
        assert!(state_bytes().await > before + 30_000);
        link.receive::<FetchRequest>(FETCH).await.unwrap();
        server.pause(SECOND).await;
        assert!(state_bytes().await <= before);
    });
}
