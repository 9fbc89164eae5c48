//! Tests that drive Ranger's workers by hand, so that nothing waits for a clock.

mod admin;
mod audit;
mod polling;

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::config::{RangerPrincipals, RangerSource};
use crate::security::{Operation, ResourceType};

const NOW: Timestamp = Timestamp(1_900_000_000_000);

/// One policy, which lets these users write to every topic.
fn download(version: i64, users: &[&str]) -> Value {
    let policy = json!({
        "id": 7, "version": 2, "resources": {"topic": {"values": ["*"]}},
        "policyItems": [{"accesses": [{"type": "publish"}], "users": users}],
    });
    json!({"serviceName": "prod", "policyVersion": version, "policies": [policy]})
}

fn config(source: RangerSource) -> RangerConfig {
    RangerConfig {
        service: "prod".into(),
        cluster_name: "east & west".into(),
        source,
        poll_interval: Duration::from_secs(1),
        principals: RangerPrincipals::default(),
        audit: None,
    }
}

fn config_with_file(dir: &Path, download: &Value) -> RangerConfig {
    std::fs::write(dir.join("p.json"), download.to_string()).unwrap();
    config(RangerSource::File(dir.join("p.json")))
}

struct Plugin {
    ranger: Arc<Ranger>,
    workers: RangerWorkers,
}

impl Plugin {
    fn open(config: &RangerConfig) -> Self {
        let process = ProcessInfo { host_name: "node1".into(), zone: TimeZone::UTC, run_id: 0xabc };
        let (ranger, workers) = Ranger::open(config, process).unwrap();
        Self { ranger, workers }
    }

    fn decide(&self, user: &str, name: &str) -> AuditedDecision {
        self.decide_by(user, name, |request| self.ranger.decide(request, NOW))
    }

    fn decide_by(
        &self,
        user: &str,
        name: &str,
        decide: impl FnOnce(&AccessRequest<'_>) -> AuditedDecision,
    ) -> AuditedDecision {
        let (principal, address) = (&Principal::user(user), [10, 0, 0, 1].into());
        let request =
            AccessRequest { principal, address, operation: Operation::Write, kind: ResourceType::Topic, name };
        decide(&request)
    }

    /// Which of the users a, b and c may write.
    fn writers(&self) -> String {
        ["a", "b", "c"].into_iter().filter(|user| self.decide(user, "t").is_allowed).collect()
    }

    /// The writers after a poll.
    fn poll(&mut self) -> String {
        self.workers.refresher.refresh(NOW, &|_| true);
        self.writers()
    }

    fn invalidates_decisions(&self, step: impl FnOnce()) -> bool {
        let before = self.ranger.version();
        step();
        self.ranger.version() > before
    }
}

#[test]
fn a_policy_file_is_followed_while_it_is_good() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name, text: String| std::fs::write(dir.path().join(name), text).unwrap();
    let mut plugin = Plugin::open(&config_with_file(dir.path(), &download(1, &["a"])));
    let version = plugin.ranger.version();
    assert_eq!((plugin.writers(), plugin.poll(), plugin.ranger.version()), ("a".into(), "a".into(), version));

    let mut by_role = download(1, &["b"]);
    by_role["policies"][0]["policyItems"][0]["roles"] = json!(["r"]);
    write("p.json", by_role.to_string());
    assert_eq!(plugin.poll(), "b");
    assert!(plugin.ranger.version() > version);
    write(
        "p_roles.json",
        json!({"roleVersion": 1, "rangerRoles": [{"name": "r", "users": [{"name": "c"}]}]}).to_string(),
    );
    assert_eq!(plugin.poll(), "bc");

    write("p.json", download(2, &["a"]).to_string()[..40].into());
    assert_eq!(plugin.poll(), "bc");
    std::fs::remove_file(dir.path().join("p.json")).unwrap();
    assert_eq!(plugin.poll(), "bc");
    assert_eq!(Plugin::open(&config(RangerSource::File(dir.path().join("p.json")))).writers(), "");
}

