//! A typed call for each of the controller's commands. An error means that it was refused, or that the outcome is unknown.

use std::ops::Range;

use super::Client;
use crate::cluster::controller::{
    AddPartitions, AllocateProducerIds, AlterQuotas, AlterScramUsers, AlterSettings, Alteration, ChangeIsr, CreateAcls,
    CreateTopics, CreatedTopic, DeleteAcls, DeleteTopics, DeletedTopic, ElectLeaders, Election, Fault, Growth,
    IsrChange, LogEnd, Member, NewTopic, Numbered, Order, Outcomes, QuotaChange, Reassign, Reassignment, Refusal,
    Registration, RenewEpoch, ReportLogs, ScramRefusal, SeedScramUsers, StepAside, TopicKey, Unregister,
};
use crate::model::{BrokerId, Incarnation, LeaderEpoch, NodeId, PartitionId};
use crate::security::acl::{Acl, AclFilter};
use crate::security::sasl::{Account, Credential, Key};

impl Client {
    async fn call<C: Numbered>(&self, command: C) -> Result<C::Reply, Refusal> {
        self.call_or_try(command, false).await
    }

    async fn call_or_try<C: Numbered>(&self, command: C, validate_only: bool) -> Result<C::Reply, Refusal> {
        Order::read_reply::<C>(&self.ask(Order::new(&command, validate_only)).await?)
    }

    /// Leaves the node fenced. A retry gets the same incarnation.
    pub async fn register(&self, registration: Registration) -> Result<Incarnation, Refusal> {
        self.call(registration).await
    }

    pub async fn unregister(&self, node: NodeId) -> Result<(), Refusal> {
        self.call(Unregister { node }).await
    }

    /// The image shows what became of each change.
    pub async fn change_isr(
        &self,
        broker: BrokerId,
        incarnation: Incarnation,
        changes: Vec<IsrChange>,
    ) -> Result<(), Refusal> {
        self.call(ChangeIsr { leader: Member { broker, incarnation }, changes }).await
    }

    /// Gives the partition an epoch above `current`, unless it has one already or has been deleted.
    pub async fn renew_epoch(&self, partition: PartitionId, current: LeaderEpoch) -> Result<(), Refusal> {
        self.call(RenewEpoch { partition, current }).await
    }

    pub async fn step_aside(
        &self,
        broker: BrokerId,
        incarnation: Incarnation,
        faults: Vec<(PartitionId, Fault)>,
    ) -> Result<(), Refusal> {
        self.call(StepAside { replica: Member { broker, incarnation }, faults }).await
    }

    pub async fn report_logs(
        &self,
        broker: BrokerId,
        incarnation: Incarnation,
        logs: Vec<LogEnd>,
    ) -> Result<(), Refusal> {
        self.call(ReportLogs { replica: Member { broker, incarnation }, logs }).await
    }

    /// A block of ids that nobody has had before.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.call(AllocateProducerIds {}).await.map(|(first, end)| first..end)
    }

    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Result<Outcomes<CreatedTopic>, Refusal> {
        self.call_or_try(CreateTopics { topics }, validate_only).await
    }

    pub async fn add_partitions(&self, growths: Vec<Growth>, validate_only: bool) -> Result<Outcomes<()>, Refusal> {
        self.call_or_try(AddPartitions { growths }, validate_only).await
    }

    pub async fn delete_topics(&self, topics: Vec<TopicKey>) -> Result<Outcomes<DeletedTopic>, Refusal> {
        self.call(DeleteTopics { topics }).await
    }

    pub async fn alter_settings(
        &self,
        alterations: Vec<Alteration>,
        validate_only: bool,
    ) -> Result<Outcomes<()>, Refusal> {
        self.call_or_try(AlterSettings { alterations }, validate_only).await
    }

    pub async fn create_acls(&self, acls: Vec<Acl>) -> Result<Outcomes<()>, Refusal> {
        self.call(CreateAcls { acls }).await
    }

    pub async fn delete_acls(&self, filters: Vec<AclFilter>) -> Result<Outcomes<Vec<Acl>>, Refusal> {
        self.call(DeleteAcls { filters }).await
    }

    pub async fn alter_quotas(&self, changes: Vec<QuotaChange>, validate_only: bool) -> Result<Outcomes<()>, Refusal> {
        self.call_or_try(AlterQuotas { changes }, validate_only).await
    }

    /// An outcome for each deletion, and then for each upsertion.
    pub async fn alter_scram_users(
        &self,
        deletions: Vec<Account>,
        upsertions: Vec<(Account, Credential)>,
    ) -> Result<Vec<Result<(), ScramRefusal>>, Refusal> {
        self.call(AlterScramUsers { deletions, upsertions, decoy_key: Key::random() }).await
    }

    pub async fn seed_scram_users(&self, initial: Vec<(Account, Credential)>) -> Result<(), Refusal> {
        self.call(SeedScramUsers { initial, decoy_key: Key::random() }).await
    }

    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: Vec<PartitionId>,
    ) -> Result<Outcomes<()>, Refusal> {
        self.call(ElectLeaders { election, partitions }).await
    }

    pub async fn reassign(
        &self,
        reassignments: Vec<Reassignment>,
        may_change_factor: bool,
    ) -> Result<Outcomes<()>, Refusal> {
        self.call(Reassign { reassignments, may_change_factor }).await
    }
}
