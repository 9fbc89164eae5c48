//! Listeners, and the port that each core uses on them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::cluster::Roles;
use super::report::ConfigError;
use super::settings::{Settings, items, number};
use crate::model::ShardId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecurityProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("expected one of {}, not {text}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// What the clients of a listener see as a broker (`advertised.brokers`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdvertisedBrokers {
    /// Each core, on a port of its own.
    Cores,
    /// The node, on one port.
    Nodes,
}

impl AdvertisedBrokers {
    pub const KEY: &str = "advertised.brokers";

    pub fn name(self) -> &'static str {
        match self {
            Self::Cores => "cores",
            Self::Nodes => "nodes",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let found = [Self::Cores, Self::Nodes].into_iter().find(|view| view.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| "expected cores or nodes".into())
    }
}

/// The limits on a controller's listeners and their names, which the quorum's membership lists.
pub const CONTROLLER_LISTENERS_MAX: usize = 8;
pub const CONTROLLER_LISTENER_NAME_BYTES_MAX: usize = 255;

pub const METRICS_ADDRESS: &str = "127.0.0.1:9644";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum MetricsListener {
    /// [`METRICS_ADDRESS`], if that port is free.
    #[default]
    Default,
    /// An empty host means every interface.
    At(String, u16),
    None,
}

impl MetricsListener {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text == "none" {
            Ok(Self::None)
        } else {
            parse_address(text).map(|(host, port)| Self::At(host.into(), port))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerConfig {
    pub name: String,
    pub protocol: SecurityProtocol,
    /// Empty means every interface.
    pub host: String,
    /// The port of shard 0.
    pub port: u16,
    /// Empty means this machine's host name.
    pub advertised_host: String,
    pub advertised_port: u16,
    pub brokers: AdvertisedBrokers,
}

impl ListenerConfig {
    /// Whether the shard listens on a port of this listener.
    pub fn is_bound_by(&self, shard: ShardId) -> bool {
        shard == ShardId(0) || self.brokers == AdvertisedBrokers::Cores
    }

    pub fn port_of(&self, shard: ShardId, step: u16) -> u16 {
        stepped(self.port, shard, step).expect("the ports were checked at startup")
    }

    pub fn advertised_port_of(&self, shard: ShardId, step: u16) -> u16 {
        stepped(self.advertised_port, shard, step).expect("the ports were checked at startup")
    }

    fn shares_an_address_with(&self, other: &Self) -> bool {
        self.host == other.host || is_wildcard(&self.host) || is_wildcard(&other.host)
    }

    /// Replaces a wildcard advertised address with one that other nodes are known to use.
    pub(super) fn advertise_by_default(&mut self, host: &str, port: u16) {
        if is_wildcard(&self.advertised_host) {
            (self.advertised_host, self.advertised_port) = (host.into(), port);
        }
    }

    pub(super) fn has_port(&self, port: u16) -> bool {
        port == self.port || port == self.advertised_port
    }

    pub(super) fn is_reached_at(&self, host: &str, port: u16) -> bool {
        let locally = is_loopback(host) && (is_loopback(&self.host) || is_wildcard(&self.host));
        let bound = port == self.port && (locally || host.eq_ignore_ascii_case(&self.host));
        bound || port == self.advertised_port && host.eq_ignore_ascii_case(&self.advertised_host)
    }
}

fn stepped(port: u16, shard: ShardId, step: u16) -> Option<u16> {
    port.checked_add(shard.0.checked_mul(step)?)
}

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || matches!(host, "127.0.0.1" | "::1")
}

#[derive(Clone)]
pub struct Listeners {
    pub clients: Vec<ListenerConfig>,
    /// In the order of `controller.listener.names`.
    pub controllers: Vec<ListenerConfig>,
    pub inter_broker: String,
    /// The first of `controller.listener.names`. Its settings apply to connections to controllers, even from a node
    /// that does not listen on it.
    pub outbound_controller: Option<String>,
    /// Every name that has a protocol, whether or not this node uses it.
    pub declared: BTreeMap<String, SecurityProtocol>,
}

impl Listeners {
    pub fn take(settings: &mut Settings, default: &str, roles: Roles) -> Result<Self, ConfigError> {
        let given = settings.take_or("listeners", default)?;
        let mut all = given.parse(parse_listeners)?;
        if let Some(advertised) = settings.take("advertised.listeners")? {
            advertised.parse(|text| advertise(&mut all, text))?;
        }
        let names = settings.take_or("controller.listener.names", "")?;
        let rank = |name: &str| items(&names.value).position(|item| item.eq_ignore_ascii_case(name));
        let map = settings.parsed("listener.security.protocol.map", parse_protocols)?;
        let declared = map.unwrap_or_else(|| default_protocols(&all, &names.value));
        let protocol_of = |name: &str| {
            let missing = || format!("the listener {name} needs an entry in listener.security.protocol.map");
            declared.get(name).copied().ok_or_else(missing)
        };
        for listener in &mut all {
            listener.protocol = protocol_of(&listener.name).map_err(|problem| given.refuse(problem))?;
        }
        let outbound_controller = items(&names.value).next().map(str::to_ascii_uppercase);
        outbound_controller.as_deref().map(protocol_of).transpose().map_err(|problem| names.refuse(problem))?;
        let (mut controllers, mut clients): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|each| rank(&each.name).is_some());
        controllers.sort_by_key(|listener| rank(&listener.name));
        for listener in controllers.iter_mut().filter(|each| is_unroutable(&each.advertised_host)) {
            listener.advertised_host.clear();
        }
        check_roles(roles, &clients, &controllers).map_err(|problem| given.refuse(problem))?;
        check_controller_names(&names.value, &controllers).map_err(|problem| names.refuse(problem))?;
        if let Some(listener) = clients.iter().find(|each| is_unroutable(&each.advertised_host)) {
            return Err(given.refuse(format!("{UNROUTABLE}; give {} an entry in advertised.listeners", listener.name)));
        }
        take_advertised_brokers(settings, &mut clients)?;
        let inter_broker = take_inter_broker(settings, &clients)?;
        Ok(Self { clients, controllers, inter_broker, outbound_controller, declared })
    }

