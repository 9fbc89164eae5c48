//! The nodes of a cluster, or one standalone node, all on one CPU. Each is a broker and a voter, in a rack of its own.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use ringmill::internal::wire::metadata::{MetadataRequest, MetadataResponseTopic};

use super::{Broker, Endpoint, Launch};
use crate::client::{self, check, eventually};
use crate::topic::check_in_sync;
use crate::traffic::NODES;

/// The settings that a cluster node has beyond a standalone one's. Failure detection keeps its defaults.
pub fn properties(id: usize) -> String {
    format!("broker.rack=rack{id}\nreplica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector\n")
}

pub struct Cluster<'a> {
    /// Their ids count from 1.
    nodes: Vec<Broker<'a>>,
}

impl<'a> Cluster<'a> {
    pub fn start(launch: Launch<'a>, nodes: usize) -> Result<Self> {
        Ok(Self { nodes: launch.start_nodes(nodes)? })
    }

    pub fn nodes(&self) -> &[Broker<'a>] {
        &self.nodes
    }

    pub fn node(&mut self, id: i32) -> &mut Broker<'a> {
        &mut self.nodes[id as usize - 1]
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| node.address).collect()
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { processes: self.nodes.iter().map(Broker::process).collect(), ..self.nodes[0].endpoint() }
    }

    /// Starts a stopped node, and waits until it is in sync everywhere.
    pub fn restart(&mut self, id: i32) -> Result<()> {
        self.node(id).respawn()?;
        self.node(id).await_listing(NODES)?;
        eventually(|| self.check_in_sync()).with_context(|| format!("node {id} did not catch up"))
    }

    /// Checks that every node reports every replica as in sync.
    pub fn check_in_sync(&self) -> Result<()> {
        for node in &self.nodes {
            for topic in topics(node.address)? {
                topic.partitions.iter().try_for_each(|partition| check_in_sync(partition, NODES))?;
            }
        }
        Ok(())
    }

    /// Adds each node's last log lines to an error.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.nodes.iter_mut().fold(error, |error, node| node.explain(error))
    }
}

fn topics(address: SocketAddr) -> Result<Vec<MetadataResponseTopic>> {
    let response = client::connect(address)?.call(&MetadataRequest { topics: None, ..Default::default() })?;
    check(response.error_code, "Metadata")?;
    Ok(response.topics.into_iter().filter(|topic| !topic.is_internal).collect())
}
