//! Listeners, their stepped ports, and the check that the quorum is this node alone.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::report::ConfigError;
use super::settings::{Settings, items, number};
use crate::model::{NodeId, ShardId};

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerConfig {
    pub name: String,
    /// Empty means every interface.
    pub host: String,
    /// Shard 0's.
    pub port: u16,
    /// Empty means this machine's host name.
    pub advertised_host: String,
    pub advertised_port: u16,
}

impl ListenerConfig {
    pub fn port_of(&self, shard: ShardId, step: u16) -> u16 {
        stepped(self.port, shard, step).expect("the ports were checked at the start")
    }

    pub fn advertised_port_of(&self, shard: ShardId, step: u16) -> u16 {
        stepped(self.advertised_port, shard, step).expect("the ports were checked at the start")
    }

    fn shares_an_address_with(&self, other: &Self) -> bool {
        self.host == other.host || is_wildcard(&self.host) || is_wildcard(&other.host)
    }

    fn is_reached_at(&self, host: &str, port: u16) -> bool {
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

pub struct Listeners {
    pub clients: Vec<ListenerConfig>,
    pub controllers: Vec<ListenerConfig>,
}

impl Listeners {
    pub fn take(settings: &mut Settings, default: &str) -> Result<Self, ConfigError> {
        let given = settings.take_or("listeners", default)?;
        let mut all = given.parse(parse_listeners)?;
        if let Some(advertised) = settings.take("advertised.listeners")? {
            advertised.parse(|text| advertise(&mut all, text))?;
        }
        let names = settings.take_or("controller.listener.names", "")?;
        let is_controller = |name: &str| items(&names.value).any(|item| item.eq_ignore_ascii_case(name));
        let protocols = settings.parsed("listener.security.protocol.map", parse_protocols)?;
        for listener in &all {
            check_protocol(&listener.name, is_controller(&listener.name), protocols.as_ref())
                .map_err(|problem| given.refuse(problem))?;
        }
        let (controllers, clients): (Vec<_>, Vec<_>) = all.into_iter().partition(|each| is_controller(&each.name));
        if clients.is_empty() {
            return Err(given.refuse("no listener is left for clients"));
        }
        if let Some(listener) = clients.iter().find(|each| is_unroutable(&each.advertised_host)) {
            return Err(given.refuse(format!("{UNROUTABLE}; give {} an entry in advertised.listeners", listener.name)));
        }
        settings.parsed("inter.broker.listener.name", |name| {
            let known = clients.iter().any(|listener| listener.name.eq_ignore_ascii_case(name));
            known.then_some(()).ok_or_else(|| "expected the name of a listener for clients".into())
        })?;
        Ok(Self { clients, controllers })
    }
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
            host: host.into(),
            port,
            advertised_host: host.into(),
            advertised_port: port,
        });
    }
    Ok(listeners)
}

fn parse_address(address: &str) -> Result<(&str, u16), String> {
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

fn parse_protocols(text: &str) -> Result<BTreeMap<String, String>, String> {
    let entry = |item: &str| match item.to_ascii_uppercase().split_once(':') {
        Some((name, protocol)) if PROTOCOLS.contains(&protocol.trim()) => {
            Ok((name.trim().into(), protocol.trim().into()))
        }
        _ => Err(format!("expected NAME:PROTOCOL with one of {}, not {item}", PROTOCOLS.join(", "))),
    };
    items(text).map(entry).collect()
}

fn check_protocol(name: &str, is_controller: bool, map: Option<&BTreeMap<String, String>>) -> Result<(), String> {
    let protocol = match map {
        Some(map) => map.get(name).map(String::as_str),
        None if PROTOCOLS.contains(&name) => Some(name),
        None => is_controller.then_some(PLAINTEXT),
    };
    match protocol {
        Some(PLAINTEXT) => Ok(()),
        Some(other) => Err(format!(
            "the listener {name} needs {other}, and ringmill implements only PLAINTEXT; it will not run more open \
             than it was told to"
        )),
        None => Err(format!("the listener {name} needs an entry in listener.security.protocol.map")),
    }
}

/// Refuses to found a cluster of one where the operator described a larger one.
pub fn check_alone(settings: &mut Settings, node: NodeId, controllers: &[ListenerConfig]) -> Result<(), ConfigError> {
    const ALONE: &str = "ringmill does not form clusters of several nodes yet";
    settings.parsed("process.roles", |text| {
        let mut roles: Vec<_> = items(text).collect();
        roles.sort_unstable();
        (roles == ["broker", "controller"]).then_some(()).ok_or_else(|| format!("expected broker,controller: {ALONE}"))
    })?;
    settings.parsed("controller.quorum.voters", |text| {
        let voters = items(text).map(parse_voter).collect::<Result<Vec<_>, _>>()?;
        (voters == [node]).then_some(()).ok_or_else(|| format!("expected only this node, {node}: {ALONE}"))
    })?;
    settings.parsed("controller.quorum.bootstrap.servers", |text| {
        items(text).try_for_each(|server| {
            let (host, port) = parse_address(server)?;
            let own = controllers.iter().any(|listener| listener.is_reached_at(host, port));
            own.then_some(()).ok_or_else(|| format!("{server} is not a controller listener of this node: {ALONE}"))
        })
    })?;
    Ok(())
}

fn parse_voter(voter: &str) -> Result<NodeId, String> {
    let (id, address) = voter.split_once('@').ok_or_else(|| format!("expected id@host:port, not {voter}"))?;
    parse_address(address)?;
    number(id, 0..=i32::MAX.into()).map(NodeId)
}

/// Checks that every shard's ports exist and are its own. Controller listeners do not step.
pub fn check_ports(
    clients: &[ListenerConfig],
    controllers: &[ListenerConfig],
    cores: u16,
    step: u16,
) -> Result<(), String> {
    let stepping = (0..cores).flat_map(|shard| clients.iter().map(move |listener| (listener, ShardId(shard))));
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
