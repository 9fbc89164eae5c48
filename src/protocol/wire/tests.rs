//! The codec's bounds, its gaps and its sealed files.

use bytes::Bytes;

use super::conformance::frame;
use super::fetch::{FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData, Records};
use super::find_coordinator::{FindCoordinatorRequest, FindCoordinatorResponse};
use super::metadata::{MetadataRequest, MetadataRequestTopic};
use super::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use super::stored::{Stored, StoredError, open, seal};
use super::*;
use crate::model::{BadTopicName, Offset, PartitionId, TopicName, Uuid};

fn header<R: Request>(api_version: i16) -> RequestHeader {
    RequestHeader { api_key: R::KEY, api_version, correlation_id: 7 }
}

/// Decodes `body` behind a header with a null client id.
fn decode_body<R: Request>(version: i16, body: &[u8]) -> Result<R, DecodeError> {
    let tags: &[u8] = if version >= R::FIRST_FLEXIBLE { &[0] } else { &[] };
    let header = [&R::KEY.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 7, 0xff, 0xff][..], tags].concat();
    decode_request(&[&header, body].concat().into())
}

#[test]
fn a_bad_body_is_refused_with_its_cause() {
    let error = |version, body: &[u8]| decode_body::<MetadataRequest>(version, body).unwrap_err();
    assert_eq!(error(1, &i32::MAX.to_be_bytes()), DecodeError::Truncated { needed: i32::MAX as usize, left: 0 });
    assert_eq!(error(1, &(-2_i32).to_be_bytes()), DecodeError::NegativeLength(-2));
    assert_eq!(error(1, &[0, 0, 0, 1, 0, 1, 0xff]), DecodeError::NotUtf8);
    assert_eq!(error(9, &[0xff; 5]), DecodeError::Varint);
    assert_eq!(error(9, &[0xff, 0xff, 0xff, 0xff, 0x10]), DecodeError::Varint);
    assert_eq!(error(14, &[]), DecodeError::Version { key: 3, version: 14 });
}

#[test]
fn null_is_not_empty_and_needs_a_version_that_has_it() {
    let topics = |version, count: i32| decode_body::<MetadataRequest>(version, &count.to_be_bytes()).map(|r| r.topics);
    assert_eq!(topics(1, -1), Ok(None));
    assert_eq!(topics(1, 0), Ok(Some(vec![])));
    assert_eq!(topics(0, -1), Err(DecodeError::Null));
}

#[test]
fn tiny_elements_cannot_outgrow_the_allowance() {
    let empty_names = |count: usize| [(count as i32).to_be_bytes().to_vec(), vec![0; 2 * count]].concat();
    let most = Reader::FRAME_ALLOWANCE / size_of::<MetadataRequestTopic>();
    let topics = decode_body::<MetadataRequest>(1, &empty_names(most)).unwrap().topics.unwrap();
    assert_eq!((topics.len(), topics.capacity()), (most, most));
    let error = decode_body::<MetadataRequest>(1, &empty_names(most + 1)).unwrap_err();
    assert_eq!(error, DecodeError::TooLarge { allowance: Reader::FRAME_ALLOWANCE });
}

#[test]
fn produced_records_share_the_frame_and_cost_no_allowance() {
    let records = Some(vec![1; Reader::FRAME_ALLOWANCE + 1].into());
    let partition_data = vec![PartitionProduceData { index: 0, records }];
    let topic_data = vec![TopicProduceData { name: "t".into(), partition_data, ..Default::default() }];
    let sent = frame(|writer| encode_request(writer, 9, 1, "", &ProduceRequest { topic_data, ..Default::default() }));
    let request = decode_request::<ProduceRequest>(&sent).unwrap();
    let records = request.topic_data[0].partition_data[0].records.as_ref().unwrap();
    assert!(sent.as_ptr_range().contains(&records.as_ptr()));
}

