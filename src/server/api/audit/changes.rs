//! What each administrative request asks for, as text. It has no password, token or other secret.

use std::any::Any;
use std::iter::once;

use crate::config::{HIDDEN, is_secret};
use crate::protocol::wire::delegation_tokens::{
    CreateDelegationTokenRequest, ExpireDelegationTokenRequest, RenewDelegationTokenRequest,
};
use crate::protocol::wire::incremental_alter_configs::IncrementalAlterConfigsRequest;
use crate::protocol::wire::{self, group, share, transaction};

type Changes<'a> = Box<dyn Iterator<Item = String> + 'a>;

/// Kafka's names, by wire code.
const CONFIG_RESOURCES: &[(i8, &str)] =
    &[(2, "topic"), (4, "broker"), (8, "broker-logger"), (16, "client-metrics"), (32, "group")];
const CONFIG_OPERATIONS: &[&str] = &["set", "delete", "append", "subtract"];
const RESOURCE_TYPES: &[&str] =
    &["Unknown", "Any", "Topic", "Group", "Cluster", "TransactionalId", "DelegationToken", "User"];
const PATTERN_TYPES: &[&str] = &["Unknown", "Any", "Match", "Literal", "Prefixed"];
const PERMISSIONS: &[&str] = &["Unknown", "Any", "Deny", "Allow"];
const OPERATIONS: &[&str] = &[
    "Unknown",
    "Any",
    "All",
    "Read",
    "Write",
    "Create",
    "Delete",
    "Alter",
    "Describe",
    "ClusterAction",
    "DescribeConfigs",
    "AlterConfigs",
    "IdempotentWrite",
    "CreateTokens",
    "DescribeTokens",
    "TwoPhaseCommit",
];
const SCRAM_MECHANISMS: &[&str] = &["Unknown", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// `None` for any other request, and for one that only validates.
pub fn describe(request: &dyn Any) -> Option<Changes<'_>> {
    macro_rules! each {
        ($($name:ident: $type:ty $(where $changes_something:expr)? => $changes:expr,)*) => {$(
            if let Some($name) = request.downcast_ref::<$type>()$(.filter(|$name| $changes_something))? {
                return Some(Box::new($changes));
            }
        )*};
    }
    each! {
        it: wire::create_topics::CreateTopicsRequest where !it.validate_only => it.topics.iter().flat_map(|topic| {
            let configs = topic.configs.iter().map(|it| setting((2, &topic.name), 0, &it.name, &it.value));
            once(format!("topic {}", topic.name)).chain(configs)
        }),
        it: wire::delete_topics::DeleteTopicsRequest => {
            let topics = it.topics.iter().map(|it| it.name.clone().unwrap_or_else(|| it.topic_id.to_string()));
            topics.chain(it.topic_names.iter().cloned()).map(|topic| format!("topic {topic}"))
        },
        it: wire::create_partitions::CreatePartitionsRequest where !it.validate_only =>
            it.topics.iter().map(|topic| format!("topic {}: {} partitions", topic.name, topic.count)),
        it: wire::delete_records::DeleteRecordsRequest => it.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| format!("{}-{}: before {}", topic.name, it.partition_index, it.offset))
        }),
        it: wire::alter_configs::AlterConfigsRequest where !it.validate_only => it.resources.iter().flat_map(|it| {
            let resource = (it.resource_type, it.resource_name.as_str());
            let settings = it.configs.iter().map(move |it| setting(resource, 0, &it.name, &it.value));
            once(format!("{}: replace all", config_resource(resource))).chain(settings)
        }),
        it: IncrementalAlterConfigsRequest where !it.validate_only => it.resources.iter().flat_map(|it| {
            let resource = (it.resource_type, it.resource_name.as_str());
            it.configs.iter().map(move |it| setting(resource, it.config_operation, &it.name, &it.value))
        }),
        it: wire::create_acls::CreateAclsRequest => it.creations.iter().map(|it| {
            let codes = [it.permission_type, it.operation, it.resource_type, it.resource_pattern_type];
            acl(codes, [&it.principal, &it.host, &it.resource_name].map(|text| Some(text.as_str())))
        }),
        it: wire::delete_acls::DeleteAclsRequest => it.filters.iter().map(|it| {
            let codes = [it.permission_type, it.operation, it.resource_type_filter, it.pattern_type_filter];
            acl(codes, [&it.principal_filter, &it.host_filter, &it.resource_name_filter].map(Option::as_deref))
        }),
        it: wire::alter_client_quotas::AlterClientQuotasRequest where !it.validate_only => it.entries.iter().flat_map(|entry| {
            let parts = entry.entity.iter().map(|it| format!("{} {}", it.entity_type, it.entity_name.as_deref().unwrap_or("<default>")));
            let entity = Vec::from_iter(parts.take(3)).join(", ");
            entry.ops.iter().map(move |it| match it.remove {
                true => format!("{entity}: delete {}", it.key),
                false => format!("{entity}: set {}={}", it.key, it.value),
            })
        }),
        it: wire::scram_credentials::AlterUserScramCredentialsRequest => {
            let deletions = it.deletions.iter().map(|it| (&it.name, "delete", it.mechanism));
            let changes = deletions.chain(it.upsertions.iter().map(|it| (&it.name, "set", it.mechanism)));
            changes.map(|(user, verb, mechanism)| format!("user {user}: {verb} {}", name(SCRAM_MECHANISMS, mechanism)))
        },
        it: wire::alter_partition_reassignments::AlterPartitionReassignmentsRequest => it.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| match &it.replicas {
                Some(replicas) => format!("{}-{}: to {replicas:?}", topic.name, it.partition_index),
                None => format!("{}-{}: cancel", topic.name, it.partition_index),
            })
        }),
        it: wire::elect_leaders::ElectLeadersRequest => {
            let kind = name(&["preferred", "unclean"], it.election_type);
            let named = it.topic_partitions.iter().flatten().map(move |it| format!("{} {:?}: {kind}", it.topic, it.partitions));
            named.chain(it.topic_partitions.is_none().then(|| format!("all partitions: {kind}")))
        },
        it: wire::alter_replica_log_dirs::AlterReplicaLogDirsRequest => it.dirs.iter().flat_map(|dir| {
            dir.topics.iter().map(|topic| format!("{} {:?}: to {}", topic.name, topic.partitions, dir.path))
        }),
        it: wire::unregister_broker::UnregisterBrokerRequest => once(format!("broker {}", it.broker_id)),
        it: wire::unregister_controller::UnregisterControllerRequest => once(format!("controller {}", it.controller_id)),
        it: wire::add_raft_voter::AddRaftVoterRequest => once(format!("controller {}", it.voter_id)),
        it: wire::remove_raft_voter::RemoveRaftVoterRequest => once(format!("controller {}", it.voter_id)),
        it: wire::update_features::UpdateFeaturesRequest where !it.validate_only =>
            it.feature_updates.iter().map(|it| format!("{}={}", it.feature, it.max_version_level)),
        it: wire::salvage_partition::SalvagePartitionRequest where it.rewrite => once(format!("{}-{}", it.topic, it.partition)),
        it: group::delete_groups::DeleteGroupsRequest => it.groups_names.iter().map(|group| format!("group {group}")),
        it: group::offset_delete::OffsetDeleteRequest => it.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|each| format!("group {}: {}-{}", it.group_id, topic.name, each.partition_index))
        }),
        it: share::alter_share_group_offsets::AlterShareGroupOffsetsRequest => it.topics.iter().flat_map(|topic| {
            let (group, name) = (&it.group_id, &topic.topic_name);
            topic.partitions.iter().map(move |it| format!("group {group}: {name}-{} to {}", it.partition_index, it.start_offset))
        }),
        it: share::delete_share_group_offsets::DeleteShareGroupOffsetsRequest =>
            it.topics.iter().map(|topic| format!("group {}: {}", it.group_id, topic.topic_name)),
        it: transaction::write_txn_markers::WriteTxnMarkersRequest => it.markers.iter().flat_map(|marker| {
            let (producer, verb) = (marker.producer_id, if marker.transaction_result { "commit" } else { "abort" });
            marker.topics.iter().map(move |it| format!("{} {:?}: {verb} producer {producer}", it.name, it.partition_indexes))
        }),
        it: CreateDelegationTokenRequest => {
            let renewers = it.renewers.iter().map(|it| format!("renewer {}", it.principal_name));
            it.owner_principal_name.iter().filter(|it| !it.is_empty()).map(|owner| format!("owner {owner}")).chain(renewers)
        },
        it: RenewDelegationTokenRequest => once(format!("for {} ms", it.renew_period_ms)),
        it: ExpireDelegationTokenRequest => once(format!("in {} ms", it.expiry_time_period_ms)),
    }
    None
}