#[test]
fn a_schedule_boundary_invalidates_decisions() {
    let (dir, mut expiring) = (tempfile::tempdir().unwrap(), download(1, &["a"]));
    expiring["policies"][0]["validitySchedules"] = json!([{"endTime": "1970/01/01 00:01:00"}]);
    let plugin = Plugin::open(&config_with_file(dir.path(), &expiring));
    let invalidates = |last, now| plugin.invalidates_decisions(|| plugin.ranger.tick(Timestamp(last), Timestamp(now)));
    assert_eq!(
        [invalidates(59_800, 59_900), invalidates(59_950, 60_050), invalidates(70_000, 70_100)],
        [false, true, false]
    );
    assert!(invalidates(70_000, 50_000), "the clock was set back");
}

#[test]
fn groups_are_looked_up_late_if_need_be_and_outlast_a_failure() {
    let (dir, mut denying) = (tempfile::tempdir().unwrap(), download(1, &["a"]));
    denying["policies"][0]["denyPolicyItems"] = json!([{"accesses": [{"type": "publish"}], "groups": ["guests"]}]);
    let mut config = config_with_file(dir.path(), &denying);
    config.principals.has_system_groups = true;
    let plugin = Plugin::open(&config);
    // Whether the lookup invalidates decisions, and whether `a` may write after it.
    let look_up = |minute: i64, groups: Option<&str>| {
        let now = Timestamp(NOW.0 + minute * 60_000);
        plugin.ranger.tick(now, now);
        let lookup = plugin.workers.lookups.try_recv().ok()?;
        let found = groups.map(|group| vec![group.into()]).ok_or(io::ErrorKind::TimedOut.into());
        let invalidates = plugin.invalidates_decisions(|| plugin.ranger.look_up(&lookup, now, |_| found));
        Some((invalidates, plugin.decide("a", "t").is_allowed))
    };
    let (member, _) = plugin.ranger.groups.as_ref().unwrap().claim(&Principal::user("a"));
    assert!(!plugin.decide("a", "t").is_allowed);
    assert_eq!(look_up(0, None), Some((false, false)));
    assert_eq!(look_up(1, Some("staff")), Some((true, true)));
    assert_eq!(look_up(2, Some("guests")), None, "they are fresh");
    assert_eq!(look_up(6, None), Some((false, true)));
    assert_eq!(look_up(7, Some("staff")), Some((false, true)));
    assert_eq!(look_up(12, Some("guests")), Some((true, false)));
    drop(member);
    assert_eq!(look_up(17, Some("staff")), None, "the user has disconnected");
}

#[test]
fn a_user_has_one_lookup_at_a_time() {
    use futures_util::FutureExt;

    let ((groups, lookups), [a, b]) = (GroupCache::new(), ["a", "b"].map(Principal::user));
    let mut waits = [&a, &a, &a, &b].map(|user| Box::pin(groups.await_lookup(user)));
    assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
    let hanging = lookups.try_recv().unwrap();
    groups.sweep(NOW);
    assert_eq!(lookups.len(), 1, "that of b");
    drop(hanging);
    assert_eq!(waits.map(|wait| wait.now_or_never().is_some()), [true, true, true, false]);
}

#[test]
fn a_missing_companion_file_lifts_no_deny() {
    let deny = |whom: &str| json!([{"accesses": [{"type": "publish"}], whom: ["x"]}]);
    let [mut by_role, mut by_group, mut by_tag] = [(); 3].map(|()| download(1, &["a"]));
    by_role["policies"][0]["denyPolicyItems"] = deny("roles");
    by_group["policies"][0]["denyPolicyItems"] = deny("groups");
    let on_tag = json!([{"accesses": [{"type": "kafka:publish"}], "users": ["a"]}]);
    by_tag["tagPolicies"] = json!({"policies": [{"resources": {"tag": {"values": ["x"]}}, "denyPolicyItems": on_tag}]});
    for (policies, file, empty) in [
        (by_role, "p_roles.json", json!({"roleVersion": 1})),
        (by_group, "p_userstore.json", json!({"userStoreVersion": 1})),
        (by_tag, "p_tag.json", json!({"tagVersion": 1})),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let mut config = config_with_file(dir.path(), &download(1, &["a"]));
        config.principals.has_stored_groups = true;
        let mut plugin = Plugin::open(&config);
        assert_eq!(plugin.poll(), "a");
        std::fs::write(dir.path().join("p.json"), policies.to_string()).unwrap();
        assert_eq!(plugin.poll(), "", "{file}");
        std::fs::write(dir.path().join(file), empty.to_string()).unwrap();
        assert_eq!(plugin.poll(), "a", "{file}");
    }
}
