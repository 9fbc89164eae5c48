//! Every version of every message, against the `kafka-protocol` crate, which is generated from Kafka's schemas.
//!
//! Both codecs must read the same bytes as the same values *under the same field names*, and write them back unchanged.

use std::fmt::Debug;
use std::sync::LazyLock;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{self as reference, Decodable, Encodable, HeaderVersion};
use regex::Regex;

use super::arbitrary::Arbitrary;
use super::group::*;
use super::share::*;
use super::transaction::*;
use super::*;
use crate::model::Uuid;

const SAMPLES: usize = 40;
const MUTATIONS: usize = 25;

/// Fields of versions that only one of the two codecs has. Each holds a single value.
type Unserved = &'static [&'static str];

/// The names and values in a message's debug text, ignoring what the two codecs only format differently.
fn fields(message: &impl Debug, unserved: Unserved) -> Vec<String> {
    static UNKNOWN_TAGS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)unknown_tagged_fields: \{(\d+: b"([ !#-\[\]-~]|\\[ -~])*",? ?)*\}"#).unwrap()
    });
    let mut text = UNKNOWN_TAGS.replace_all(&format!("{message:?}"), "").into_owned();
    // Our nullable fields default to null and theirs to empty. Comparing the bytes still tells the two apart.
    for empty in [r#"Some("")"#, "Some([])", r#"Some(b"")"#, r#"Inline(b"")"#] {
        text = text.replace(empty, "None");
    }
    // Kafka has three structs with the same fields.
    for name in ["CreatableRenewers", "DescribeDelegationTokenOwner", "DescribedDelegationTokenRenewer"] {
        text = text.replace(name, "TokenPrincipal");
    }
    let mut words = text.split([' ', ',', '(', ')']).filter(|word| !matches!(*word, "" | "Some" | "Inline"));
    let mut fields = Vec::new();
    while let Some(word) = words.next() {
        if word.strip_suffix(':').is_some_and(|name| unserved.contains(&name)) {
            words.next();
        } else {
            fields.push(word.parse().map_or(word.to_owned(), |id: uuid::Uuid| Uuid(id.into_bytes()).to_string()));
        }
    }
    fields
}

#[track_caller]
fn check_default<Ours: Default + Debug, Theirs: Default + Debug>(unserved: Unserved) {
    assert_eq!(fields(&Ours::default(), unserved), fields(&Theirs::default(), unserved));
}

/// The one frame that `write` writes, without its size.
pub(super) fn frame(write: impl FnOnce(&mut Writer)) -> Bytes {
    let mut writer = Writer::default();
    write(&mut writer);
    let mut frame = Bytes::from(writer.finish().0);
    assert_eq!(frame.split_to(4), (frame.len() as i32).to_be_bytes().as_slice());
    frame
}

/// Decodes and re-encodes a frame with the reference codec.
fn through_reference<Header, Body>(frame: &Bytes, version: i16) -> (Header, Body)
where
    Header: Decodable + Encodable,
    Body: Decodable + Encodable + HeaderVersion,
{
    let (mut rest, mut again) = (frame.clone(), Vec::new());
    let header = Header::decode(&mut rest, Body::header_version(version)).unwrap();
    let body = Body::decode(&mut rest, version).unwrap();
    header.encode(&mut again, Body::header_version(version)).unwrap();
    body.encode(&mut again, version).unwrap();
    assert_eq!(frame, &again, "version {version}");
    (header, body)
}