    /// The name and protocol of each listener that the node serves or connects to.
    pub fn in_use(&self) -> impl Iterator<Item = (&str, SecurityProtocol)> {
        let declared = self.declared.iter().map(|(name, protocol)| (name.as_str(), *protocol));
        declared.filter(|(name, _)| self.serves(name) || self.connects_to(name))
    }

    pub fn serves(&self, name: &str) -> bool {
        self.clients.iter().chain(&self.controllers).any(|listener| listener.name == name)
    }

    pub fn connects_to(&self, name: &str) -> bool {
        self.outbound_controller.as_deref() == Some(name) || (!self.clients.is_empty() && self.inter_broker == name)
    }
}

fn check_roles(roles: Roles, clients: &[ListenerConfig], controllers: &[ListenerConfig]) -> Result<(), String> {
    match (clients.first(), controllers.first()) {
        (None, _) if roles.is_broker => Err("no listener is left for clients".into()),
        (None, None) => Err("a controller needs a listener".into()),
        (Some(ListenerConfig { name, .. }), _) if !roles.is_broker => {
            Err(format!("{name} is not in controller.listener.names, and process.roles lacks broker"))
        }
        (_, Some(ListenerConfig { name, .. })) if !roles.is_controller => {
            Err(format!("{name} is in controller.listener.names, and process.roles lacks controller"))
        }
        _ => Ok(()),
    }
}

/// A node that has controller listeners must have all that are named. Any other node only connects to the first.
fn check_controller_names(names: &str, controllers: &[ListenerConfig]) -> Result<(), String> {
    let is_missing = |name: &&str| controllers.iter().all(|listener| !listener.name.eq_ignore_ascii_case(name));
    if let Some(name) = items(names).find(is_missing).filter(|_| !controllers.is_empty()) {
        Err(format!("a controller serves every one of them, and listeners has none named {name}"))
    } else if controllers.len() > CONTROLLER_LISTENERS_MAX
        || controllers.iter().any(|listener| listener.name.len() > CONTROLLER_LISTENER_NAME_BYTES_MAX)
    {
        Err(format!(
            "expected at most {CONTROLLER_LISTENERS_MAX} names of up to {CONTROLLER_LISTENER_NAME_BYTES_MAX} bytes"
        ))
    } else {
        Ok(())
    }
}

/// A mapped port, or a container, is a sign that clients can reach only the ports that the operator has named.
fn take_advertised_brokers(settings: &mut Settings, clients: &mut [ListenerConfig]) -> Result<(), ConfigError> {
    settings.parsed(AdvertisedBrokers::KEY, AdvertisedBrokers::parse)?;
    for listener in clients {
        listener.brokers = match settings.take_for_listener(&listener.name, AdvertisedBrokers::KEY)? {
            Some(given) => given.parse(AdvertisedBrokers::parse)?,
            None if listener.advertised_port != listener.port || settings.is_from_environment() => {
                AdvertisedBrokers::Nodes
            }
            None => AdvertisedBrokers::Cores,
        };
    }
    Ok(())
}

fn take_inter_broker(settings: &mut Settings, clients: &[ListenerConfig]) -> Result<String, ConfigError> {
    // A node that is only a controller has no such listener, and no use for one.
    let is_known = |name: &str| clients.is_empty() || clients.iter().any(|listener| listener.name == name);
    let by_name = settings.parsed("inter.broker.listener.name", |name| {
        let name = Some(name.to_ascii_uppercase()).filter(|name| is_known(name));
        name.ok_or_else(|| "expected the name of a listener for clients".into())
    })?;
    let by_protocol = settings.parsed("security.inter.broker.protocol", |text| {
        let protocol = SecurityProtocol::parse(text)?;
        let name = by_name.as_deref().unwrap_or(protocol.name());
        match clients.iter().find(|listener| listener.name == name) {
            Some(listener) if listener.protocol != protocol => {
                Err(format!("the listener {name} has {}", listener.protocol.name()))
            }
            None if !clients.is_empty() => {
                let first = clients.iter().find(|listener| listener.protocol == protocol);
                first.map(|it| it.name.clone()).ok_or_else(|| format!("no listener for clients has {name}"))
            }
            _ => Ok(name.to_owned()),
        }
    })?;
    let plaintext = SecurityProtocol::Plaintext.name();
    let by_default = || if is_known(plaintext) { plaintext.into() } else { clients[0].name.clone() };
    Ok(by_name.or(by_protocol).unwrap_or_else(by_default))
}

