//! A typed call for each controller command. An error means that the command was rejected, or that its result is
//! unknown.

use std::ops::Range;

use super::ControllerClient;
use crate::cluster::controller::{
    AddPartitions, AllocateProducerIds, AlterFsyncPromises, AlterGroupSettings, AlterPartition, AlterQuotas,
    AlterScramUsers, AlterSettings, BrokerAndEpoch, BrokerRegistration, BumpLeaderEpoch, ChangeResults,
    ChangeTokenExpiry, ConfigChange, ConfigResource, ControllerError, CreateAcls, CreateDelegationToken, CreateTopics,
    CreatedTopic, DeleteAcls, DeleteTopics, DeletedTopic, ElectLeaders, ElectionType, EncodedCommand,
    FsyncPromiseChange, IsrChange, LogEnd, NewPartitions, NewTopic, QuotaChange, Reassign, Reassignment, ReplicaFault,
    ReportLoad, ReportLogEnds, ReportReplicaFaults, ScramAlterError, SeedScramUsers, SetClusterId, TaggedCommand,
    TokenRefusal, TopicKey, UnregisterBroker, decode_reply,
};
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, NodeId, PartitionId, Timestamp};
use crate::security::acl::{Acl, AclFilter};
use crate::security::sasl::{Credential, Key, ScramAccount};

impl ControllerClient {
    async fn call<C: TaggedCommand>(&self, command: C) -> Result<C::Reply, ControllerError> {
        self.call_or_validate(command, false).await
    }

    async fn call_or_validate<C: TaggedCommand>(
        &self,
        command: C,
        validate_only: bool,
    ) -> Result<C::Reply, ControllerError> {
        decode_reply(&self.submit(EncodedCommand::new(&command, validate_only)).await?)
    }

    /// Leaves the node fenced. A retry gets the same broker epoch.
    pub async fn register(&self, registration: BrokerRegistration) -> Result<BrokerEpoch, ControllerError> {
        self.call(registration).await
    }

    pub async fn set_cluster_id(&self, command: SetClusterId) -> Result<(), ControllerError> {
        self.call(command).await
    }

    pub async fn unregister(&self, node: NodeId) -> Result<(), ControllerError> {
        self.call(UnregisterBroker { node }).await
    }

    /// The result of each change shows only in the image.
    pub async fn alter_partition(
        &self,
        broker: BrokerId,
        broker_epoch: BrokerEpoch,
        changes: Vec<IsrChange>,
    ) -> Result<(), ControllerError> {
        self.call(AlterPartition { leader: BrokerAndEpoch { broker, broker_epoch }, changes }).await
    }

    /// Bumps the leader epoch above `current`, unless it is already higher or the partition has been deleted.
    pub async fn bump_leader_epoch(&self, partition: PartitionId, current: LeaderEpoch) -> Result<(), ControllerError> {
        self.call(BumpLeaderEpoch { partition, current }).await
    }

    pub async fn report_replica_faults(
        &self,
        broker: BrokerId,
        broker_epoch: BrokerEpoch,
        faults: Vec<(PartitionId, ReplicaFault)>,
    ) -> Result<(), ControllerError> {
        let replica = BrokerAndEpoch { broker, broker_epoch };
        self.call(ReportReplicaFaults { replica, faults, are_offline: false }).await
    }

    /// What they had not fsynced may be lost, as with a torn tail.
    pub async fn report_offline_replicas(
        &self,
        broker: BrokerId,
        broker_epoch: BrokerEpoch,
        partitions: Vec<PartitionId>,
    ) -> Result<(), ControllerError> {
        let (replica, faults) = (BrokerAndEpoch { broker, broker_epoch }, partitions.into_iter());
        let faults = faults.map(|id| (id, ReplicaFault::Torn)).collect();
        self.call(ReportReplicaFaults { replica, faults, are_offline: true }).await
    }

    pub async fn report_log_ends(
        &self,
        broker: BrokerId,
        broker_epoch: BrokerEpoch,
        logs: Vec<LogEnd>,
    ) -> Result<(), ControllerError> {
        self.call(ReportLogEnds { replica: BrokerAndEpoch { broker, broker_epoch }, logs }).await
    }