#[test]
fn filled_gaps_give_the_same_frames_as_inline_records() {
    let two_frames = |version, records: fn(usize) -> Records| {
        let partitions = [300, 0, 5].map(|size| PartitionData { records: records(size), ..Default::default() }).into();
        let responses = vec![FetchableTopicResponse { partitions, ..Default::default() }];
        let response = FetchResponse { responses, ..Default::default() };
        let mut writer = Writer::from(b"earlier".to_vec());
        encode_response::<FetchRequest>(&mut writer, header::<FetchRequest>(version), &response);
        encode_response::<FetchRequest>(&mut writer, header::<FetchRequest>(version), &response);
        writer.finish()
    };
    for version in FetchRequest::VERSIONS {
        let (mut bytes, gaps) = two_frames(version, Records::Spliced);
        assert_eq!(gaps.iter().map(|gap| gap.len).collect::<Vec<_>>(), [300, 5, 300, 5]);
        for gap in gaps.iter().rev() {
            bytes.splice(gap.at..gap.at, vec![b'r'; gap.len]);
        }
        assert_eq!((bytes, vec![]), two_frames(version, |size| Records::Inline(vec![b'r'; size].into())));
    }
}

#[test]
fn a_string_too_long_for_a_frame_is_truncated_at_a_character_boundary() {
    let response = FindCoordinatorResponse { error_message: Some("é".repeat(40_000)), port: 9, ..Default::default() };
    for version in [2, 3] {
        let header = header::<FindCoordinatorRequest>(version);
        let sent = frame(|writer| encode_response::<FindCoordinatorRequest>(writer, header, &response));
        let (_, read) = decode_response::<FindCoordinatorRequest>(&sent, version).unwrap();
        assert_eq!((read.error_message, read.port), (Some("é".repeat(16_383)), 9));
    }
}

message! {
    struct Old {
        name: TopicName,
        note: String,
    }

    /// What `Old` becomes in a later release.
    struct New {
        name: TopicName,
        note: String,
        partition: PartitionId [1..],
        end: Offset [1..] = Offset(-1),
        extra: Bytes [..] tag 3,
    }
}

impl Stored for Old {
    const MAGIC: [u8; 4] = *b"TEST";
    const VERSION: i16 = 0;
}

impl Stored for New {
    const MAGIC: [u8; 4] = *b"TEST";
    const VERSION: i16 = 1;
}

fn new() -> New {
    let partition = PartitionId { topic: Uuid([3; 16]), index: 4 };
    New { name: "orders".parse().unwrap(), note: "n".into(), partition, end: Offset(9), extra: vec![5; 200].into() }
}

#[test]
fn a_sealed_value_survives_padding_and_keeps_long_strings() {
    let value = New { note: "n".repeat(40_000), ..new() };
    assert_eq!(open(&[seal(&value), vec![0; 100]].concat()), Ok(value));
}

#[test]
fn an_older_file_is_read_and_a_newer_one_is_told_from_corruption() {
    let old = Old { name: new().name, note: "old".into() };
    assert_eq!(open(&seal(&old)), Ok(New { name: new().name, note: "old".into(), ..Default::default() }));
    assert_eq!(open::<Old>(&seal(&new())), Err(StoredError::Newer { found: 1, supported: 0 }));
}

#[test]
fn every_truncation_and_every_flipped_bit_of_a_file_is_corruption() {
    let sealed = seal(&new());
    for length in 0..sealed.len() {
        assert!(matches!(open::<New>(&sealed[..length]), Err(StoredError::Truncated { .. })));
    }
    for bit in 0..sealed.len() * 8 {
        let mut corrupt = sealed.clone();
        corrupt[bit / 8] ^= 1 << (bit % 8);
        let error = open::<New>(&corrupt).unwrap_err();
        assert!(matches!(error, StoredError::Magic { .. } | StoredError::Truncated { .. } | StoredError::Checksum));
    }
}

#[test]
fn unknown_tags_are_skipped() {
    let both = to_bytes(&vec![new(), new()], 0);
    assert_eq!(from_bytes(&both, 0), Ok(vec![Old { name: new().name, note: new().note }; 2]));
}

#[test]
fn a_stored_topic_name_is_validated() {
    let error = from_bytes::<TopicName>(&to_bytes(&"../up".to_owned(), 0), 0);
    assert_eq!(error, Err(DecodeError::TopicName(BadTopicName::Character('/'))));
}
