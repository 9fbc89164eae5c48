//! Sends every advertised request as a user with no permissions, with all but one, and with exactly those required.

use std::collections::BTreeSet;

use regex::Regex;

use super::probes::{Denial, Probe, probes};
use super::resources::TestResources;
use super::test_broker::{denied, on_cluster, on_group, on_topic, on_transaction};
use super::{TestBroker, scenario};
use crate::protocol::wire::Request;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::delegation_tokens::{CreateDelegationTokenRequest, DescribeDelegationTokenRequest};
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::security::Operation::Read;
use crate::security::acl::Acl;
use crate::security::acl::number::ALL_OPERATIONS;
use crate::testing::scenarios::code;

const DENIALS: [i16; 4] = [
    code::TOPIC_AUTHORIZATION_FAILED,
    code::GROUP_AUTHORIZATION_FAILED,
    code::CLUSTER_AUTHORIZATION_FAILED,
    code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
];

/// Another user's ACL, which is always present.
pub fn bystander() -> Acl {
    Acl { principal: "User:bystander".into(), ..on_topic(Read, "elsewhere") }
}

fn everything() -> [Acl; 4] {
    [on_topic(Read, "*"), on_group(Read, "*"), on_transaction(Read, "*"), on_cluster(Read)]
        .map(|acl| Acl { operation: ALL_OPERATIONS, ..acl })
}

struct ProbeRunner<'a> {
    broker: &'a mut TestBroker,
    /// Requests with a higher API key are left out.
    key_max: i16,
    field: Regex,
    /// Each denial with all its error codes and authorized operations, for comparing two brokers.
    transcript: Vec<String>,
}

impl ProbeRunner<'_> {
    fn probes(&self, resources: TestResources) -> Vec<Probe> {
        probes(resources).into_iter().filter(|probe| probe.key <= self.key_max).collect()
    }

    async fn set(&mut self, acls: impl IntoIterator<Item = Acl>) {
        self.broker.set(&acls.into_iter().chain([bystander()]).collect::<Vec<_>>()).await;
    }

    fn codes(&self, reply: &str) -> BTreeSet<i16> {
        let codes = self.field.captures_iter(reply).filter(|found| found[1].ends_with("error_code"));
        codes.map(|found| found[2].parse().unwrap()).filter(|&code| code != code::NONE).collect()
    }

    async fn assert_denied(&mut self, probe: &Probe, denial: Denial, who: &str) {
        for version in probe.versions {
            let (reply, what) = (probe.send(&mut self.broker.alice, version).await, probe.title(version, who));
            let codes = Vec::from_iter(self.codes(&reply));
            let fields = self.field.find_iter(&reply).map(|found| found.as_str());
            self.transcript.push(format!("{what}: {}", Vec::from_iter(fields).join(", ")));
            match denial {
                Denial::Code(code) => assert_eq!(codes, [code], "{what}: {reply}"),
                Denial::Hidden(text) => assert!(!reply.contains(text), "{what}: {reply}"),
            }
        }
    }

    async fn assert_allowed(&mut self, probe: &Probe) {
        for version in probe.versions {
            let (reply, what) =
                (probe.send(&mut self.broker.alice, version).await, probe.title(version, "just enough"));
            assert!(!self.codes(&reply).iter().any(|code| DENIALS.contains(code)), "{what}: {reply}");
            for (denial, _) in &probe.needs {
                assert!(!matches!(denial, Denial::Hidden(text) if !reply.contains(text)), "{what}: {reply}");
            }
        }
    }

    /// Denials must be the same whether or not the resource exists.
    async fn without_permissions(&mut self, resources: TestResources) {
        self.set([]).await;
        let before = resources.state(&mut self.broker.admin).await;
        for resources in [resources, resources.absent()] {
            for probe in self.probes(resources) {
                self.assert_denied(&probe, probe.needs[0].0, "no permissions").await;
            }
        }
        let (present, absent) = self.transcript.split_at(self.transcript.len() / 2);
        assert_eq!(present, absent);
        assert_eq!(resources.state(&mut self.broker.admin).await, before);
    }

    async fn without_one_permission(&mut self, resources: TestResources) {
        let before = resources.state(&mut self.broker.admin).await;
        for probe in self.probes(resources) {
            for (number, (denial, alternatives)) in probe.needs.iter().enumerate() {
                self.set(alternatives.iter().cloned().map(denied).chain(everything())).await;
                self.assert_denied(&probe, *denial, &format!("all but need {number}")).await;
            }
        }
        self.set([]).await;
        assert_eq!(resources.state(&mut self.broker.admin).await, before);
    }

    async fn with_least_permissions(&mut self, resources: TestResources) {
        for probe in self.probes(resources) {
            for choice in 0..probe.needs.iter().map(|(_, alternatives)| alternatives.len()).max().unwrap() {
                let chosen = probe.needs.iter().map(|(_, any)| any[choice.min(any.len() - 1)].clone());
                self.set(chosen.collect::<BTreeSet<_>>()).await;
                self.assert_allowed(&probe).await;
            }
        }
    }
}

pub async fn run_probes(broker: &mut TestBroker, resources: TestResources, key_max: i16) -> Vec<String> {
    let field = Regex::new("([a-z_]*(?:error_code|authorized_operations)): (-?[0-9]+)").unwrap();
    let mut run_probes = ProbeRunner { broker, key_max, field, transcript: Vec::new() };
    run_probes.without_permissions(resources).await;
    run_probes.without_one_permission(resources).await;
    run_probes.with_least_permissions(resources).await;
    run_probes.transcript
}

#[test]
fn every_advertised_request_needs_the_same_permissions_as_in_kafka() {
    scenario(&[], async |_, broker| {
        let resources = TestResources::create(broker).await;
        let probed: BTreeSet<_> =
            probes(resources).iter().flat_map(|probe| probe.versions.map(|version| (probe.key, version))).collect();
        let mut exempt = vec![ApiVersionsRequest::KEY, SaslHandshakeRequest::KEY, SaslAuthenticateRequest::KEY];
        // These depend on who owns the token, which `sasl::delegation_tokens` tests.
        exempt.extend(CreateDelegationTokenRequest::KEY..=DescribeDelegationTokenRequest::KEY);
        for api in broker.alice.call(0, &ApiVersionsRequest::default()).await.api_keys {
            let (key, is_produce) = (api.api_key, api.api_key == ProduceRequest::KEY);
            // The oldest Produce versions are advertised, but close the connection.
            for version in
                [if is_produce { *ProduceRequest::VERSIONS.start() } else { api.min_version }, api.max_version]
            {
                assert!(exempt.contains(&key) || probed.contains(&(key, version)), "API {key} v{version} has no probe");
            }
        }
        run_probes(broker, resources, i16::MAX).await;
    });
}

#[test]
fn forwarded_requests_need_the_same_permissions() {
    // With one partition in each topic and more cores than topics, few are on the core of alice's connection.
    scenario(&["advertised.brokers=nodes", "cores=8"], async |_, broker| {
        let resources = TestResources::create(broker).await;
        run_probes(broker, resources, i16::MAX).await;
    });
}
