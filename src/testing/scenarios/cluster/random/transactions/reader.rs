//! Reads as `read_committed` consumers do: the broker also sends aborted records, with a list of the transactions to
//! skip.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::TxnRunState;
use super::history::{RecordTag, SeenRecord, Txn};
use crate::protocol::record;
use crate::protocol::wire::fetch::{FetchRequest, PartitionData};
use crate::protocol::wire::group::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use crate::server::api::code;
use crate::testing::scenarios::client::{bytes_of, fetch_request};
use crate::testing::scenarios::cluster::random::checker::Partition;
use crate::testing::scenarios::cluster::random::client::Client;
use crate::testing::scenarios::cluster::random::shape::{PARTITIONS, one_of};
use crate::testing::scenarios::cluster::random::workload::find_coordinator;

pub const READ_COMMITTED: i8 = 1;
/// The key of an abort marker: version 0 and type 0.
const ABORT: [u8; 4] = [0; 4];

pub fn value_of(stamp: RecordTag, padding: usize) -> Vec<u8> {
    [&stamp.txn.0.to_be_bytes()[..], &stamp.index.to_be_bytes(), &vec![0x55; padding]].concat()
}

fn stamp_of(value: Option<&[u8]>) -> RecordTag {
    let both = u64::from_be_bytes(*value.and_then(|value| value.first_chunk()).expect("a value has a stamp"));
    RecordTag { txn: Txn((both >> 32) as u32), index: both as u32 }
}

/// The transactional records from `from` on. A producer's records are skipped from the listed first offset until its
/// abort marker.
fn filter_aborted(data: &PartitionData, from: i64) -> Vec<SeenRecord> {
    let mut listed: Vec<_> = data.aborted_transactions.iter().flatten().collect();
    let (mut aborting, mut seen) = (BTreeSet::new(), Vec::new());
    for (header, batch) in record::batches(bytes_of(data)).filter(|(header, _)| header.is_transactional()) {
        let producer = header.producer().expect("a transaction has a producer").id.0;
        let begun = listed.extract_if(.., |aborted| aborted.first_offset < header.next_offset().0);
        aborting.extend(begun.map(|aborted| aborted.producer_id));
        let visit = |record: record::Record<'_>| {
            if header.is_control() && record.key == Some(&ABORT) {
                aborting.remove(&producer);
            } else if !header.is_control() && record.offset.0 >= from {
                let (stamp, is_delivered) = (stamp_of(record.value), !aborting.contains(&producer));
                seen.push(SeenRecord { offset: record.offset.0, stamp, is_delivered });
            }
        };
        record::for_each_record(batch, visit).expect("the batch was verified");
    }
    seen
}

/// One fetch of a random size. Returns the response, its transactional records and the offset after them.
pub async fn fetch(
    client: &mut Client,
    shared: &TxnRunState,
    (partition, broker): (Partition, i32),
    from: i64,
    max_wait_ms: i32,
) -> Option<(PartitionData, Vec<SeenRecord>, i64)> {
    let mut request = fetch_request(partition.topic, &[(partition.index, from)]);
    request.topics[0].partitions[0].partition_max_bytes = one_of(&mut client.rng, &[1000, 10_000, 100_000]);
    let request = FetchRequest { max_wait_ms, isolation_level: READ_COMMITTED, ..request };
    let (data, _, next) = client.fetch(partition, broker, &request).await?;
    let seen = filter_aborted(&data, from);
    shared.check(|history| history.read(partition, broker, data.last_stable_offset, &seen));
    Some((data, seen, next))
}

/// Reads from the leader or a random replica, and occasionally seeks backwards, also into the middle of a transaction.
pub async fn consume(mut client: Client, shared: Rc<TxnRunState>, partition: Partition) {
    let (mut position, mut chosen) = (0, None);
    loop {
        let view = client.view(partition);
        let Some((broker, view)) = chosen.or(view.as_ref().and_then(|view| view.leader)).zip(view) else {
            client.refresh_leader(partition, None).await;
            continue;
        };
        match fetch(&mut client, &shared, (partition, broker), position, 400).await {
            Some((data, _, next)) if data.error_code == code::NONE => position = next,
            failed => {
                chosen = None;
                position = position.max(failed.map_or(0, |(data, ..)| data.log_start_offset));
                client.refresh_leader(partition, None).await;
            }
        }
        match client.rng.u8(..60) {
            0..3 => position = client.rng.i64((position - 60).max(0)..=position),
            3..10 => chosen = Some(one_of(&mut client.rng, &view.replicas)),
            10..25 => client.sleep_up_to(300).await,
            _ => {}
        }
    }
}

pub async fn fetch_offset(client: &mut Client, broker: i32, group: &str, require_stable: bool) -> Result<i64, String> {
    let topics = Some(vec![OffsetFetchRequestTopic { name: PARTITIONS[0].topic.into(), partition_indexes: vec![0] }]);
    let request = OffsetFetchRequest { group_id: group.into(), topics, require_stable, ..Default::default() };
    let response = client.call(broker, 7, &request).await.ok_or_else(|| format!("broker {broker} does not answer"))?;
    let partitions = || response.topics.iter().flat_map(|topic| &topic.partitions);
    let mut codes = [response.error_code].into_iter().chain(partitions().map(|partition| partition.error_code));
    match codes.find(|&code| !client.succeeded(broker, "OffsetFetch", code)) {
        Some(code) => Err(format!("broker {broker} answers OffsetFetch for {group} with {code}")),
        None => Ok(partitions().next().expect("the partition is answered").committed_offset),
    }
}

/// Even without `require_stable`, a client must never see a pending or aborted offset.
pub async fn watch_offsets(mut client: Client, shared: Rc<TxnRunState>) {
    loop {
        client.sleep_up_to(300).await;
        let Some(group) = shared.history.borrow().latest_group() else { continue };
        let Some(broker) = find_coordinator(&mut client, &group).await else { continue };
        if let Ok(offset) = fetch_offset(&mut client, broker, &group, false).await {
            shared.check(|history| history.offset_fetched(&group, offset, None));
        }
    }
}
