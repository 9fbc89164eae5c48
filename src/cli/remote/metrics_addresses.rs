//! Finds where the nodes of a cluster serve their metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::cli::client::{self, Client};
use crate::config::METRICS_ADDRESS;
use crate::protocol::wire::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use crate::protocol::wire::metadata::MetadataResponseBroker;

const BROKER_RESOURCE: i8 = 4;
const DEFAULT_PORT: u16 = 9644;

pub struct MetricsAddresses {
    given: BTreeSet<String>,
    /// By broker, the `metrics.listener` that it reported, or the default if it would not tell.
    reported: BTreeMap<i32, String>,
}

impl MetricsAddresses {
    pub fn new(given: &[String]) -> Self {
        Self { given: given.iter().map(|it| client::with_port(it, DEFAULT_PORT)).collect(), reported: BTreeMap::new() }
    }

    /// The given addresses, or else those of the brokers. Each broker is asked until it has answered once.
    pub fn of(&mut self, client: &mut Client, brokers: &[MetadataResponseBroker]) -> BTreeSet<String> {
        if !self.given.is_empty() {
            return self.given.clone();
        }
        for id in brokers.iter().map(|broker| broker.node_id) {
            if !self.reported.contains_key(&id) {
                self.reported.extend(ask(client, id).map(|listener| (id, listener)));
            }
        }
        brokers.iter().filter_map(|broker| reachable(self.reported.get(&broker.node_id)?, &broker.host)).collect()
    }
}

fn ask(client: &mut Client, broker: i32) -> client::Result<String> {
    let resource = DescribeConfigsResource {
        resource_type: BROKER_RESOURCE,
        resource_name: broker.to_string(),
        configuration_keys: Some(vec!["metrics.listener".into()]),
    };
    let response = client.call(broker, &DescribeConfigsRequest { resources: vec![resource], ..Default::default() })?;
    let value = response.results.into_iter().flat_map(|result| result.configs).find_map(|setting| setting.value);
    Ok(value.unwrap_or(METRICS_ADDRESS.into()))
}

/// A listener on every interface is reached at the broker's own host. `none` has no address.
fn reachable(listener: &str, broker_host: &str) -> Option<String> {
    let (port, host) = (listener.rsplit_once(':')?.1.parse().ok()?, client::host_of(listener));
    let is_wildcard = host.is_empty() || host.parse().is_ok_and(|address: IpAddr| address.is_unspecified());
    Some(client::address(if is_wildcard { broker_host } else { host }, port))
}

#[test]
fn a_wildcard_listener_is_reached_at_the_brokers_host() {
    let found = [":1", "[::]:2", "two:3", "none"].map(|listener| reachable(listener, "one"));
    assert_eq!(found.each_ref().map(Option::as_deref), [Some("one:1"), Some("one:2"), Some("two:3"), None]);
}
