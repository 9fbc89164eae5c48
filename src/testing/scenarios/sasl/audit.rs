//! The audit log.

use serde_json::{Value, json};

use super::*;
use crate::config::AuditConfig;
use crate::model::{NodeId, Timestamp};
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::security::audit::{AuditLog, AuditLogFormat, Auditor};

#[test]
fn logins_denials_and_changes_are_recorded_without_secrets() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("audit.log");
    let config = AuditConfig { file: file.clone(), file_bytes_max: 1 << 20, files_kept: 1, summary_interval: SECOND };
    let auditor = Auditor::open(&config, AuditLogFormat(NodeId(1))).unwrap();
    let acls = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    scenario(&[acls, "super.users=User:ANONYMOUS;User:alice"], async |server| {
        server.create("t", 1, &[]).await;
        server.audit = AuditLog::to(&auditor);
        server.crash_and_restart().await;
        assert!(connect_as(server, Plain, "eve\n", "sesame").await.is_err());
        let mut bob = connect_as(server, Plain, "bob", "b").await.unwrap();
        let delete = DeleteTopicsRequest { topic_names: vec!["t".into()], timeout_ms: 5000, ..Default::default() };
        bob.call(5, &delete).await;
        let mut alice = connect_as(server, ScramSha256, "alice", "a").await.unwrap();
        alter(&mut alice, &[], vec![upsertion("carol", "sesame")]).await;
        let jaas = r#"org.apache.kafka.common.security.plain.PlainLoginModule required user_dave="sesame";"#;
        edit(&mut alice, NODE, "listener.name.sasl_plaintext.plain.sasl.jaas.config", SET, jaas).await;
    });
    auditor.finish(Timestamp(0));

    let text = std::fs::read_to_string(file).unwrap();
    assert!(!text.contains("sesame"), "{text}");
    let lines = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let hidden = "broker 1: set listener.name.sasl_plaintext.plain.sasl.jaas.config=[hidden]";
    for expected in [
        json!({"event": "failed_login", "listener": "SASL_PLAINTEXT", "node": 1, "count": 1}),
        json!({"event": "login", "principal": "User:bob", "mechanism": "PLAIN"}),
        json!({"event": "denial", "principal": "User:bob", "resource_type": "Topic", "resource": "t"}),
        json!({"request": "DeleteTopics", "changes": ["topic t"], "errors": ["TOPIC_AUTHORIZATION_FAILED"]}),
        json!({"principal": "User:alice", "changes": ["user carol: set SCRAM-SHA-256"], "errors": []}),
        json!({"event": "change", "request": "IncrementalAlterConfigs", "changes": [hidden]}),
    ] {
        let matches = |line: &Value| expected.as_object().unwrap().iter().all(|(key, value)| line[key] == *value);
        assert!(lines.iter().any(matches), "{expected} is not in {text}");
    }
}
