//! The node's cluster settings: its roles, the controller quorum, and the failure detection timeouts.

use std::time::Duration;

use super::listeners::{ListenerConfig, Listeners, parse_address};
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, boolean, items, number};
use crate::model::NodeId;

const SELECTORS: &str = "org.apache.kafka.common.replica.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterConfig {
    pub is_broker: bool,
    pub is_controller: bool,
    /// The voters that bootstrap the cluster. A controller that is not among them can be added later.
    pub voters: Vec<Voter>,
    /// `controller.quorum.bootstrap.servers`: more addresses at which to find the quorum.
    pub bootstrap: Vec<(String, u16)>,
    /// Neither list names another node, so this node bootstraps a quorum of one.
    pub is_standalone: bool,
    /// In the order of `controller.listener.names`. Only controllers have any, and they have at least one unless they
    /// are standalone and also a broker.
    pub controller_listeners: Vec<ListenerConfig>,
    /// The listener whose settings apply to connections to controllers, even on a node that does not serve it.
    pub controller_listener_name: Option<String>,
    /// The name of the listener that replication uses.
    pub inter_broker_listener: String,
    pub election_timeout: Duration,
    pub fetch_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub registration_timeout: Duration,
    pub controlled_shutdown: bool,
    /// Whether a node at a new address waits for one that has not moved.
    pub checks_address: bool,
    /// How often leadership returns to the preferred replicas, if `auto.leader.rebalance.enable` is set.
    pub leader_rebalance_interval: Option<Duration>,
    pub replica_lag_max: Duration,
    /// Without one, consumers read from the leader.
    pub replica_selector: Option<ReplicaSelector>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    pub id: NodeId,
    pub host: String,
    pub port: u16,
}

/// How the preferred read replica of a consumer is chosen (KIP-392).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaSelector {
    Rack,
    Az,
}

#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub is_broker: bool,
    pub is_controller: bool,
}

impl Roles {
    pub fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        settings.take_or("process.roles", "broker,controller")?.parse(|text| {
            let mut roles: Vec<_> = items(text).collect();
            roles.sort_unstable();
            match roles[..] {
                ["broker", "controller"] => Ok(Self { is_broker: true, is_controller: true }),
                ["broker"] => Ok(Self { is_broker: true, is_controller: false }),
                ["controller"] => Ok(Self { is_broker: false, is_controller: true }),
                _ => Err("expected broker, controller, or both with a comma".into()),
            }
        })
    }
}

impl ClusterConfig {
    pub(super) fn take(
        settings: &mut Settings,
        node: NodeId,
        roles: Roles,
        listeners: &Listeners,
    ) -> Result<Self, ConfigError> {
        let Quorum { voters, bootstrap, is_standalone } = Quorum::take(settings, node, roles, &listeners.controllers)?;
        let own_entry = voters.iter().find(|voter| voter.id == node);
        let mut controller_listeners = listeners.controllers.clone();
        if let Some((listener, voter)) = controller_listeners.first_mut().zip(own_entry) {
            listener.advertise_by_default(&voter.host, voter.port);
        }
        let rebalances = settings.parsed("auto.leader.rebalance.enable", boolean)?.unwrap_or(true);
        let rebalance_seconds = settings.number("leader.imbalance.check.interval.seconds", 1..=INT_MAX)?;
        Ok(Self {
            is_broker: roles.is_broker,
            is_controller: roles.is_controller,
            voters,
            bootstrap,
            is_standalone,
            controller_listeners,
            controller_listener_name: listeners.outbound_controller.clone(),
            inter_broker_listener: listeners.inter_broker.clone(),
            election_timeout: take_millis(settings, "controller.quorum.election.timeout.ms", 1000)?,
            fetch_timeout: take_millis(settings, "controller.quorum.fetch.timeout.ms", 2000)?,
            heartbeat_interval: take_millis(settings, "broker.heartbeat.interval.ms", 2000)?,
            session_timeout: take_millis(settings, "broker.session.timeout.ms", 9000)?,
            registration_timeout: take_millis(settings, "initial.broker.registration.timeout.ms", 60_000)?,
            controlled_shutdown: settings.parsed("controlled.shutdown.enable", boolean)?.unwrap_or(true),
            checks_address: settings.parsed("metadata.address.check.enable", boolean)?.unwrap_or(true),
            leader_rebalance_interval: rebalances.then(|| Duration::from_secs(rebalance_seconds.unwrap_or(300))),
            replica_lag_max: take_millis(settings, "replica.lag.time.max.ms", 30_000)?,
            replica_selector: settings.parsed("replica.selector.class", parse_selector)?,
        })
    }
}