fn name(names: &[&'static str], code: i8) -> &'static str {
    usize::try_from(code).ok().and_then(|code| names.get(code)).unwrap_or(&"Unknown")
}

fn config_resource((code, name): (i8, &str)) -> String {
    let kind = CONFIG_RESOURCES.iter().find(|(known, _)| *known == code).map_or("Unknown", |(_, kind)| kind);
    format!("{kind} {}", if name.is_empty() { "<default>" } else { name })
}

fn setting(resource: (i8, &str), operation: i8, key: &str, value: &Option<String>) -> String {
    let value =
        value.as_ref().map_or(String::new(), |value| format!("={}", if is_secret(key) { HIDDEN } else { value }));
    format!("{}: {} {key}{value}", config_resource(resource), name(CONFIG_OPERATIONS, operation))
}

fn acl([permission, operation, resource_type, pattern_type]: [i8; 4], texts: [Option<&str>; 3]) -> String {
    let [principal, host, resource] = texts.map(|text| text.unwrap_or("<any>"));
    let (permission, operation) = (name(PERMISSIONS, permission), name(OPERATIONS, operation));
    let (resource_type, pattern_type) = (name(RESOURCE_TYPES, resource_type), name(PATTERN_TYPES, pattern_type));
    format!("{permission} {principal} from {host} to {operation} {resource_type}:{pattern_type}:{resource}")
}