    pub async fn alter_fsync_promises(
        &self,
        broker: BrokerId,
        broker_epoch: BrokerEpoch,
        changes: Vec<FsyncPromiseChange>,
    ) -> Result<(), ControllerError> {
        self.call(AlterFsyncPromises { replica: BrokerAndEpoch { broker, broker_epoch }, changes }).await
    }

    pub async fn report_load(&self, report: ReportLoad) -> Result<(), ControllerError> {
        self.call(report).await
    }

    /// Allocates a block of unused producer ids.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, ControllerError> {
        self.call(AllocateProducerIds {}).await.map(|(first, end)| first..end)
    }

    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Result<ChangeResults<CreatedTopic>, ControllerError> {
        self.call_or_validate(CreateTopics { topics }, validate_only).await
    }

    pub async fn add_partitions(
        &self,
        additions: Vec<NewPartitions>,
        validate_only: bool,
    ) -> Result<ChangeResults<()>, ControllerError> {
        self.call_or_validate(AddPartitions { additions }, validate_only).await
    }

    pub async fn delete_topics(&self, topics: Vec<TopicKey>) -> Result<ChangeResults<DeletedTopic>, ControllerError> {
        self.call(DeleteTopics { topics }).await
    }

    pub async fn alter_settings(
        &self,
        changes: Vec<ConfigChange>,
        validate_only: bool,
    ) -> Result<ChangeResults<()>, ControllerError> {
        if changes.iter().any(|change| matches!(change.subject, ConfigResource::Group(_))) {
            return self.call_or_validate(AlterGroupSettings { changes }, validate_only).await;
        }
        self.call_or_validate(AlterSettings { changes }, validate_only).await
    }

    pub async fn create_acls(&self, acls: Vec<Acl>) -> Result<ChangeResults<()>, ControllerError> {
        self.call(CreateAcls { acls }).await
    }

    pub async fn delete_acls(&self, filters: Vec<AclFilter>) -> Result<ChangeResults<Vec<Acl>>, ControllerError> {
        self.call(DeleteAcls { filters }).await
    }

    pub async fn alter_quotas(
        &self,
        changes: Vec<QuotaChange>,
        validate_only: bool,
    ) -> Result<ChangeResults<()>, ControllerError> {
        self.call_or_validate(AlterQuotas { changes }, validate_only).await
    }

    /// A result for each deletion, and then for each upsertion.
    pub async fn alter_scram_users(
        &self,
        deletions: Vec<ScramAccount>,
        upsertions: Vec<(ScramAccount, Credential)>,
    ) -> Result<Vec<Result<(), ScramAlterError>>, ControllerError> {
        self.call(AlterScramUsers { deletions, upsertions, decoy_key: Key::random() }).await
    }

    pub async fn create_delegation_token(&self, creation: CreateDelegationToken) -> Result<(), ControllerError> {
        self.call(creation).await
    }

    pub async fn change_token_expiry(
        &self,
        change: ChangeTokenExpiry,
    ) -> Result<Result<Timestamp, TokenRefusal>, ControllerError> {
        self.call(change).await
    }

    pub async fn seed_scram_users(&self, initial: Vec<(ScramAccount, Credential)>) -> Result<(), ControllerError> {
        self.call(SeedScramUsers { initial, decoy_key: Key::random() }).await
    }

    pub async fn elect_leaders(
        &self,
        election: ElectionType,
        partitions: Vec<PartitionId>,
        needs_all_reports: bool,
    ) -> Result<ChangeResults<()>, ControllerError> {
        self.call(ElectLeaders { election, partitions, needs_all_reports }).await
    }

    pub async fn reassign(
        &self,
        reassignments: Vec<Reassignment>,
        may_change_factor: bool,
    ) -> Result<ChangeResults<()>, ControllerError> {
        self.call(Reassign { reassignments, may_change_factor }).await
    }
}