struct Quorum {
    voters: Vec<Voter>,
    bootstrap: Vec<(String, u16)>,
    is_standalone: bool,
}

impl Quorum {
    fn take(settings: &mut Settings, node: NodeId, roles: Roles, own: &[ListenerConfig]) -> Result<Self, ConfigError> {
        let given_voters = settings.take_or("controller.quorum.voters", "")?;
        let given_bootstrap = settings.take_or("controller.quorum.bootstrap.servers", "")?;
        let voters = given_voters.parse(parse_voters)?;
        let bootstrap: Vec<_> = given_bootstrap.parse(|text| items(text).map(parse_peer).collect())?;

        let is_own = |(host, port): &(String, u16)| own.iter().any(|listener| listener.is_reached_at(host, *port));
        let has_other_voters = voters.iter().any(|voter| voter.id != node);
        let is_standalone = !has_other_voters && bootstrap.iter().all(is_own);
        if !roles.is_controller && voters.iter().any(|voter| voter.id == node) {
            return Err(
                given_voters.refuse(format!("it names this node, {node}, whose process.roles lacks controller"))
            );
        }
        if !roles.is_controller && is_standalone {
            return Err(given_voters.refuse(
                "a node that is only a broker finds its controllers by this or controller.quorum.bootstrap.servers",
            ));
        }
        if roles.is_controller && !is_standalone && own.is_empty() {
            return Err(if has_other_voters { given_voters } else { given_bootstrap }.refuse(
                "the other controllers could not reach this one; name one of its listeners in \
                 controller.listener.names",
            ));
        }
        if !is_standalone {
            let own_entry = voters.iter().find(|voter| voter.id == node);
            let has_port = |it: &ListenerConfig| own_entry.is_some_and(|voter| it.has_port(voter.port));
            check_first_listener(own, has_port).map_err(|problem| given_voters.refuse(problem))?;
        }
        Ok(Self { voters, bootstrap, is_standalone })
    }
}

/// A node connects to the voters with the settings of its first controller listener, which would not fit another
/// listener's port.
fn check_first_listener(own: &[ListenerConfig], is_named: impl Fn(&ListenerConfig) -> bool) -> Result<(), String> {
    match own.iter().position(is_named) {
        None | Some(0) => Ok(()),
        Some(other) => Err(format!(
            "it has this node's port of {}; list the ports of {}, the first of controller.listener.names",
            own[other].name, own[0].name
        )),
    }
}

fn take_millis(settings: &mut Settings, key: &'static str, default: u64) -> Result<Duration, ConfigError> {
    Ok(Duration::from_millis(settings.number(key, 1..=INT_MAX)?.unwrap_or(default)))
}

fn parse_voters(text: &str) -> Result<Vec<Voter>, String> {
    let mut voters: Vec<Voter> = Vec::new();
    for item in items(text) {
        let (id, address) = item.split_once('@').ok_or_else(|| format!("expected id@host:port, not {item}"))?;
        let id = number(id, 0..=INT_MAX).map_err(|problem| format!("{problem} as the id of {item}"));
        let (id, (host, port)) = (NodeId(id?), parse_peer(address)?);
        if let Some(other) = voters.iter().find(|other| other.id == id || (&other.host, other.port) == (&host, port)) {
            return Err(format!("{item} repeats the id or the address of voter {}", other.id));
        }
        voters.push(Voter { id, host, port });
    }
    Ok(voters)
}

fn parse_peer(address: &str) -> Result<(String, u16), String> {
    match parse_address(address)? {
        ("", _) => Err(format!("{address} lacks a host")),
        (host, port) => Ok((host.into(), port)),
    }
}

fn parse_selector(class: &str) -> Result<ReplicaSelector, String> {
    match class.strip_prefix(SELECTORS).unwrap_or(class) {
        "RackAwareReplicaSelector" => Ok(ReplicaSelector::Rack),
        "AzAwareReplicaSelector" => Ok(ReplicaSelector::Az),
        _ => Err(format!("expected RackAwareReplicaSelector or AzAwareReplicaSelector, which may follow {SELECTORS}")),
    }
}
