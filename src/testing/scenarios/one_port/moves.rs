//! Seeded runs in which partitions keep moving between cores, unseen by the clients behind the node's one port.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future;

use super::*;
use crate::protocol::record;
use crate::protocol::wire::fetch::FetchRequest;
use crate::protocol::wire::produce::{PartitionProduceData, ProduceRequest};
use crate::testing::scenarios::client::{FETCH, PRODUCE, bytes_of, fetch_request, frame_of, produce_request};

const PARTITIONS: usize = 4;
const PRODUCERS: u8 = 20;
/// An idempotent producer's limit on requests in flight. Each producer writes just that many batches to each partition.
const BATCHES: u8 = 5;

async fn keep_moving(server: &Server, mut rng: Rng) {
    let mut link = server.connect_to_core(0).await;
    loop {
        let (index, broker) = (rng.usize(..PARTITIONS) as i32, 1 + 10_000 * rng.i32(0..3));
        assert_eq!(reassign(&mut link, "t", index, &[broker]).await, code::NONE);
        server.pause(Duration::from_micros(rng.u64(..20_000))).await;
    }
}

/// Every producer is new, so a partition would take any of its batches first. Returns how many batches were refused.
async fn produce(server: &Server, mut rng: Rng) -> usize {
    let (mut link, mut refused) = (server.connect(0).await, 0);
    for number in 0..PRODUCERS {
        let (producer, mut acknowledged) = (link.producer_id().await, [0; PARTITIONS]);
        while let first = *acknowledged.iter().min().unwrap()
            && first < BATCHES
        {
            for sequence in first..BATCHES {
                let (records, mut request) = (
                    numbered(producer, sequence.into(), &[[number * BATCHES + sequence]]),
                    produce_request("t", 0, batch(&[""])),
                );
                let open = (0..).zip(acknowledged).filter(|&(_, next)| next <= sequence);
                request.topic_data[0].partition_data =
                    open.map(|(index, _)| PartitionProduceData { index, records: Some(records.clone()) }).collect();
                link.write(&frame_of(PRODUCE, &request)).await.unwrap();
                server.pause(Duration::from_micros(rng.u64(..2000))).await;
            }
            for sequence in first..BATCHES {
                for result in
                    link.receive::<ProduceRequest>(PRODUCE).await.unwrap().responses.remove(0).partition_responses
                {
                    let next = &mut acknowledged[result.index as usize];
                    *next += u8::from(result.error_code == code::NONE && *next == sequence);
                    refused += usize::from(result.error_code != code::NONE);
                }
            }
        }
    }
    refused
}

/// Reads everything in one session, whose fetches never reach their deadline.
async fn consume(server: &Server) {
    let (mut link, mut values) = (server.connect(0).await, [const { Vec::new() }; PARTITIONS]);
    let (expected, mut session_id) = (Vec::from_iter(0..PRODUCERS * BATCHES), 0);
    let mut changed = Vec::from_iter((0..PARTITIONS as i32).map(|index| (index, 0)));
    for session_epoch in 0.. {
        let request = fetch_request("t", &std::mem::take(&mut changed));
        let request = FetchRequest { session_id, session_epoch, max_wait_ms: 600_000, ..request };
        let began = server.host().now();
        let response = link.call(FETCH, &request).await;
        assert!(response.error_code == code::NONE && server.host().now() - began < 30 * SECOND);
        session_id = response.session_id;
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let seen = &mut values[data.partition_index as usize];
            seen.extend(record::values(bytes_of(data)).into_iter().flat_map(|(_, value)| value));
            assert!(expected.starts_with(seen), "partition {} has {seen:?}", data.partition_index);
            changed.extend((!bytes_of(data).is_empty()).then_some((data.partition_index, seen.len() as i64)));
        }
        if values.iter().all(|seen| *seen == expected) {
            return;
        }
    }
}

#[test]
fn no_batch_overtakes_another_and_a_session_misses_none_while_partitions_change_cores() {
    let refused = for_seeds(0..16, |seed| {
        let (world, refused) = (World::new(seed), Cell::new(0));
        let mut server = Server::new(&world, &BOTH_VIEWS);
        world.run(async {
            server.start().await;
            server.create("t", PARTITIONS as i32, &[]).await;
            let writing = future::or(
                async { refused.set(produce(&server, world.rng()).await) },
                keep_moving(&server, world.rng()),
            );
            future::zip(writing, consume(&server)).await;
        });
        refused.get()
    });
    assert!(refused.iter().sum::<usize>() > 0);
}
