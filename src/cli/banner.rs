//! The banner that a node prints once it is ready.

use std::net::SocketAddr;

use crate::cli::client;
use crate::cluster::metadata::Endpoint;
use crate::config::{Config, ListenerConfig};
use crate::model::ShardId;
use crate::server::node::Ready;

pub fn banner(config: &Config, ready: &Ready, cpus: &[usize], metrics: Option<SocketAddr>) -> String {
    let Ready { cluster, node, partitions, core_memory_bytes } = ready;
    let version = env!("CARGO_PKG_VERSION");
    let (id, metadata) = (config.node_id, format!("  metadata  {}", config.metadata_log_dir.display()));
    let peers = config.cluster.controller_listeners.iter();
    let peers = peers.map(|it| format!("  quorum    {}://{}", it.name, address(&it.host, it.port)));
    let peers = peers.chain(metrics.map(|it| format!("  metrics   http://{it}/metrics")));
    let Some(node) = node else {
        let first = format!("ringmill {version} is ready: node {id} of cluster {cluster}, a controller only");
        return [first].into_iter().chain(peers).chain([metadata]).map(|line| line + "\n").collect();
    };
    let mut lines =
        vec![format!("ringmill {version} is ready: node {id} of cluster {cluster}, {partitions} partitions")];
    let (per_node, per_core): (Vec<_>, Vec<_>) =
        config.listeners.iter().zip(&node.endpoints).partition(|(_, endpoint)| endpoint.is_one_broker);
    let port = |(listener, endpoint): &(&ListenerConfig, &Endpoint), shard| {
        let bound = address(&listener.host, listener.port_of(shard, config.port_step));
        let advertised = address(&endpoint.host, listener.advertised_port_of(shard, config.port_step));
        let note = if advertised == bound { String::new() } else { format!(" (advertised as {advertised})") };
        format!(", {}://{bound}{note}", listener.name)
    };
    for (shard, cpu) in (0..node.cores).map(ShardId).zip(cpus.iter().cycle()) {
        let broker = (!per_core.is_empty()).then(|| format!(", broker {}", node.broker_number(shard)));
        let ports = broker.into_iter().chain(per_core.iter().map(|listener| port(listener, shard)));
        lines.push(format!("  core {shard:<4} CPU {cpu}{}", ports.collect::<String>()));
    }
    if !per_node.is_empty() {
        let ports: String = per_node.iter().map(|listener| port(listener, ShardId(0))).collect();
        lines.push(format!("  all cores broker {id}{ports}"));
    }
    lines.extend(peers);
    lines.extend(config.log_dirs.iter().map(|dir| format!("  data      {}", dir.display())));
    lines.push(metadata);
    lines.push(format!("  memory    up to {} MiB for each core", core_memory_bytes >> 20));
    let meaning = if config.topic_defaults.syncs_before_ack() {
        "the records are fsynced, and survive a power cut"
    } else if !config.topic_defaults.has_flush_policy() {
        "two nodes hold the records, or the only one that does has fsynced them (with acks=all)"
    } else {
        "the records are written to the disk, and survive the death of this process;\n            \
         the fsync follows within a second, or comes first with flush.messages=1"
    };
    lines.push(format!("  an ack    means that {meaning}\n"));
    lines.join("\n")
}

fn address(host: &str, port: u16) -> String {
    client::address(host, port.into())
}
