//! Fuzzes the files of a log dir. Each input replaces one file of the [`sample`], and a node then starts on it.

use std::path::PathBuf;
use std::time::Duration;

use super::sample::{self, GROUPS, PRODUCER, TRANSACTIONAL_ID, start_with};
use super::{Part, checksums, joined, pieces};
use crate::model::Timestamp;
use crate::protocol::checksum;
use crate::protocol::record::{self, BatchBuilder};
use crate::protocol::wire::code;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::group::consumer_group_describe::ConsumerGroupDescribeRequest;
use crate::protocol::wire::group::describe_groups::DescribeGroupsRequest;
use crate::protocol::wire::group::offset_fetch::OffsetFetchRequest;
use crate::protocol::wire::offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderTopic};
use crate::protocol::wire::transaction::describe_producers::{DescribeProducersRequest, TopicRequest};
use crate::protocol::wire::transaction::describe_transactions::DescribeTransactionsRequest;
use crate::storage;
use crate::testing::scenarios::authorization::resources::{consumer_join_request, init_producer_id_request};
use crate::testing::scenarios::client::{TestConnection, bytes_of, fetch_request, numbered};
use crate::testing::scenarios::server::Server;

/// Fuzzes the first file whose path contains `name`.
pub fn sealed(name: &'static str) -> Part {
    let file = move || sample::files(name).next().unwrap_or_else(|| panic!("the sample has no {name}"));
    let run = move |input: &[u8]| {
        // Starting a node takes a thousand times longer than parsing, and takes the same path for all files that fail
        // to parse.
        let bytes = checksums::sealed(input);
        (storage::fuzz::opens(&bytes) || checksum::crc32(input).is_multiple_of(256))
            && start_with(file().0, bytes, exercise_log)
    };
    Part { mutations: 12, ..Part::new(name, move || vec![file().1.clone()], run) }
}

/// Each piece is a frame of the most recently written journal file.
pub fn journal() -> Part {
    let cycle = |file: &[u8]| checksums::journal_frames(file).next().map(|frame| frame[24..32].to_vec());
    let file =
        move || sample::files(".journal").max_by_key(|(_, bytes)| cycle(bytes)).expect("the sample has a journal");
    let run = move |input: &[u8]| {
        let frames = pieces(input).take(16).flat_map(|piece| checksums::padded(checksums::journal_frame(piece)));
        start_with(file().0, frames.collect(), exercise_log)
    };
    Part::new("the journal", move || vec![joined(checksums::journal_frames(file().1))], run).slow()
}

/// The directory's active segment, without its preallocated space.
fn active_segment(dir: &str) -> (&'static PathBuf, Vec<u8>) {
    let (path, bytes) = sample::files(dir).rfind(|(path, _)| path.extension() == Some("log".as_ref())).unwrap();
    let batches = record::batches(bytes).map(|(_, batch)| batch).take_while(|batch| record::verify(batch).is_ok());
    (path, batches.collect::<Vec<_>>().concat())
}

pub fn segment() -> Part {
    let run = |input: &[u8]| start_with(active_segment("t-0/").0, checksums::with_batches(input), exercise_log);
    Part::new("a segment", || vec![active_segment("t-0/").1], run).slow()
}

/// The pieces are keys and values, appended after a coordinator's existing records. An empty value is a tombstone.
pub fn logged(dir: &'static str) -> Part {
    let seeds = move || {
        let mut records = Vec::new();
        for (_, batch) in record::batches(&active_segment(dir).1) {
            let piece = |it: record::Record<'_>| joined([it.key, it.value].map(Option::unwrap_or_default));
            record::for_each_record(batch, |record| records.push(piece(record))).unwrap();
        }
        records.split_off(records.len().saturating_sub(8))
    };
    let run = move |input: &[u8]| {
        let (mut builder, mut pieces) = (BatchBuilder::default(), pieces(input));
        while let Some(key) = pieces.next() {
            builder.record(Timestamp(1000), Some(key), pieces.next().filter(|value| !value.is_empty()));
        }
        let ((path, before), batch) = (active_segment(dir), builder.checked());
        let (last, _) = record::batches(&before).last().expect("the coordinator has logged something");
        let (header, records) = batch.stamped(last.next_offset(), last.leader_epoch());
        start_with(path, [&before[..], &header, &records].concat(), exercise_coordinators)
    };
    Part::new(dir, seeds, run).slow()
}

/// Reads the whole log, queries it and appends to it. Every batch served must be valid and in order.
async fn exercise_log(_: &Server, link: &mut TestConnection) -> bool {
    let mut is_intact = true;
    for isolation_level in [0, 1] {
        let mut next = link.list_offset("t", -2).await.offset;
        for _ in 0..8 {
            let request = FetchRequest { isolation_level, ..fetch_request("t", &[(0, next)]) };
            let data = link.fetch_with(&request).await.remove(0);
            is_intact &= data.error_code == code::NONE;
            for (header, batch) in record::batches(bytes_of(&data)) {
                assert!(record::verify(batch).is_ok() && header.next_offset().0 > next, "a bad batch is served");
                next = header.next_offset().0;
            }
            if bytes_of(&data).is_empty() {
                break;
            }
        }
    }
    for time in [-1, -3, 1000, 2000] {
        is_intact &= link.list_offset("t", time).await.error_code == code::NONE;
    }
    let topics = vec![OffsetForLeaderTopic { topic: "t".into(), partitions: vec![Default::default()] }];
    link.call(4, &OffsetForLeaderEpochRequest { topics, ..Default::default() }).await;
    let topics = vec![TopicRequest { name: "t".into(), partition_indexes: vec![0] }];
    link.call(0, &DescribeProducersRequest { topics }).await;
    // This aborts the open transaction.
    link.call(4, &init_producer_id_request(TRANSACTIONAL_ID)).await;
    is_intact & link.produce("t", numbered(PRODUCER, 5, &["next"])).await.is_ok()
}

async fn exercise_coordinators(server: &Server, link: &mut TestConnection) -> bool {
    server.pause(Duration::from_millis(200)).await;
    let groups = Vec::from(GROUPS.map(String::from));
    link.call(5, &DescribeGroupsRequest { groups: groups.clone(), ..Default::default() }).await;
    link.call(0, &ConsumerGroupDescribeRequest { group_ids: groups, ..Default::default() }).await;
    for group in GROUPS {
        link.call(1, &consumer_join_request(group, &["t"])).await;
    }
    let offsets = link.call(7, &OffsetFetchRequest { group_id: GROUPS[0].into(), ..Default::default() }).await;
    let described =
        link.call(0, &DescribeTransactionsRequest { transactional_ids: vec![TRANSACTIONAL_ID.into()] }).await;
    link.call(4, &init_producer_id_request(TRANSACTIONAL_ID)).await;
    (offsets.error_code, described.transaction_states[0].error_code) == (code::NONE, code::NONE)
}
