//! Gives each core of a node an id that no other broker has, for listeners with a broker per core.

use crate::cluster::metadata::{Image, Node};
use crate::model::{BrokerId, Set};

/// The value of [`Node::assigned_numbers`] for a node that registers. A core keeps the id that it had. Otherwise it
/// gets `node.id + 10000 * core`, or if that is taken the next free number in steps of 10000.
pub fn assign(image: &Image, node: &Node) -> Vec<i32> {
    let others = || image.nodes().filter(|other| other.id != node.id);
    let mut taken: Set<_> = others().flat_map(Node::broker_numbers).collect();
    // Another node's id is left to it, unless a core has had that number all along.
    taken.extend(others().map(|other| other.id.0));
    let previous = image.node(node.id).into_iter().flat_map(Node::broker_numbers);
    let mut numbers: Vec<_> = previous.take(node.cores.into()).collect();
    taken.extend(&numbers);
    for core in numbers.len()..node.cores.into() {
        let mut candidates = (core as i32..).map(|steps| node.id.0.wrapping_add(steps.wrapping_mul(BrokerId::STEP)));
        let free = candidates.find(|number| taken.insert(number & i32::MAX)).expect("few numbers are taken");
        numbers.push(free & i32::MAX);
    }
    let are_defaults = node.brokers().zip(&numbers).all(|(broker, &number)| broker.default_number() == Some(number));
    if are_defaults { Vec::new() } else { numbers }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::metadata::Record;
    use crate::model::NodeId;

    fn register(image: &mut Image, id: i32, cores: u16) -> Vec<i32> {
        let node = Node { id: NodeId(id), cores, ..Node::default() };
        let node = Node { assigned_numbers: assign(image, &node), ..node };
        let numbers = node.broker_numbers().collect();
        image.replay(Record::Node(node));
        numbers
    }

    #[test]
    fn cores_keep_their_ids_and_later_ones_avoid_them() {
        let image = &mut Image::default();
        assert_eq!(register(image, 1, 2), [1, 10_001]);
        assert_eq!(register(image, 10_001, 2), [20_001, 30_001]);
        assert_eq!(register(image, 1, 3), [1, 10_001, 40_001]);
        assert_eq!(register(image, 10_001, 1), [20_001]);
        assert_eq!(register(image, 10_002, 1), [10_002]);
        assert_eq!(register(image, 2, 2), [2, 20_002]);
        assert_eq!(register(image, i32::MAX, 2), [i32::MAX, 9_999]);
    }
}