const UNROUTABLE: &str = "clients cannot connect to an address that means every interface";

fn is_unroutable(advertised_host: &str) -> bool {
    !advertised_host.is_empty() && is_wildcard(advertised_host)
}

fn parse_listeners(text: &str) -> Result<Vec<ListenerConfig>, String> {
    let mut listeners: Vec<ListenerConfig> = Vec::new();
    for item in items(text) {
        let (name, address) = item.split_once("://").ok_or_else(|| format!("expected NAME://host:port, not {item}"))?;
        let (name, (host, port)) = (name.to_ascii_uppercase(), parse_address(address)?);
        if listeners.iter().any(|listener| listener.name == name) {
            return Err(format!("two listeners are named {name}"));
        }
        listeners.push(ListenerConfig {
            name,
            protocol: SecurityProtocol::Plaintext,
            host: host.into(),
            port,
            advertised_host: host.into(),
            advertised_port: port,
            brokers: AdvertisedBrokers::Cores,
        });
    }
    Ok(listeners)
}

pub fn parse_address(address: &str) -> Result<(&str, u16), String> {
    let malformed = || format!("expected host:port, not {address}");
    let (host, port) = address.rsplit_once(':').ok_or_else(malformed)?;
    let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    if !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c)) {
        return Err(malformed());
    }
    Ok((host, number(port, 1..=u16::MAX.into()).map_err(|problem| format!("{problem} as the port of {address}"))?))
}

fn advertise(listeners: &mut [ListenerConfig], text: &str) -> Result<(), String> {
    for advertised in parse_listeners(text)? {
        let listener = listeners.iter_mut().find(|listener| listener.name == advertised.name);
        let listener = listener.ok_or_else(|| format!("listeners has none named {}", advertised.name))?;
        if is_unroutable(&advertised.host) {
            return Err(UNROUTABLE.into());
        }
        (listener.advertised_host, listener.advertised_port) = (advertised.host, advertised.port);
    }
    Ok(())
}

fn parse_protocols(text: &str) -> Result<BTreeMap<String, SecurityProtocol>, String> {
    let entry = |item: &str| {
        let (name, protocol) = item.split_once(':').ok_or_else(|| format!("expected NAME:PROTOCOL, not {item}"))?;
        Ok((name.trim().to_ascii_uppercase(), SecurityProtocol::parse(protocol)?))
    };
    items(text).map(entry).collect()
}

/// Without `listener.security.protocol.map`, a listener's name is its protocol. Controller listeners with other names
/// are plaintext, unless any listener is secured.
fn default_protocols(listeners: &[ListenerConfig], controller_names: &str) -> BTreeMap<String, SecurityProtocol> {
    let mut names = listeners.iter().map(|listener| listener.name.as_str()).chain(items(controller_names));
    let is_secured = names.any(|name| SecurityProtocol::parse(name).is_ok_and(|it| it != SecurityProtocol::Plaintext));
    let controllers = items(controller_names).map(|name| (name.to_ascii_uppercase(), SecurityProtocol::Plaintext));
    controllers
        .filter(|_| !is_secured)
        .chain(SecurityProtocol::ALL.map(|protocol| (protocol.name().into(), protocol)))
        .collect()
}

/// Checks that every shard's ports are in range and do not collide. Controller listeners have one port for the whole
/// node.
pub fn check_ports(
    clients: &[ListenerConfig],
    controllers: &[ListenerConfig],
    cores: u16,
    step: u16,
) -> Result<(), String> {
    let stepping = (0..cores).flat_map(|shard| clients.iter().map(move |listener| (listener, ShardId(shard))));
    let stepping = stepping.filter(|(listener, shard)| listener.is_bound_by(*shard));
    let mut placed: Vec<(&ListenerConfig, ShardId)> = Vec::new();
    for (listener, shard) in controllers.iter().map(|listener| (listener, ShardId(0))).chain(stepping) {
        let this = format!("{} on core {shard}", listener.name);
        let ports = stepped(listener.port, shard, step).zip(stepped(listener.advertised_port, shard, step));
        let (port, advertised) = ports.ok_or_else(|| format!("{this} needs a port above {}", u16::MAX))?;
        for &(other, its_shard) in &placed {
            let that = &other.name;
            if other.port_of(its_shard, step) == port && listener.shares_an_address_with(other) {
                return Err(format!("{this} and {that} on core {its_shard} both need port {port}"));
            }
            let same_host = listener.advertised_host == other.advertised_host;
            if its_shard != shard && same_host && other.advertised_port_of(its_shard, step) == advertised {
                return Err(format!("{this} and {that} on core {its_shard} both advertise port {advertised}"));
            }
        }
        placed.push((listener, shard));
    }
    Ok(())
}
