use super::*;
use crate::protocol::wire::api_versions::ApiVersionsRequest;

#[test]
fn a_node_of_another_cluster_is_refused() {
    scenario(3, &[], async |cluster| {
        let node = cluster.add(Role::Both, &[]);
        let pointed_at_us = cluster[node].config.cluster.clone();
        (cluster[node].config.cluster.voters, cluster[node].config.cluster.is_standalone) = (Vec::new(), true);
        cluster[node].start().await;
        cluster[node].stop().await;
        cluster[node].config.cluster = pointed_at_us;
        let failure = cluster[node].try_start().await.unwrap_err();
        assert!(failure.contains("it belongs to cluster") && failure.contains("controller.quorum.voters"), "{failure}");
        assert!(cluster.quorum().await.observers.is_empty());
    });
}

#[test]
fn the_configured_cluster_id_is_the_same_on_every_node_and_never_changes() {
    scenario(3, &["cluster.id=orders", "metadata.log.max.record.bytes.between.snapshots=1"], async |cluster| {
        let unset = cluster.add(Role::Broker, &["cluster.id="]);
        cluster[unset].start().await;
        let metadata = cluster.ask(unset.0, 12, &MetadataRequest::default()).await.unwrap();
        assert_eq!(metadata.cluster_id.as_deref(), Some("orders"));

        let other = cluster.add(Role::Broker, &["cluster.id=billing"]);
        cluster[TWO].stop().await;
        cluster[TWO].config.cluster_id = Some("billing".into());
        for node in [other, TWO] {
            let failure = cluster[node].try_start().await.unwrap_err();
            assert!(failure.contains("is billing, but this cluster's id is orders"), "{failure}");
        }
    });
}

#[test]
fn a_generated_cluster_id_that_clients_may_have_seen_is_kept() {
    scenario(3, &[], async |cluster| {
        let generated = cluster.ask(1, 12, &MetadataRequest::default()).await.unwrap().cluster_id;
        cluster[TWO].stop().await;
        cluster[TWO].config.cluster_id = Some("orders".into());
        assert!(cluster[TWO].try_start().await.unwrap_err().contains("cannot change"));
        cluster[TWO].config.cluster_id = generated;
        cluster[TWO].start().await;
    });
}

#[test]
fn a_taken_id_is_refused_and_its_holder_is_left_alone() {
    scenario_of(&[Role::Both, Role::Both, Role::Both, Role::Broker], &[], async |cluster| {
        let before = cluster.quorum().await;
        for (id, role) in [(1, Role::Both), (2, Role::Both), (3, Role::Both), (4, Role::Broker)] {
            let impostor = cluster.add(role, &[&format!("node.id={id}")]);
            let failure = cluster[impostor].try_start().await.unwrap_err();
            assert!(failure.contains(&format!("node.id {id} is taken")), "{failure}");
        }
        assert_eq!(cluster.quorum().await.high_watermark, before.high_watermark);
    });
}

#[test]
fn a_node_whose_id_was_taken_while_it_was_cut_off_stops() {
    scenario_of(&[Role::Both, Role::Broker], &[], async |cluster| {
        cluster.isolate(TWO);
        let successor = cluster.add(Role::Broker, &["node.id=2"]);
        cluster[successor].start().await;
        cluster.heal();
        assert!(cluster.await_failure(TWO).await.contains("node.id 2 is taken"));
        assert!(cluster[successor].is_serving());
    });
}

#[test]
fn the_controller_listener_answers_api_versions_and_closes_on_what_it_does_not_serve() {
    scenario(3, &[], async |cluster| {
        let (before, host, mut random) = (cluster.quorum().await, cluster.host(), cluster.world.rng());
        let dial = async || TestConnection::dial(&host, &format!("node{}", before.leader_id), 9093).await.unwrap();
        let mut link = dial().await;
        let offered = link.call(0, &ApiVersionsRequest::default()).await.api_keys;
        let has = |key| offered.iter().any(|api| api.api_key == key);
        assert!([18, 55, 60, 10_000, 10_005].into_iter().all(has) && ![0, 1, 3].into_iter().any(has));
        assert!(link.try_call(12, &MetadataRequest::default()).await.is_err());

        let mut idle = Vec::new();
        for _ in 0..100 {
            idle.push(dial().await);
        }
        for key in (0..300).map(|round| 10_000 + round % 6) {
            let body = Vec::from_iter((0..random.usize(..80)).map(|_| if random.bool() { 0 } else { random.u8(..) }));
            let frame = [&i16::to_be_bytes(key)[..], &[0; 9], &body].concat();
            let _ = dial().await.write(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).await;
        }
        let mut link = dial().await;
        link.write(&(60u32 << 20).to_be_bytes()).await.unwrap();
        assert!(link.write(&vec![0; 8 << 20]).await.is_err(), "an unverified peer's large frame is not buffered");

        let follower = cluster.other_than(NodeId(before.leader_id));
        cluster[follower].crash_and_restart().await;
        assert_eq!(cluster.quorum().await.leader_epoch, before.leader_epoch);
        assert!(idle[0].is_closed().await && idle[99].is_closed().await);
    });
}
