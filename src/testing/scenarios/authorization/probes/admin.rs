//! Probes for the config, cluster and security requests.

use super::{Probe, probe};
use crate::cluster::controller::METADATA_TOPIC;
use crate::model::Uuid;
use crate::protocol::wire::add_raft_voter::AddRaftVoterRequest;
use crate::protocol::wire::alter_client_quotas::{AlterClientQuotasRequest, EntryData, OpData};
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::wire::alter_replica_log_dirs::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest,
};
use crate::protocol::wire::describe_acls::DescribeAclsRequest;
use crate::protocol::wire::describe_client_quotas::{DescribeClientQuotasRequest, EntityData};
use crate::protocol::wire::describe_cluster::DescribeClusterRequest;
use crate::protocol::wire::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use crate::protocol::wire::describe_log_dirs::DescribeLogDirsRequest;
use crate::protocol::wire::describe_quorum::{DescribeQuorumRequest, asked};
use crate::protocol::wire::elect_leaders::{ElectLeadersRequest, TopicPartitions};
use crate::protocol::wire::list_config_resources::ListConfigResourcesRequest;
use crate::protocol::wire::list_partition_reassignments::ListPartitionReassignmentsRequest;
use crate::protocol::wire::remove_raft_voter::RemoveRaftVoterRequest;
use crate::protocol::wire::salvage_partition::SalvagePartitionRequest;
use crate::protocol::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest, ScramCredentialUpsertion, UserName,
};
use crate::protocol::wire::unregister_broker::UnregisterBrokerRequest;
use crate::protocol::wire::unregister_controller::UnregisterControllerRequest;
use crate::protocol::wire::update_features::UpdateFeaturesRequest;
use crate::protocol::wire::{alter_configs, incremental_alter_configs as incremental};
use crate::security::Operation::{self, *};
use crate::testing::scenarios::authorization::resources::TestResources;
use crate::testing::scenarios::authorization::test_broker::{
    any_acl, create_acls_request, delete_acls_request, on_cluster, on_group, on_topic,
};

pub fn configs(TestResources { topic, group, .. }: TestResources) -> Vec<Probe> {
    let of = |resource_type, name: &str, key: &str, acl: &dyn Fn(Operation) -> _| {
        let value = Some("50000".to_owned());
        let resources =
            vec![DescribeConfigsResource { resource_type, resource_name: name.into(), ..Default::default() }];
        let describe = DescribeConfigsRequest { resources, ..Default::default() };
        let configs = vec![alter_configs::AlterableConfig { name: key.into(), value: value.clone() }];
        let resources =
            vec![alter_configs::AlterConfigsResource { resource_type, resource_name: name.into(), configs }];
        let replace = alter_configs::AlterConfigsRequest { resources, validate_only: false };
        let configs = vec![incremental::AlterableConfig { name: key.into(), config_operation: 0, value }];
        let resources = vec![incremental::AlterConfigsResource { resource_type, resource_name: name.into(), configs }];
        let edit = incremental::IncrementalAlterConfigsRequest { resources, validate_only: false };
        [
            probe(.., describe).needs([acl(DescribeConfigs)]),
            probe(.., replace).needs([acl(AlterConfigs)]),
            probe(.., edit).needs([acl(AlterConfigs)]),
        ]
    };
    let all = [
        of(2, topic, "max.message.bytes", &|operation| on_topic(operation, topic)),
        of(4, "", "message.max.bytes", &on_cluster),
        of(32, group, "consumer.session.timeout.ms", &|operation| on_group(operation, group)),
    ];
    all.into_iter().flatten().collect()
}

/// These name nodes that do not exist, because each request is eventually allowed and executed.
pub fn cluster(TestResources { topic, .. }: TestResources) -> Vec<Probe> {
    let (alter, describe) = (|| [on_cluster(Alter)], || [on_cluster(Describe)]);
    let topic_partitions = Some(vec![TopicPartitions { topic: topic.into(), partitions: vec![0] }]);
    let partitions = vec![ReassignablePartition { partition_index: 0, replicas: None }];
    let moves = vec![ReassignableTopic { name: topic.into(), partitions }];
    let log = vec![asked::TopicData { topic_name: METADATA_TOPIC.into(), partitions: vec![Default::default()] }];
    let moved = vec![AlterReplicaLogDirTopic { name: topic.into(), partitions: vec![0] }];
    let dirs = vec![AlterReplicaLogDir { path: "/nowhere".into(), topics: moved }];
    let (cluster_id, voter_id, voter_directory_id) = (None, 77, Uuid([7; 16]));
    let added =
        AddRaftVoterRequest { cluster_id, voter_id, voter_directory_id, timeout_ms: 1000, ..Default::default() };
    vec![
        probe(.., DescribeClusterRequest { include_cluster_authorized_operations: true, ..Default::default() })
            .shows("cluster_authorized_operations: 256", describe()),
        probe(..=2, DescribeLogDirsRequest::default()).shows("log_dir", describe()),
        probe(3.., DescribeLogDirsRequest::default()).needs(describe()),
        probe(.., AlterReplicaLogDirsRequest { dirs }).needs(alter()),
        probe(.., ElectLeadersRequest { topic_partitions, ..Default::default() }).needs(alter()),
        probe(.., AlterPartitionReassignmentsRequest { topics: moves, ..Default::default() }).needs(alter()),
        probe(.., ListPartitionReassignmentsRequest::default()).needs(describe()),
        probe(.., DescribeQuorumRequest { topics: log }).needs(describe()),
        probe(.., added).needs(alter()),
        probe(.., RemoveRaftVoterRequest { cluster_id: None, voter_id, voter_directory_id }).needs(alter()),
        probe(.., UnregisterBrokerRequest { broker_id: 77 }).needs(alter()),
        probe(.., UnregisterControllerRequest { controller_id: 77 }).needs(alter()),
        probe(.., UpdateFeaturesRequest::default()).needs(alter()),
        probe(.., SalvagePartitionRequest::default()).needs(alter()),
        probe(.., ListConfigResourcesRequest::default()).needs([on_cluster(DescribeConfigs)]),
    ]
}

pub fn security(_: TestResources) -> Vec<Probe> {
    let (name, salted_password) = ("mallory".to_owned(), vec![7; 32].into());
    let users = Some(vec![UserName { name: name.clone() }]);
    let entity = vec![EntityData { entity_type: "user".into(), entity_name: Some(name.clone()) }];
    let ops = vec![OpData { key: "producer_byte_rate".into(), value: 1000.0, remove: false }];
    let upsertion =
        ScramCredentialUpsertion { name, mechanism: 1, iterations: 4096, salt: "salt".into(), salted_password };
    vec![
        probe(.., AlterUserScramCredentialsRequest { deletions: Vec::new(), upsertions: vec![upsertion] })
            .needs([on_cluster(Alter)]),
        probe(.., DescribeUserScramCredentialsRequest { users }).needs([on_cluster(Describe)]),
        probe(.., AlterClientQuotasRequest { entries: vec![EntryData { entity, ops }], validate_only: false })
            .needs([on_cluster(AlterConfigs)]),
        probe(.., DescribeClientQuotasRequest::default()).needs([on_cluster(DescribeConfigs)]),
        probe(.., any_acl()).needs([on_cluster(Describe)]),
        probe(.., create_acls_request(&[on_topic(Read, "*")])).needs([on_cluster(Alter)]),
        probe(.., delete_acls_request(&[DescribeAclsRequest { resource_type_filter: 2, ..any_acl() }]))
            .needs([on_cluster(Alter)]),
    ]
}
