//! The default replication factor and `min.insync.replicas`.

use super::Config;

/// A cluster of fewer nodes gets one replica per node.
const REPLICATION_FACTOR: usize = 3;

pub fn default_replication_factor(nodes: usize) -> i16 {
    nodes.clamp(1, REPLICATION_FACTOR) as i16
}

/// With two replicas, a minimum of 2 would reject writes during every restart.
pub fn default_min_insync_replicas(replication_factor: usize) -> i32 {
    if replication_factor >= REPLICATION_FACTOR { 2 } else { 1 }
}

impl Config {
    /// The default for user topics. Nodes named in the quorum settings count even before they register. Otherwise a
    /// topic created while the cluster is forming would have too few replicas permanently.
    pub fn automatic_replication_factor(&self, registered_nodes: usize) -> i16 {
        let cluster = &self.cluster;
        let named = if cluster.is_standalone { 1 } else { cluster.voters.len().max(cluster.bootstrap.len()) };
        default_replication_factor(registered_nodes.max(named))
    }
}

#[test]
fn the_factor_counts_the_nodes_that_have_registered_or_are_named() {
    let factors = |settings: &[&str], registered| {
        let usual = ["listeners=PLAINTEXT://a:9092,C://a:9093", "controller.listener.names=C"];
        let overrides: Vec<_> = usual.iter().chain(settings).map(ToString::to_string).collect();
        let config = Config::load(None, &overrides).unwrap().0;
        config.automatic_replication_factor(registered)
    };
    assert_eq!([1, 2, 3, 7].map(|registered| factors(&[], registered)), [1, 2, 3, 3]);
    assert_eq!(factors(&["controller.quorum.voters=1@a:9093,2@b:1"], 1), 2);
    assert_eq!(factors(&["controller.quorum.voters=1@a:9093,2@b:1,3@c:1,4@d:1,5@e:1"], 1), 3);
    assert_eq!(factors(&["controller.quorum.bootstrap.servers=a:9093,b:1,c:1"], 2), 3);
    let broker = ["process.roles=broker", "listeners=PLAINTEXT://a:9092", "controller.quorum.voters=2@b:1"];
    assert_eq!(factors(&broker, 1), 1);
}
