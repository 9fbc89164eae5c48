//! Connects to every address that the live nodes advertise, as a client on this machine would.

use std::thread;

use super::view::ClusterView;
use crate::cli::client::Client;
use crate::cli::output::{Table, row};

const CONCURRENT_DIALS_MAX: usize = 256;

pub struct Unreachable {
    pub node: i32,
    broker: i32,
    address: String,
    cause: String,
}

pub fn check(client: &Client, view: &ClusterView) -> Vec<Unreachable> {
    let live = view.nodes.iter().filter(|(_, node)| node.is_live);
    let brokers =
        Vec::from_iter(live.flat_map(|(&id, node)| node.brokers.iter().zip(&node.addresses).map(move |it| (id, it))));
    let connector = client.connector();
    let dial = |&(node, (&broker, address)): &(i32, (&i32, &String))| {
        let cause = connector.open(address).err()?.to_string();
        Some(Unreachable { node, broker, address: address.clone(), cause })
    };
    let mut unreachable = Vec::new();
    for some in brokers.chunks(CONCURRENT_DIALS_MAX) {
        thread::scope(|scope| {
            let dials = Vec::from_iter(some.iter().map(|broker| scope.spawn(|| dial(broker))));
            unreachable.extend(dials.into_iter().filter_map(|dial| dial.join().expect("a panic aborts")));
        });
    }
    unreachable
}

pub fn table(unreachable: &[Unreachable]) -> Table {
    let rows = unreachable.iter().map(|it| row![it.address, it.node, it.broker, it.cause]);
    Table::new(&["unreachable_address", "node", "broker", "cause"], rows)
}

/// One for each node, with the remedy.
pub fn problems(view: &ClusterView, unreachable: &[Unreachable]) -> Vec<String> {
    let describe = |of_node: &[Unreachable]| {
        let node = of_node[0].node;
        let remedy = if of_node.len() < view.nodes[&node].addresses.len() {
            "open or forward the port of each core, or set advertised.brokers=nodes to need only one"
        } else {
            "if it is running, set advertised.listeners to an address that clients can reach, or open its port"
        };
        let addresses = Vec::from_iter(of_node.iter().map(|it| it.address.as_str())).join(", ");
        format!("node {node} advertises {addresses}, which cannot be reached from here ({remedy})")
    };
    unreachable.chunk_by(|one, next| one.node == next.node).map(describe).collect()
}
