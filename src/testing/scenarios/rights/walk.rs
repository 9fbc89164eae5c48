//! Every advertised request, from a user who has no rights, all but one, or just those that it needs.

use std::collections::BTreeSet;

use regex::Regex;

use super::probes::{Lack, Probe, probes};
use super::scene::Scene;
use super::site::{denied, on_cluster, on_group, on_topic, on_transaction};
use super::{Site, story};
use crate::protocol::wire::Request;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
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

/// Somebody else's ACL, which is always there.
pub fn bystander() -> Acl {
    Acl { principal: "User:bystander".into(), ..on_topic(Read, "elsewhere") }
}

fn everything() -> [Acl; 4] {
    [on_topic(Read, "*"), on_group(Read, "*"), on_transaction(Read, "*"), on_cluster(Read)]
        .map(|acl| Acl { operation: ALL_OPERATIONS, ..acl })
}

struct Walk<'a> {
    site: &'a mut Site,
    field: Regex,
    /// Each refusal with all of its error codes and authorized operations, to compare one broker with another.
    transcript: Vec<String>,
}

impl Walk<'_> {
    async fn set(&mut self, acls: impl IntoIterator<Item = Acl>) {
        self.site.set(&acls.into_iter().chain([bystander()]).collect::<Vec<_>>()).await;
    }

    fn codes(&self, reply: &str) -> BTreeSet<i16> {
        let codes = self.field.captures_iter(reply).filter(|found| found[1].ends_with("error_code"));
        codes.map(|found| found[2].parse().unwrap()).filter(|&code| code != code::NONE).collect()
    }

    async fn is_refused(&mut self, probe: &Probe, lack: Lack, who: &str) {
        for version in probe.versions {
            let (reply, what) = (probe.send(&mut self.site.alice, version).await, probe.title(version, who));
            let codes = Vec::from_iter(self.codes(&reply));
            let fields = self.field.find_iter(&reply).map(|found| found.as_str());
            self.transcript.push(format!("{what}: {}", Vec::from_iter(fields).join(", ")));
            match lack {
                Lack::Code(code) => assert_eq!(codes, [code], "{what}: {reply}"),
                Lack::Hidden(text) => assert!(!reply.contains(text), "{what}: {reply}"),
            }
        }
    }

    async fn is_served(&mut self, probe: &Probe) {
        for version in probe.versions {
            let (reply, what) = (probe.send(&mut self.site.alice, version).await, probe.title(version, "just enough"));
            assert!(!self.codes(&reply).iter().any(|code| DENIALS.contains(code)), "{what}: {reply}");
            for (lack, _) in &probe.needs {
                assert!(!matches!(lack, Lack::Hidden(text) if !reply.contains(text)), "{what}: {reply}");
            }
        }
    }

    /// The refusals are the same for what exists and what does not.
    async fn without_rights(&mut self, scene: Scene) {
        self.set([]).await;
        let before = scene.state(&mut self.site.admin).await;
        for scene in [scene, scene.absent()] {
            for probe in probes(scene) {
                self.is_refused(&probe, probe.needs[0].0, "no rights").await;
            }
        }
        let (present, absent) = self.transcript.split_at(self.transcript.len() / 2);
        assert_eq!(present, absent);
        assert_eq!(scene.state(&mut self.site.admin).await, before);
    }

    async fn without_one_right(&mut self, scene: Scene) {
        let before = scene.state(&mut self.site.admin).await;
        for probe in probes(scene) {
            for (number, (lack, alternatives)) in probe.needs.iter().enumerate() {
                self.set(alternatives.iter().cloned().map(denied).chain(everything())).await;
                self.is_refused(&probe, *lack, &format!("all but need {number}")).await;
            }
        }
        self.set([]).await;
        assert_eq!(scene.state(&mut self.site.admin).await, before);
    }

    async fn with_least_rights(&mut self, scene: Scene) {
        for probe in probes(scene) {
            for choice in 0..probe.needs.iter().map(|(_, alternatives)| alternatives.len()).max().unwrap() {
                let chosen = probe.needs.iter().map(|(_, any)| any[choice.min(any.len() - 1)].clone());
                self.set(chosen.collect::<BTreeSet<_>>()).await;
                self.is_served(&probe).await;
            }
        }
    }
}

pub async fn walk(site: &mut Site, scene: Scene) -> Vec<String> {
    let field = Regex::new("([a-z_]*(?:error_code|authorized_operations)): (-?[0-9]+)").unwrap();
    let mut walk = Walk { site, field, transcript: Vec::new() };
    walk.without_rights(scene).await;
    walk.without_one_right(scene).await;
    walk.with_least_rights(scene).await;
    walk.transcript
}

#[test]
fn every_advertised_request_needs_the_rights_that_it_needs_in_kafka() {
    story(&[], async |_, site| {
        let scene = Scene::set(site).await;
        let probed: BTreeSet<_> =
            probes(scene).iter().flat_map(|probe| probe.versions.map(|version| (probe.key, version))).collect();
        let exempt = [ApiVersionsRequest::KEY, SaslHandshakeRequest::KEY, SaslAuthenticateRequest::KEY];
        for api in site.alice.call(0, &ApiVersionsRequest::default()).await.api_keys {
            let (key, is_produce) = (api.api_key, api.api_key == ProduceRequest::KEY);
            // The first versions of Produce are advertised, and close the connection.
            for version in
                [if is_produce { *ProduceRequest::VERSIONS.start() } else { api.min_version }, api.max_version]
            {
                assert!(exempt.contains(&key) || probed.contains(&(key, version)), "API {key} v{version} has no probe");
            }
        }
        walk(site, scene).await;
    });
}
