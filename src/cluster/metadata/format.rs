//! The stored form of metadata records. `docs/internals/metadata.md` describes it.

use bytes::Bytes;

use super::{PartitionState, Record, Topic};
use crate::model::{BrokerId, LeaderEpoch, NodeId, PartitionId, TopicId, TopicName};
use crate::protocol::wire::stored::{self, Stored, StoredError};
use crate::protocol::wire::{DecodeError, Wire, from_bytes, message, to_bytes};

#[derive(Debug, thiserror::Error)]
pub enum BadRecords {
    #[error(transparent)]
    Batch(#[from] StoredError),
    #[error(transparent)]
    Body(#[from] DecodeError),
    #[error("a record does not fit those before it: {0}")]
    Inconsistent(String),
    #[error("a newer ringmill wrote a record of kind {kind} in format {version}, which this one cannot read")]
    Newer { kind: i16, version: i16 },
}

const CLUSTER: i16 = 0;
const NODE: i16 = 1;
const TOPIC: i16 = 2;
const PARTITION: i16 = 3;
// Kind 4 is reserved.
const NEXT_PRODUCER_ID: i16 = 5;
const TOPIC_DELETED: i16 = 6;
const PAST_DELETIONS: i16 = 7;
const PARTITIONS_ADDED: i16 = 8;
const TOPIC_SETTINGS: i16 = 9;
const NODE_SETTINGS: i16 = 10;
const BROKER_STATE: i16 = 11;
const NODE_REMOVED: i16 = 12;
const LAST_BROKER_EPOCH: i16 = 13;
const BULK_UPDATE: i16 = 14;
const ACL_ADDED: i16 = 15;
const ACL_REMOVED: i16 = 16;
const QUOTA: i16 = 17;
const PEER_VERSION: i16 = 18;
const GROUP_SETTINGS: i16 = 19;
const SCRAM: i16 = 20;
const CONFIGURED_CLUSTER_ID: i16 = 21;
const QUORUM_RECOVERED: i16 = 22;
const BALANCER_MOVES: i16 = 25;
const DELEGATION_TOKEN: i16 = 26;

/// The only version of every record kind so far.
const VERSION: i16 = 0;
const NO_LEADER: BrokerId = BrokerId::numbered(-1);
const EVERY_NODE: NodeId = NodeId(-1);

message! {
    struct Batch {
        records: Vec<Envelope>,
    }

    struct Envelope {
        kind: i16,
        version: i16,
        body: Bytes,
    }

    struct StoredTopic {
        id: TopicId,
        name: TopicName,
        configs: Vec<StoredSetting>,
        partitions: Vec<StoredState>,
    }

    struct StoredSetting {
        name: String,
        value: String,
    }

    struct StoredTopicSettings {
        id: TopicId,
        settings: Vec<StoredSetting>,
    }

    struct StoredNodeSettings {
        id: NodeId,
        settings: Vec<StoredSetting>,
    }

    struct StoredGroupSettings {
        id: String,
        settings: Vec<StoredSetting>,
    }

    struct StoredAddition {
        id: TopicId,
        partitions: Vec<StoredState>,
    }

    struct StoredPartition {
        id: PartitionId,
        state: StoredState,
    }

    struct StoredState {
        leader: BrokerId,
        leader_epoch: LeaderEpoch,
        replicas: Vec<BrokerId>,
        isr: Vec<BrokerId>,
        partition_epoch: i32 [..] tag 0,
        elr: Vec<BrokerId> [..] tag 1,
        last_known_elr: Vec<BrokerId> [..] tag 2,
        adding: Vec<BrokerId> [..] tag 3,
        removing: Vec<BrokerId> [..] tag 4,
        fsyncing: Vec<BrokerId> [..] tag 5,
    }
}

impl Stored for Batch {
    const MAGIC: [u8; 4] = *b"RMMR";
    const VERSION: i16 = 0;
}

/// The data of one entry of the log, or of a snapshot.
pub fn encode(records: impl IntoIterator<Item = Record>) -> Bytes {
    stored::seal(&Batch { records: records.into_iter().map(Envelope::from).collect() }).into()
}

pub fn decode(bytes: &[u8]) -> Result<Vec<Record>, BadRecords> {
    stored::open::<Batch>(bytes)?.records.into_iter().map(Record::try_from).collect()
}

impl Envelope {
    fn new(kind: i16, body: &impl Wire) -> Self {
        Self { kind, version: VERSION, body: to_bytes(body, VERSION).into() }
    }

    fn read<T: Wire>(&self) -> Result<T, DecodeError> {
        from_bytes(&self.body, self.version)
    }
}

impl From<Record> for Envelope {
    fn from(record: Record) -> Self {
        match record {
            Record::Cluster(id) => Self::new(CLUSTER, &id),
            Record::ConfiguredClusterId(id) => Self::new(CONFIGURED_CLUSTER_ID, &id),
            Record::QuorumRecovered(id) => Self::new(QUORUM_RECOVERED, &id),
            Record::Node(node) => Self::new(NODE, &node),
            Record::Topic(topic) => Self::new(TOPIC, &StoredTopic::from(topic)),
            Record::Partition(id, state) => Self::new(PARTITION, &StoredPartition { id, state: state.into() }),
            Record::NextProducerId(id) => Self::new(NEXT_PRODUCER_ID, &id),
            Record::TopicDeleted(id) => Self::new(TOPIC_DELETED, &id),
            Record::PastDeletions(past) => Self::new(PAST_DELETIONS, &past),
            Record::PartitionsAdded(id, added) => {
                Self::new(PARTITIONS_ADDED, &StoredAddition { id, partitions: each_into(added) })
            }
            Record::TopicSettings(id, own) => {
                Self::new(TOPIC_SETTINGS, &StoredTopicSettings { id, settings: each_into(own) })
            }
            Record::NodeSettings(node, dynamic) => Self::new(
                NODE_SETTINGS,
                &StoredNodeSettings { id: node.unwrap_or(EVERY_NODE), settings: each_into(dynamic) },
            ),
            Record::Scram(change) => Self::new(SCRAM, &change),
            Record::DelegationToken(change) => Self::new(DELEGATION_TOKEN, &change),
            Record::BrokerState(id, state) => Self::new(BROKER_STATE, &(id, state)),
            Record::NodeRemoved(id) => Self::new(NODE_REMOVED, &id),
            Record::LastBrokerEpoch(last) => Self::new(LAST_BROKER_EPOCH, &last),
            Record::BulkUpdate(update) => Self::new(BULK_UPDATE, &update),
            Record::BalancerMoves(moves) => Self::new(BALANCER_MOVES, &moves),
            Record::AclAdded(acl) => Self::new(ACL_ADDED, &acl),
            Record::AclRemoved(acl) => Self::new(ACL_REMOVED, &acl),
            Record::Quota(entity, quota) => Self::new(QUOTA, &(entity, quota)),
            Record::PeerVersion(version) => Self::new(PEER_VERSION, &version),
            Record::GroupSettings(id, own) => {
                Self::new(GROUP_SETTINGS, &StoredGroupSettings { id, settings: each_into(own) })
            }
        }
    }
}

impl TryFrom<Envelope> for Record {
    type Error = BadRecords;

    fn try_from(envelope: Envelope) -> Result<Self, BadRecords> {
        Ok(match (envelope.kind, envelope.version) {
            (CLUSTER, VERSION) => Self::Cluster(envelope.read()?),
            (CONFIGURED_CLUSTER_ID, VERSION) => Self::ConfiguredClusterId(envelope.read()?),
            (QUORUM_RECOVERED, VERSION) => Self::QuorumRecovered(envelope.read()?),
            (NODE, VERSION) => Self::Node(envelope.read()?),
            (TOPIC, VERSION) => Self::Topic(envelope.read::<StoredTopic>()?.into()),
            (PARTITION, VERSION) => {
                let StoredPartition { id, state } = envelope.read()?;
                Self::Partition(id, state.into())
            }
            (NEXT_PRODUCER_ID, VERSION) => Self::NextProducerId(envelope.read()?),
            (TOPIC_DELETED, VERSION) => Self::TopicDeleted(envelope.read()?),
            (PAST_DELETIONS, VERSION) => Self::PastDeletions(envelope.read()?),
            (PARTITIONS_ADDED, VERSION) => {
                let StoredAddition { id, partitions } = envelope.read()?;
                Self::PartitionsAdded(id, each_into(partitions))
            }
            (TOPIC_SETTINGS, VERSION) => {
                let StoredTopicSettings { id, settings } = envelope.read()?;
                Self::TopicSettings(id, each_into(settings))
            }
            (NODE_SETTINGS, VERSION) => {
                let StoredNodeSettings { id, settings } = envelope.read()?;
                Self::NodeSettings((id != EVERY_NODE).then_some(id), each_into(settings))
            }
            (SCRAM, VERSION) => Self::Scram(envelope.read()?),
            (DELEGATION_TOKEN, VERSION) => Self::DelegationToken(envelope.read()?),
            (BROKER_STATE, VERSION) => envelope.read().map(|(id, state)| Self::BrokerState(id, state))?,
            (NODE_REMOVED, VERSION) => Self::NodeRemoved(envelope.read()?),
            (LAST_BROKER_EPOCH, VERSION) => Self::LastBrokerEpoch(envelope.read()?),
            (BULK_UPDATE, VERSION) => Self::BulkUpdate(envelope.read()?),
            (BALANCER_MOVES, VERSION) => Self::BalancerMoves(envelope.read()?),
            (ACL_ADDED, VERSION) => Self::AclAdded(envelope.read()?),
            (ACL_REMOVED, VERSION) => Self::AclRemoved(envelope.read()?),
            (QUOTA, VERSION) => envelope.read().map(|(entity, quota)| Self::Quota(entity, quota))?,
            (PEER_VERSION, VERSION) => Self::PeerVersion(envelope.read()?),
            (GROUP_SETTINGS, VERSION) => {
                let StoredGroupSettings { id, settings } = envelope.read()?;
                Self::GroupSettings(id, each_into(settings))
            }
            (kind, version) => return Err(BadRecords::Newer { kind, version }),
        })
    }
}

fn each_into<T, All: FromIterator<T> + IntoIterator<Item = T>>(items: impl IntoIterator<Item: Into<T>>) -> All {
    items.into_iter().map(Into::into).collect()
}

impl From<(String, String)> for StoredSetting {
    fn from((name, value): (String, String)) -> Self {
        Self { name, value }
    }
}

impl From<StoredSetting> for (String, String) {
    fn from(setting: StoredSetting) -> Self {
        (setting.name, setting.value)
    }
}

impl From<Topic> for StoredTopic {
    fn from(Topic { id, name, configs, partitions }: Topic) -> Self {
        Self { id, name, configs: each_into(configs), partitions: each_into(partitions) }
    }
}

impl From<StoredTopic> for Topic {
    fn from(StoredTopic { id, name, configs, partitions }: StoredTopic) -> Self {
        Self { id, name, configs: each_into(configs), partitions: each_into(partitions) }
    }
}

impl From<PartitionState> for StoredState {
    fn from(state: PartitionState) -> Self {
        Self {
            leader: state.leader.unwrap_or(NO_LEADER),
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            replicas: state.replicas.into_vec(),
            isr: state.isr.into_vec(),
            elr: state.elr.into_vec(),
            last_known_elr: state.last_known_elr.into_vec(),
            adding: state.adding.into_vec(),
            removing: state.removing.into_vec(),
            fsyncing: state.fsyncing.into_vec(),
        }
    }
}

impl From<StoredState> for PartitionState {
    fn from(state: StoredState) -> Self {
        Self {
            leader: (state.leader != NO_LEADER).then_some(state.leader),
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            replicas: state.replicas[..].into(),
            isr: state.isr[..].into(),
            elr: state.elr[..].into(),
            last_known_elr: state.last_known_elr[..].into(),
            adding: state.adding[..].into(),
            removing: state.removing[..].into(),
            fsyncing: state.fsyncing[..].into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::cluster::metadata::deletions::{FirstEpoch, PastDeletions};
    use crate::cluster::metadata::partition::BulkUpdate;
    use crate::cluster::metadata::{BrokerState, Endpoint, Node};
    use crate::model::{ProducerId, Uuid};

    fn one_of_each() -> Vec<Record> {
        let (id, broker) = (Uuid([7; 16]), BrokerId::numbered(10_001));
        let led = PartitionState {
            leader: Some(broker),
            leader_epoch: LeaderEpoch(2),
            replicas: smallvec![broker],
            isr: smallvec![broker],
            ..PartitionState::default()
        };
        let leaderless = PartitionState { leader: None, isr: smallvec![], ..led.clone() };
        let endpoints = vec![Endpoint { listener: "L".into(), host: "h".into(), port: 9092, is_one_broker: false }];
        let configs = [("k".into(), "v".into())].into();
        vec![
            Record::Cluster(Uuid([1; 16])),
            Record::Node(Node {
                id: NodeId(1),
                rack: Some("r".into()),
                cores: 2,
                port_step: 100,
                endpoints,
                ..Node::default()
            }),
            Record::Topic(Topic { id, name: "t".parse().unwrap(), configs, partitions: vec![led] }),
            Record::Partition(PartitionId { topic: id, index: 0 }, leaderless),
            Record::NextProducerId(ProducerId(1000)),
        ]
    }

    #[test]
    fn the_first_format_is_still_read() {
        use base64::Engine;
        let text = "Uk1NUgAAAAAAnDJeVHkGAAAAABEBAQEBAQEBAQEBAQEBAQEBAAABAAAUAAAAAQJyAAIAZAICTAJoI4QAAAAAAgAALgcHBwcHBwcHBwcHBwcHBwcCdAICawJ2AAIAACcRAAAAAgIAACcRAgAAJxEAAAAAAwAAJQcHBwcHBwcHBwcHBwcHBwcAAAAA/////wAAAAICAAAnEQEAAAAABQAACQAAAAAAAAPoAAA=";
        let stored = base64::engine::general_purpose::STANDARD.decode(text).unwrap();
        assert_eq!(decode(&stored).unwrap(), one_of_each());
        assert_eq!(decode(&encode(one_of_each())).unwrap(), one_of_each());
    }

    #[test]
    fn the_records_of_administration_are_read_as_they_were_written() {
        let Record::Topic(Topic { id, configs, partitions, .. }) = one_of_each().remove(2) else { unreachable!() };
        let first_epochs = vec![FirstEpoch { name_hash: 9, epoch: LeaderEpoch(3) }];
        let records = vec![
            Record::TopicDeleted(id),
            Record::PastDeletions(PastDeletions { ids: vec![id], first_epochs }),
            Record::ConfiguredClusterId("orders".into()),
            Record::PartitionsAdded(id, partitions),
            Record::TopicSettings(id, configs.clone()),
            Record::NodeSettings(None, configs.clone()),
            Record::PeerVersion(1),
            Record::BalancerMoves(super::super::BalancerMoves { rate: 5, partitions: vec![PartitionId::default()] }),
            Record::GroupSettings("g".into(), configs.clone()),
            Record::NodeSettings(Some(NodeId(0)), configs),
        ];
        assert_eq!(decode(&encode(records.clone())).unwrap(), records);
    }

    #[test]
    fn a_record_that_does_not_fit_the_image_is_an_error() {
        let (mut image, unknown) = (crate::cluster::metadata::Image::default(), Uuid([9; 16]));
        image.replay_stored(&encode(one_of_each())).unwrap();
        for record in [
            one_of_each().remove(2),
            Record::NextProducerId(ProducerId(0)),
            Record::TopicDeleted(unknown),
            Record::BrokerState(NodeId(2), BrokerState::Unfenced),
            Record::Partition(PartitionId { topic: Uuid([7; 16]), index: 1 }, PartitionState::default()),
            Record::BulkUpdate(BulkUpdate { changes: Vec::new(), runs: vec![1, 1].into() }),
        ] {
            assert!(matches!(image.clone().replay_stored(&encode([record])), Err(BadRecords::Inconsistent(_))));
        }
    }

    #[test]
    fn a_record_from_a_newer_release_is_refused() {
        let batch = stored::seal(&Batch { records: vec![Envelope { kind: TOPIC, version: 1, body: Bytes::new() }] });
        assert!(matches!(decode(&batch), Err(BadRecords::Newer { kind: TOPIC, version: 1 })));
    }
}
