use super::super::denials::{IN_REQUEST_MAX, NAME_BYTES_IN_REQUEST_MAX, NAMED_MAX};
use super::*;
use crate::config::AuditConfig;
use crate::security::audit::QUEUED_MAX;

fn audited(dir: &Path, file_bytes_max: u64) -> (Plugin, Auditor<Recorder>) {
    let audit = AuditConfig {
        file: dir.join("audit"),
        file_bytes_max,
        files_kept: 2,
        summary_interval: Duration::from_secs(5),
    };
    let mut plugin = Plugin::open(&RangerConfig { audit: Some(audit), ..config_with_file(dir, &download(1, &["a"])) });
    let mut auditor = plugin.workers.auditor.take().unwrap();
    auditor.tick(NOW);
    (plugin, auditor)
}

fn lines(path: PathBuf) -> Vec<Value> {
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn like_decisions_of_all_connections_make_one_line_in_rangers_format() {
    let dir = tempfile::tempdir().unwrap();
    let (plugin, mut auditor) = audited(dir.path(), 1 << 20);
    let [cached, other, denied, _unused] = ["a", "a", "b\n", "c"].map(|user| plugin.decide(user, "t"));
    for (millis, decisions) in [(100, vec![&cached, &cached]), (400, vec![&other, &cached, &denied]), (4900, vec![])] {
        decisions.into_iter().for_each(AuditedDecision::count);
        auditor.tick(Timestamp(NOW.0 + millis));
    }
    assert!(lines(dir.path().join("audit")).is_empty());
    auditor.tick(Timestamp(NOW.0 + 5000));
    cached.count();
    auditor.finish(Timestamp(NOW.0 + 5001));

    let [allowed, denied, last] = &lines(dir.path().join("audit"))[..] else { panic!("three lines") };
    let expected = json!({
        "repoType": 9, "repo": "prod", "reqUser": "a", "evtTime": "2030-03-17 17:46:40.100", "access": "publish",
        "resource": "t", "resType": "topic", "action": "publish", "result": 1, "agent": "kafka", "policy": 7,
        "policy_version": 2, "enforcer": "ranger-acl", "cliIP": "10.0.0.1", "reqData": "t", "agentHost": "node1",
        "logType": "RangerAudit", "id": "00000000-0000-0000-0000-000000000abc-0", "seq_num": 0, "event_count": 4,
        "event_dur_ms": 300, "tags": [], "cluster_name": "east & west",
    });
    assert_eq!(*allowed, expected);
    assert_eq!(json!([denied["reqUser"], denied["result"], denied["policy"]]), json!(["b\n", 0, -1]));
    assert_eq!(json!([last["event_count"], last["seq_num"]]), json!([1, 2]));
}

#[test]
fn files_are_rotated_within_their_limits() {
    let dir = tempfile::tempdir().unwrap();
    let (plugin, auditor) = audited(dir.path(), 4096);
    (0..50).for_each(|topic| plugin.decide("a", &topic.to_string()).count());
    plugin.decide("a", &"é".repeat(16_000)).count();
    auditor.finish(NOW);
    let files = ["audit.2", "audit.1", "audit"].map(|name| dir.path().join(name));
    assert!(files.iter().all(|file| file.metadata().unwrap().len() <= 4096) && !dir.path().join("audit.3").exists());
    let numbers: Vec<_> = files.into_iter().flat_map(lines).map(|line| line["seq_num"].as_u64().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(numbers[0]..=50));
}

#[test]
fn a_full_queue_drops_and_counts() {
    let dir = tempfile::tempdir().unwrap();
    let (plugin, mut auditor) = audited(dir.path(), 1 << 20);
    (0..QUEUED_MAX).for_each(|_| plugin.decide("a", "t").count());
    let late = plugin.decide("b", "t");
    (0..3).for_each(|_| late.count());
    assert_eq!(plugin.ranger.audit.as_ref().unwrap().dropped.load(Ordering::Relaxed), 3);
    auditor.tick(NOW);
    late.count();
    auditor.finish(NOW);
    let counts: Vec<_> = lines(dir.path().join("audit")).iter().map(|line| line["event_count"].clone()).collect();
    assert_eq!(counts, [QUEUED_MAX, 1]);
}

#[test]
fn a_flood_of_denials_makes_few_lines_and_displaces_nobody() {
    let dir = tempfile::tempdir().unwrap();
    let ((plugin, auditor), mut denials) = (audited(dir.path(), 1 << 20), DenialLimiter::default());
    let mut deny = |name: &str, now| {
        let decision = plugin.decide_by("b", name, |question| denials.decide(&plugin.ranger, question, now));
        decision.count();
        if name == "last" {
            denials.begin_request();
        }
    };
    (0..QUEUED_MAX).for_each(|number| deny(&number.to_string(), NOW));
    deny("last", NOW);
    deny("early", NOW);
    deny("later", Timestamp(NOW.0 + 5000));
    plugin.decide("a", "t").count();
    auditor.finish(NOW);
    let lines = lines(dir.path().join("audit"));
    let rest: Vec<_> = lines[NAMED_MAX..].iter().map(|line| json!([line["resource"], line["event_count"]])).collect();
    assert_eq!(json!(rest), json!([["(too many to name)", QUEUED_MAX + 2 - NAMED_MAX], ["later", 1], ["t", 1]]));
}

#[test]
fn a_request_with_too_many_denials_is_refused_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let (plugin, _auditor) = audited(dir.path(), 1 << 20);
    for (count, name) in [(IN_REQUEST_MAX, "t".into()), (8, "t".repeat(NAME_BYTES_IN_REQUEST_MAX / 8))] {
        let mut denials = DenialLimiter::default();
        let ask = |denials: &mut DenialLimiter, user| {
            let decision = plugin.decide_by(user, &name, |question| denials.decide(&plugin.ranger, question, NOW));
            (decision.is_allowed, decision.is_cacheable)
        };
        assert!((0..count).all(|_| ask(&mut denials, "a").0 && !ask(&mut denials, "b").0));
        assert_eq!(ask(&mut denials, "a"), (false, false));
        denials.begin_request();
        assert_eq!(ask(&mut denials, "a"), (true, true));
    }
}