/// A truncated frame must be rejected. A mutated one may decode to something else, but must not panic.
fn check_mutations<T>(rng: &mut Rng, frame: &Bytes, decode: impl Fn(&Bytes) -> Result<T, DecodeError>) {
    for _ in 0..MUTATIONS {
        assert!(decode(&frame.slice(..rng.usize(..frame.len()))).is_err());
        let mut mutated = frame.to_vec();
        for _ in 0..rng.u8(1..4) {
            mutated[rng.usize(..frame.len())] = [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
        }
        drop(decode(&mutated.into()));
    }
}

fn check_request<R, Theirs>(rng: &mut Rng, header: RequestHeader, unserved: Unserved)
where
    R: Request + Arbitrary + Debug,
    Theirs: reference::Request + Debug,
{
    let RequestHeader { api_version: version, correlation_id, .. } = header;
    let encode = |request: &R| frame(|writer| encode_request(writer, version, correlation_id, "me", request));
    let sent = encode(&R::arbitrary(rng));
    let (their_header, theirs) = through_reference::<theirs::RequestHeader, Theirs>(&sent, version);
    assert_eq!((their_header.request_api_key, their_header.request_api_version), (Theirs::KEY, version));
    assert_eq!((their_header.correlation_id, their_header.client_id.as_deref()), (correlation_id, Some("me")));

    let ours = decode_request::<R>(&sent).unwrap();
    assert_eq!(RequestHeader::peek(&sent), Ok(header));
    assert_eq!(fields(&ours, unserved), fields(&theirs, unserved), "version {version}");
    assert_eq!(encode(&ours), sent);
    check_mutations(rng, &sent, decode_request::<R>);
}

fn check_response<R, Theirs>(rng: &mut Rng, header: RequestHeader, unserved: Unserved)
where
    R: Request<Response: Arbitrary + Debug>,
    Theirs: reference::Request<Response: Debug>,
{
    let version = header.api_version;
    let encode = |response: &R::Response| frame(|writer| encode_response::<R>(writer, header, response));
    let sent = encode(&Arbitrary::arbitrary(rng));
    let (their_header, theirs) = through_reference::<theirs::ResponseHeader, Theirs::Response>(&sent, version);

    let (correlation_id, ours) = decode_response::<R>(&sent, version).unwrap();
    assert_eq!([correlation_id, their_header.correlation_id], [header.correlation_id; 2]);
    assert_eq!(fields(&ours, unserved), fields(&theirs, unserved), "version {version}");
    assert_eq!(encode(&ours), sent);
    check_mutations(rng, &sent, |frame| decode_response::<R>(frame, version));
}

fn check<R, Theirs>(unserved: Unserved)
where
    R: Request<Response: Arbitrary + Default + Debug> + Arbitrary + Default + Debug,
    Theirs: reference::Request<Response: Default + Debug> + Default + Debug,
{
    check_default::<R, Theirs>(unserved);
    check_default::<R::Response, Theirs::Response>(unserved);
    let mut rng = Rng::with_seed(R::KEY as u64);
    for api_version in R::VERSIONS.filter(|version| *version <= <Theirs as reference::Message>::VERSIONS.max) {
        for _ in 0..SAMPLES {
            let header = RequestHeader { api_key: R::KEY, api_version, correlation_id: rng.i32(..) };
            check_request::<R, Theirs>(&mut rng, header, unserved);
            check_response::<R, Theirs>(&mut rng, header, unserved);
        }
    }
}

/// One line checks an API's request and response. `without` names its [`Unserved`] fields.
macro_rules! conforms {
    ($($module:ident::$request:ident $(without $($unserved:ident),+)?;)*) => {$(
        #[test]
        fn $module() {
            check::<$module::$request, theirs::$request>(&[$($(stringify!($unserved)),+)?]);
        }
    )*};
}

conforms! {
    alter_client_quotas::AlterClientQuotasRequest;
    alter_configs::AlterConfigsRequest;
    alter_partition_reassignments::AlterPartitionReassignmentsRequest;
    api_versions::ApiVersionsRequest without cluster_id, node_id;
    create_acls::CreateAclsRequest;
    delete_acls::DeleteAclsRequest;
    describe_acls::DescribeAclsRequest;
    create_partitions::CreatePartitionsRequest;
    create_topics::CreateTopicsRequest;
    delete_records::DeleteRecordsRequest;
    delete_topics::DeleteTopicsRequest;
    describe_client_quotas::DescribeClientQuotasRequest;
    describe_cluster::DescribeClusterRequest without node_id, cores;
    describe_configs::DescribeConfigsRequest;
    alter_replica_log_dirs::AlterReplicaLogDirsRequest;
    describe_log_dirs::DescribeLogDirsRequest without is_cordoned, shares_file_system;
    describe_topic_partitions::DescribeTopicPartitionsRequest;
    elect_leaders::ElectLeadersRequest;
    fetch::FetchRequest;
    find_coordinator::FindCoordinatorRequest;
    incremental_alter_configs::IncrementalAlterConfigsRequest;
    init_producer_id::InitProducerIdRequest
        without enable_2_pc, keep_prepared_txn, ongoing_txn_producer_id, ongoing_txn_producer_epoch;
    list_config_resources::ListConfigResourcesRequest;
    list_offsets::ListOffsetsRequest;
    list_partition_reassignments::ListPartitionReassignmentsRequest;
    metadata::MetadataRequest;
    offset_for_leader_epoch::OffsetForLeaderEpochRequest;
    produce::ProduceRequest;
    describe_quorum::DescribeQuorumRequest;
    add_raft_voter::AddRaftVoterRequest without ack_when_committed;
    remove_raft_voter::RemoveRaftVoterRequest;
    unregister_broker::UnregisterBrokerRequest;
    update_features::UpdateFeaturesRequest;
}

conforms! {
    consumer_group_describe::ConsumerGroupDescribeRequest;
    consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
    delete_groups::DeleteGroupsRequest without error_message;
    describe_groups::DescribeGroupsRequest;
    heartbeat::HeartbeatRequest;
    join_group::JoinGroupRequest;
    leave_group::LeaveGroupRequest;
    list_groups::ListGroupsRequest;
    offset_commit::OffsetCommitRequest without topic_id;
    offset_delete::OffsetDeleteRequest;
    offset_fetch::OffsetFetchRequest without topic_id;
    sync_group::SyncGroupRequest;
}

conforms! {
    add_offsets_to_txn::AddOffsetsToTxnRequest;
    add_partitions_to_txn::AddPartitionsToTxnRequest;
    describe_producers::DescribeProducersRequest;
    describe_transactions::DescribeTransactionsRequest;
    end_txn::EndTxnRequest;
    list_transactions::ListTransactionsRequest;
    txn_offset_commit::TxnOffsetCommitRequest without topic_id;
    write_txn_markers::WriteTxnMarkersRequest without transaction_version;
}

conforms! {
    alter_share_group_offsets::AlterShareGroupOffsetsRequest;
    delete_share_group_offsets::DeleteShareGroupOffsetsRequest;
    describe_share_group_offsets::DescribeShareGroupOffsetsRequest without lag;
    share_acknowledge::ShareAcknowledgeRequest without is_renew_ack, acquisition_lock_timeout_ms;
    share_fetch::ShareFetchRequest without share_acquire_mode, is_renew_ack, partition_max_bytes;
    share_group_describe::ShareGroupDescribeRequest;
    share_group_heartbeat::ShareGroupHeartbeatRequest;
}

#[test]
fn sasl() {
    check::<sasl::SaslHandshakeRequest, theirs::SaslHandshakeRequest>(&[]);
    check::<sasl::SaslAuthenticateRequest, theirs::SaslAuthenticateRequest>(&[]);
}

#[test]
fn delegation_tokens() {
    check::<delegation_tokens::CreateDelegationTokenRequest, theirs::CreateDelegationTokenRequest>(&[]);
    check::<delegation_tokens::RenewDelegationTokenRequest, theirs::RenewDelegationTokenRequest>(&[]);
    check::<delegation_tokens::ExpireDelegationTokenRequest, theirs::ExpireDelegationTokenRequest>(&[]);
    check::<delegation_tokens::DescribeDelegationTokenRequest, theirs::DescribeDelegationTokenRequest>(&[]);
}

#[test]
fn scram_credentials() {
    use scram_credentials::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};
    check::<AlterUserScramCredentialsRequest, theirs::AlterUserScramCredentialsRequest>(&[]);
    check::<DescribeUserScramCredentialsRequest, theirs::DescribeUserScramCredentialsRequest>(&[]);
}

/// The samples reveal the default of any field that can be absent. These elements also have one that never is.
#[test]
fn elements_have_the_schemas_defaults() {
    use theirs::{create_topics_response, fetch_response, list_offsets_response, produce_response};
    check_default::<create_topics::CreatableTopicConfigs, create_topics_response::CreatableTopicConfigs>(&[]);
    check_default::<fetch::PartitionData, fetch_response::PartitionData>(&[]);
    check_default::<produce::PartitionProduceResponse, produce_response::PartitionProduceResponse>(&[]);
    check_default::<list_offsets::ListOffsetsPartitionResponse, list_offsets_response::ListOffsetsPartitionResponse>(
        &[],
    );
}
