//! One audit line, with the fields of Ranger's `AuthzAuditEvent`.

use std::net::IpAddr;

use serde::Serialize;

use super::ProcessInfo;
use super::engine::{Evaluation, access_type, resource_type};
use crate::config::RangerConfig;
use crate::security::audit::{AuditFormat, AuditSummary, clip};
use crate::security::{AccessRequest, Operation, Principal, ResourceType, java_address_text};

/// The id of Kafka's service definition in Ranger.
const REPO_TYPE: u8 = 9;

/// Decisions that agree in all these fields are summarised in one line.
#[derive(PartialEq, Eq, Hash)]
pub struct AuditEvent {
    principal: Principal,
    address: IpAddr,
    operation: Operation,
    kind: ResourceType,
    name: Box<str>,
    decision: Evaluation,
}

impl AuditEvent {
    pub fn new(request: &AccessRequest<'_>, decision: Evaluation) -> Self {
        let AccessRequest { principal, address, operation, kind, name } = *request;
        let name = clip(name).into();
        Self { principal: principal.clone(), address, operation, kind, name, decision }
    }

    pub fn heap_bytes(&self) -> usize {
        self.name.len() + self.decision.tags.iter().map(|tag| size_of::<String>() + tag.len()).sum::<usize>()
    }
}

#[derive(Serialize)]
struct AuditRecord<'a> {
    #[serde(rename = "repoType")]
    repo_type: u8,
    repo: &'a str,
    #[serde(rename = "reqUser")]
    user: &'a str,
    #[serde(rename = "evtTime")]
    time: String,
    access: &'a str,
    resource: &'a str,
    #[serde(rename = "resType")]
    resource_type: &'a str,
    action: &'a str,
    result: u8,
    agent: &'a str,
    policy: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_version: Option<i64>,
    enforcer: &'a str,
    #[serde(rename = "cliIP")]
    address: String,
    #[serde(rename = "reqData")]
    data: &'a str,
    #[serde(rename = "agentHost")]
    host: &'a str,
    #[serde(rename = "logType")]
    log_type: &'a str,
    id: String,
    seq_num: u64,
    event_count: u64,
    event_dur_ms: u128,
    tags: &'a [String],
    cluster_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone_name: Option<&'a str>,
}

pub struct Recorder {
    service: String,
    cluster_name: String,
    host_name: String,
    /// Written as a UUID.
    run_id: String,
    lines: u64,
}

impl Recorder {
    pub fn new(config: &RangerConfig, process: &ProcessInfo) -> Self {
        let hex = format!("{:032x}", process.run_id);
        Self {
            service: config.service.clone(),
            cluster_name: config.cluster_name.clone(),
            host_name: process.host_name.clone(),
            run_id: [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"),
            lines: 0,
        }
    }
}

impl AuditFormat for Recorder {
    const NAME: &str = "Ranger's audit";
    type Event = AuditEvent;

    fn line(&mut self, event: &AuditEvent, summary: &AuditSummary) -> Vec<u8> {
        let (decision, access) = (&event.decision, access_type(event.operation));
        let time = jiff::Timestamp::from_millisecond(summary.first.0).unwrap_or_default();
        let (policy, policy_version) = decision.policy.unwrap_or((-1, None));
        let record = AuditRecord {
            repo_type: REPO_TYPE,
            repo: &self.service,
            user: event.principal.name(),
            time: time.strftime("%Y-%m-%d %H:%M:%S%.3f").to_string(),
            access,
            resource: &event.name,
            resource_type: resource_type(event.kind),
            action: access,
            result: decision.is_allowed.into(),
            agent: "kafka",
            policy,
            policy_version,
            enforcer: "ranger-acl",
            address: java_address_text(event.address),
            data: &event.name,
            host: &self.host_name,
            log_type: "RangerAudit",
            id: format!("{}-{}", self.run_id, self.lines),
            seq_num: self.lines,
            event_count: summary.count,
            event_dur_ms: summary.last.since(summary.first).as_millis(),
            tags: &decision.tags,
            cluster_name: &self.cluster_name,
            zone_name: decision.zone.as_deref(),
        };
        self.lines += 1;
        serde_json::to_vec(&record).expect("strings and numbers are JSON")
    }
}
