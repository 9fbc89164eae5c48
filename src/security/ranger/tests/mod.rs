//! Ranger with its duties done by hand, so that nothing here waits for a clock.

mod admin;
mod audit;
mod polling;

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::config::{RangerPeople, RangerSource};
use crate::security::{Operation, ResourceKind};

const NOW: Timestamp = Timestamp(1_900_000_000_000);

/// One policy, by which these users may write to every topic.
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
        people: RangerPeople::default(),
        audit: None,
    }
}

fn config_with_file(folder: &Path, download: &Value) -> RangerConfig {
    std::fs::write(folder.join("p.json"), download.to_string()).unwrap();
    config(RangerSource::File(folder.join("p.json")))
}

struct Plugin {
    ranger: Arc<Ranger>,
    duties: Duties,
}

impl Plugin {
    fn open(config: &RangerConfig) -> Self {
        let whereabouts = Whereabouts { host_name: "node1".into(), zone: TimeZone::UTC, run: 0xabc };
        let (ranger, duties) = Ranger::open(config, whereabouts).unwrap();
        Self { ranger, duties }
    }

    fn decide(&self, user: &str, name: &str) -> Verdict {
        self.decide_by(user, name, |question| self.ranger.decide(question, NOW))
    }

    fn decide_by(&self, user: &str, name: &str, decide: impl FnOnce(&Question<'_>) -> Verdict) -> Verdict {
        let (principal, address) = (&Principal::user(user), [10, 0, 0, 1].into());
        let question = Question { principal, address, operation: Operation::Write, kind: ResourceKind::Topic, name };
        decide(&question)
    }

    /// Which of the users a, b and c may write.
    fn writers(&self) -> String {
        ["a", "b", "c"].into_iter().filter(|user| self.decide(user, "t").is_allowed).collect()
    }

    /// The writers after a poll.
    fn poll(&mut self) -> String {
        self.duties.refresher.refresh(NOW, &|_| true);
        self.writers()
    }

    fn voids_verdicts(&self, step: impl FnOnce()) -> bool {
        let before = self.ranger.version();
        step();
        self.ranger.version() > before
    }
}

#[test]
fn a_policy_file_is_followed_while_it_is_good() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    let mut plugin = Plugin::open(&config_with_file(folder.path(), &download(1, &["a"])));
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
    std::fs::remove_file(folder.path().join("p.json")).unwrap();
    assert_eq!(plugin.poll(), "bc");
    assert_eq!(Plugin::open(&config(RangerSource::File(folder.path().join("p.json")))).writers(), "");
}

#[test]
fn the_edge_of_a_schedule_voids_verdicts() {
    let (folder, mut expiring) = (tempfile::tempdir().unwrap(), download(1, &["a"]));
    expiring["policies"][0]["validitySchedules"] = json!([{"endTime": "1970/01/01 00:01:00"}]);
    let plugin = Plugin::open(&config_with_file(folder.path(), &expiring));
    let voids = |last, now| plugin.voids_verdicts(|| plugin.ranger.tick(Timestamp(last), Timestamp(now)));
    assert_eq!([voids(59_800, 59_900), voids(59_950, 60_050), voids(70_000, 70_100)], [false, true, false]);
    assert!(voids(70_000, 50_000), "the clock was set back");
}

#[test]
fn groups_are_looked_up_late_if_need_be_and_outlast_a_failure() {
    let (folder, mut denying) = (tempfile::tempdir().unwrap(), download(1, &["a"]));
    denying["policies"][0]["denyPolicyItems"] = json!([{"accesses": [{"type": "publish"}], "groups": ["guests"]}]);
    let mut config = config_with_file(folder.path(), &denying);
    config.people.has_system_groups = true;
    let plugin = Plugin::open(&config);
    // Whether the lookup voids verdicts, and whether `a` may write after it.
    let look_up = |minute: i64, groups: Option<&str>| {
        let now = Timestamp(NOW.0 + minute * 60_000);
        plugin.ranger.tick(now, now);
        let lookup = plugin.duties.lookups.try_recv().ok()?;
        let found = groups.map(|group| vec![group.into()]).ok_or(io::ErrorKind::TimedOut.into());
        let voids = plugin.voids_verdicts(|| plugin.ranger.look_up(&lookup, now, |_| found));
        Some((voids, plugin.decide("a", "t").is_allowed))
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
    assert_eq!(look_up(17, Some("staff")), None, "he has left");
}

#[test]
fn a_user_has_one_lookup_at_a_time() {
    use futures_util::FutureExt;

    let ((groups, lookups), [a, b]) = (Groups::new(), ["a", "b"].map(Principal::user));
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
        let folder = tempfile::tempdir().unwrap();
        let mut config = config_with_file(folder.path(), &download(1, &["a"]));
        config.people.has_stored_groups = true;
        let mut plugin = Plugin::open(&config);
        assert_eq!(plugin.poll(), "a");
        std::fs::write(folder.path().join("p.json"), policies.to_string()).unwrap();
        assert_eq!(plugin.poll(), "", "{file}");
        std::fs::write(folder.path().join(file), empty.to_string()).unwrap();
        assert_eq!(plugin.poll(), "a", "{file}");
    }
}
