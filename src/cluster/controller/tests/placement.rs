//! Tests of replica placement.

use super::*;

fn spread(counts: impl IntoIterator<Item = usize>) -> usize {
    let counts: Vec<_> = counts.into_iter().collect();
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn leaders_replicas_and_successors_are_even_in_one_topic_or_many() {
    for (cores, factor) in [(&[1, 2, 4][..], 3), (&[3, 3, 3], 2), (&[2, 2, 1, 3, 2], 3), (&[2; 4], 1)] {
        for (topics, partitions) in [(1, 12), (1, 120), (120, 1), (17, 7)] {
            let mut fixture = Fixture::new(cores, &[]);
            (0..topics).for_each(|index| _ = fixture.create(&format!("t{index}"), partitions, factor).unwrap());
            let (load, nodes) = (fixture.image.load(), || fixture.image.nodes());
            let leaders = |node: &Node| node.brokers().map(|broker| load.preferred_leaders(broker)).collect::<Vec<_>>();
            let replicas = |node: &Node| node.brokers().map(|broker| load.replicas(broker)).collect::<Vec<_>>();
            let successors = |node: &Node| {
                spread(
                    nodes()
                        .filter(|successor| successor.id != node.id)
                        .map(|successor| load.successions(node.id, successor.id)),
                )
            };
            let spreads = [
                spread(nodes().map(|node| leaders(node).iter().sum())),
                nodes().map(|node| spread(leaders(node))).max().unwrap(),
                nodes().map(successors).max().unwrap(),
                spread(nodes().map(|node| replicas(node).iter().sum())),
                nodes().map(|node| spread(replicas(node))).max().unwrap(),
            ];
            let is_even = spreads.iter().zip([1, 1, 1, 2, 2]).all(|(&spread, most)| spread <= most);
            assert!(is_even, "{topics} topics of {partitions} x {factor} on {cores:?}: {spreads:?}");
        }
    }
}

#[test]
fn replicas_are_spread_over_all_racks() {
    let mut fixture = Fixture::new(&[], &[]);
    for (id, rack) in (1..).map(NodeId).zip(["a", "a", "a", "b", "b", "c"]) {
        fixture.join(Node { id, rack: Some(rack.into()), cores: 2, ..Node::default() });
    }
    (2..=5).for_each(|factor| _ = fixture.create(&format!("t{factor}"), 30, factor).unwrap());
    for (_, _, state) in fixture.image.partitions() {
        let nodes: BTreeMap<_, _> =
            state.replicas.iter().map(|&broker| fixture.node(broker.node.0)).map(|node| (node.id, node.rack)).collect();
        let racks: std::collections::BTreeSet<_> = nodes.values().collect();
        assert_eq!((nodes.len(), racks.len()), (state.replicas.len(), state.replicas.len().min(3)));
    }
}

#[test]
fn a_fenced_node_counts_but_is_used_last_and_starts_out_of_sync() {
    let mut fixture = Fixture::new(&[1, 1, 1], &[]);
    fixture.kill(&[1]);
    fixture.create("two", 6, 2).unwrap();
    assert_eq!(fixture.image.replica_count(BrokerId::numbered(1)), 0);
    let topic = fixture.create("three", 2, 3).unwrap().id;
    assert_eq!([0, 1].map(|index| fixture.show(PartitionId { topic, index })), ["2 isr [2, 3]", "3 isr [3, 2]"]);
    let id = fixture.assign("assigned", &[1, 3]);
    assert_eq!(fixture.show(id), "3 isr [3]");
    assert!(matches!(fixture.create("four", 1, 4), Err(ControllerError::InvalidReplicationFactor(_))));
    fixture.kill(&[2, 3]);
    assert!(matches!(fixture.create("one", 1, 1), Err(ControllerError::InvalidReplicationFactor(_))));
}
