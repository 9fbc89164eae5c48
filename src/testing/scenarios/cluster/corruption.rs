//! Corrupt and unreadable batches, which replicas repair from each other.

use std::path::PathBuf;
use std::time::Duration;

use super::replication::{N1, N2, N3, await_texts, data_scenario};
use super::*;
use crate::metrics;
use crate::model::{NodeId, Timestamp};
use crate::protocol::record::{self, BatchBuilder};
use crate::testing::scenarios::client::offsets_of;
use crate::testing::scenarios::compaction::{COMPACT, FAST_CLEANUP, keyed, log_summary};

const NODES: [NodeId; 3] = [N1, N2, N3];
const TEXTS: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
/// Positions in a batch.
const BASE_OFFSET: u64 = 7;
const LENGTH: u64 = 10;
const LEADER_EPOCH: u64 = 15;
const CRC: u64 = 18;
const RECORDS: u64 = 65;
const NO_SCRUB: [&str; 1] = ["log.scrub.bytes.per.second=0"];

/// Writes [`TEXTS`] with an idempotent producer, and waits until they are in the segments and in no cache.
async fn fill(cluster: &Cluster, replicas: &[i32], settings: &[(&str, &str)]) {
    cluster.place("t", &[replicas], settings).await;
    for (sequence, text) in (0..).zip(TEXTS) {
        cluster.produce("t", numbered(7, sequence, &[text])).await.unwrap();
    }
    cluster.pause(100 * SECOND).await;
}

/// The segment that holds the batch at `offset`, and where in it.
fn find_batch(server: &Server, offset: i64) -> (PathBuf, u64) {
    let find_in = |file: PathBuf| {
        let bytes = server.machine.read_file(&file);
        let (_, batch) = record::batches(&bytes).find(|(header, _)| header.base_offset().0 == offset)?;
        Some((file, (batch.as_ptr().addr() - bytes.as_ptr().addr()) as u64))
    };
    server.files("/t-0/", ".log").into_iter().find_map(find_in).expect("a segment holds the batch")
}

fn corrupt(server: &Server, offset: i64, field: u64) {
    let (file, position) = find_batch(server, offset);
    server.machine.flip_byte(file, position + field);
}

/// How many batches of the node's segments verify, up to the first that does not in each.
fn intact_batches(server: &Server) -> usize {
    let count = |file| {
        let bytes = server.machine.read_file(file);
        record::batches(&bytes).take_while(|(_, batch)| record::verify(batch).is_ok()).count()
    };
    server.files("/t-0/", ".log").into_iter().map(count).sum()
}

async fn await_all_texts(cluster: &Cluster) {
    for node in NODES {
        // Each fetch may find corruption, and then ends before it.
        for offset in 0..TEXTS.len() as i64 {
            let fetch = async || match cluster.replica(node, "t", 0).await.fetch("t", offset).await {
                data if offsets_of(&data).first() == Some(&offset) => Ok(()),
                data => Err((node, offset, data.error_code)),
            };
            cluster.eventually("the batch to be served", fetch).await;
        }
        await_texts(cluster, node, &TEXTS).await;
    }
    cluster.await_full_isr("t", 0).await;
}

#[test]
fn replicas_that_are_corrupt_in_different_batches_repair_each_other() {
    for field in [BASE_OFFSET, LENGTH, LEADER_EPOCH, CRC, RECORDS] {
        // After a kill, startup finds the corruption, which includes the producer's last batches.
        for is_killed in [false, true] {
            data_scenario(&NO_SCRUB, async |cluster| {
                fill(cluster, &[1, 2, 3], &[]).await;
                for (node, offset) in NODES.into_iter().zip([8, 5, 7]) {
                    if is_killed {
                        cluster[node].kill();
                    }
                    corrupt(&cluster[node], offset, field);
                }
                cluster.start().await;
                await_all_texts(cluster).await;
                for sequence in 4..9 {
                    let retry = numbered(7, sequence, &[TEXTS[sequence as usize]]);
                    assert_eq!(cluster.produce("t", retry).await, Ok(sequence.into()), "{field} {is_killed}");
                }
                assert_eq!(cluster.produce("t", numbered(7, 9, &["j"])).await, Ok(9));
            });
        }
    }
}

#[test]
fn the_batches_behind_a_zeroed_header_stay_though_no_other_replica_can_reach_its_own() {
    data_scenario(&NO_SCRUB, async |cluster| {
        fill(cluster, &[1, 2, 3], &[]).await;
        for (node, offset) in NODES.into_iter().zip([1, 3, 5]) {
            let (machine, (file, position)) = (&cluster[node].machine, find_batch(&cluster[node], offset));
            let bytes = machine.read_file(&file);
            (position..position + RECORDS).for_each(|at| machine.flip_bits(&file, at, bytes[at as usize]));
        }
        await_all_texts(cluster).await;
    });
}

#[test]
fn a_corrupt_replica_drops_nothing_while_no_other_can_be_reached() {
    data_scenario(&NO_SCRUB, async |cluster| {
        fill(cluster, &[1, 2, 3], &[]).await;
        [N3, N2, N1].into_iter().for_each(|node| cluster[node].kill());
        corrupt(&cluster[N2], 2, RECORDS);
        let (segment, _) = find_batch(&cluster[N2], 0);
        let before = cluster[N2].machine.read_file(&segment);
        cluster[N2].start().await;
        cluster.pause(200 * SECOND).await;
        assert!(before.starts_with(&cluster[N2].machine.read_file(&segment)));
        assert_eq!(cluster[N2].machine.file_len(&segment), 9 * numbered(7, 0, &["a"]).len() as u64);
        cluster.start().await;
        await_all_texts(cluster).await;
    });
}

#[test]
fn a_replica_is_repaired_despite_a_power_cut_at_any_moment_of_the_repair() {
    for millis in 0..16 {
        data_scenario(&NO_SCRUB, async |cluster| {
            fill(cluster, &[1, 2, 3], &[]).await;
            corrupt(&cluster[N1], 1, RECORDS);
            corrupt(&cluster[N2], 6, RECORDS);
            corrupt(&cluster[N3], 6, RECORDS);
            cluster.leader_link("t", 0).await.fetch("t", 1).await;
            cluster.pause(millis * SECOND / 1000).await;
            cluster[N1].cut_power();
            cluster.start().await;
            await_all_texts(cluster).await;
        });
    }
}

#[test]
fn a_leader_that_finds_corruption_just_after_its_only_peer_has_lost_power_loses_nothing() {
    for min_insync in ["1", "2"] {
        data_scenario(&NO_SCRUB, async |cluster| {
            fill(cluster, &[1, 2], &[("min.insync.replicas", min_insync)]).await;
            corrupt(&cluster[N1], 1, RECORDS);
            let mut texts = Vec::from(TEXTS.map(String::from));
            for nth in 0..8 {
                texts.push(nth.to_string().repeat(5000));
                cluster.produce("t", batch(&[texts.last().unwrap()])).await.unwrap();
            }
            let mut link = cluster.leader_link("t", 0).await;
            cluster[N2].cut_power();
            link.fetch("t", 1).await;
            cluster.await_partition("t", 0, "the peer as its leader", |it| it.leader_id == 2).await;
            cluster.start().await;
            cluster.pause(10 * SECOND).await;
            cluster.await_full_isr("t", 0).await;
            assert!(cluster.texts("t").await == texts, "min.insync.replicas={min_insync}");
        });
    }
}

#[test]
fn the_scrubber_repairs_what_nobody_reads() {
    data_scenario(&["log.scrub.interval.ms=150000"], async |cluster| {
        fill(cluster, &[1, 2, 3], &[("internal.segment.bytes", "1")]).await;
        NODES.into_iter().zip([1, 4, 8]).for_each(|(node, offset)| corrupt(&cluster[node], offset, RECORDS));
        let counts = || metrics::with(|meters| (meters.corrupt_ranges.get(), meters.repaired_segments.get()));
        let before = counts();
        cluster.pause(150 * SECOND).await;
        assert_eq!(NODES.map(|node| intact_batches(&cluster[node])), [9; 3]);
        assert_eq!(counts(), (before.0 + 3, before.1 + 3));
    });
}

#[test]
fn the_scrubber_keeps_to_its_rate_and_its_interval() {
    data_scenario(&["log.scrub.bytes.per.second=100000"], async |cluster| {
        cluster.place("t", &[&[1]], &[]).await;
        for _ in 0..30 {
            cluster.produce("t", batch(&[[7; 100_000]])).await.unwrap();
        }
        let (mut megabytes, before) = (Vec::new(), cluster[N1].machine.stats().bytes_read);
        for seconds in [55, 17, 100, 1000] {
            cluster.pause(seconds * SECOND).await;
            megabytes.push((cluster[N1].machine.stats().bytes_read - before) / 1_000_000);
        }
        assert_eq!(megabytes, [0, 1, 3, 3]);
    });
}

#[test]
fn scrubbing_is_on_by_default() {
    data_scenario(&[], async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        cluster.pause(20 * SECOND).await;
        corrupt(&cluster[N2], 0, RECORDS);
        cluster.pause(60 * SECOND).await;
        assert_eq!(intact_batches(&cluster[N2]), 1);
    });
}

#[test]
fn a_leader_that_cannot_read_a_segment_fails_over_and_is_repaired() {
    type Fault = fn(&Server, PathBuf);
    let faults: [Fault; 3] = [
        |server, segment| server.machine.fail_reads(segment, 0..1),
        |server, segment| server.machine.remove(segment),
        |server, segment| [segment.with_extension("index"), segment].iter().for_each(|it| server.machine.remove(it)),
    ];
    for fault in faults {
        data_scenario(&NO_SCRUB, async |cluster| {
            fill(cluster, &[1, 2, 3], &[("internal.segment.bytes", "220")]).await;
            fault(&cluster[N1], find_batch(&cluster[N1], 3).0);
            // Block the repair, so that only the failover can help.
            [N2, N3].into_iter().for_each(|node| cluster.cut(N1, node));
            assert_eq!(cluster.leader_link("t", 0).await.fetch("t", 4).await.error_code, code::KAFKA_STORAGE_ERROR);
            cluster.await_partition("t", 0, "another leader", |it| it.leader_id == 2).await;
            assert_eq!(cluster.texts("t").await, TEXTS);
            cluster.heal();
            await_all_texts(cluster).await;
        });
    }
}

#[test]
fn replicas_that_each_start_without_another_segment_keep_the_rest() {
    for (has_index, has_snapshot) in [(true, true), (true, false), (false, true), (false, false)] {
        data_scenario(&NO_SCRUB, async |cluster| {
            fill(cluster, &[1, 2, 3], &[("internal.segment.bytes", "150")]).await;
            for (node, offset) in NODES.into_iter().zip([0, 4, 6]) {
                if has_snapshot {
                    cluster[node].stop().await
                } else {
                    cluster[node].kill()
                }
                let (segment, _) = find_batch(&cluster[node], offset);
                (!has_index).then(|| cluster[node].machine.remove(segment.with_extension("index")));
                cluster[node].machine.remove(segment);
            }
            cluster.start().await;
            await_all_texts(cluster).await;
            assert_eq!(cluster.produce("t", numbered(7, 6, &["g"])).await, Ok(6));
        });
    }
}

#[test]
fn a_sole_replica_recovers_from_a_transient_read_error() {
    data_scenario(&NO_SCRUB, async |cluster| {
        fill(cluster, &[1], &[]).await;
        let (errors, segment) = (|| metrics::with(|meters| meters.read_errors.get()), find_batch(&cluster[N1], 0).0);
        let before = errors();
        cluster[N1].machine.fail_reads(&segment, 0..1);
        assert_eq!(cluster.leader_link("t", 0).await.fetch("t", 0).await.error_code, code::KAFKA_STORAGE_ERROR);
        assert!(errors() > before);
        cluster[N1].machine.clear_read_errors();
        assert_eq!(cluster.texts("t").await, TEXTS);
    });
}

#[test]
fn a_sole_replica_takes_writes_and_deletes_old_segments_though_some_cannot_be_read() {
    data_scenario(&["log.retention.check.interval.ms=1000", NO_SCRUB[0]], async |cluster| {
        fill(cluster, &[1], &[("internal.segment.bytes", "150"), ("retention.ms", "-1"), ("retention.bytes", "650")])
            .await;
        cluster[N1].machine.remove(find_batch(&cluster[N1], 0).0);
        cluster[N1].machine.fail_reads(find_batch(&cluster[N1], 8).0, 0..1);
        for offset in 9..12 {
            assert_eq!(cluster.produce("t", batch(&["j"])).await, Ok(offset));
        }
        cluster.pause(20 * SECOND).await;
        let mut link = cluster.leader_link("t", 0).await;
        assert_eq!(link.list_offset("t", -2).await.offset, 2);
        assert_eq!(offsets_of(&link.fetch("t", 9).await)[..3], [9, 10, 11]);
    });
}

#[test]
fn a_batch_that_is_corrupt_on_every_replica_costs_only_itself() {
    data_scenario(&[], async |cluster| {
        fill(cluster, &[1, 2, 3], &[]).await;
        for node in NODES {
            cluster[node].kill();
            corrupt(&cluster[node], 3, RECORDS);
        }
        cluster.start().await;
        cluster.pause(100 * SECOND).await;
        cluster.await_full_isr("t", 0).await;
        assert_eq!(cluster.produce("t", numbered(7, 9, &["j"])).await, Ok(9));
        let mut link = cluster.leader_link("t", 0).await;
        assert_eq!(link.fetch("t", 3).await.error_code, code::CORRUPT_MESSAGE);
        assert_eq!(offsets_of(&link.fetch("t", 4).await), [4, 5, 6, 7, 8, 9]);
    });
}

#[test]
fn a_corrupt_tail_that_the_leader_never_had_is_truncated() {
    data_scenario(&NO_SCRUB, async |cluster| {
        cluster.place("t", &[&[1, 2, 3]], &[]).await;
        cluster.produce("t", batch(&["a"])).await.unwrap();
        [N2, N3].into_iter().for_each(|node| cluster.cut(N1, node));
        let mut link = cluster.leader_link("t", 0).await;
        for text in ["x", "y"] {
            link.send(client::PRODUCE, &client::produce_request("t", 0, batch(&[text.repeat(40_000)]))).await.unwrap();
        }
        cluster.pause(2 * SECOND).await;
        cluster[N1].kill();
        [N2, N3].into_iter().for_each(|node| cluster.world.reset("node1", &super::harness::machine_of(node)));
        cluster.heal();
        corrupt(&cluster[N1], 1, RECORDS);
        cluster.produce("t", batch(&["b"])).await.unwrap();
        cluster.start().await;
        await_texts(cluster, N1, &["a", "b"]).await;
    });
}

async fn write_keys(cluster: &Cluster, batches: &[&str]) {
    for text in batches {
        cluster.produce("t", keyed(BatchBuilder::default(), Timestamp(5), text)).await.unwrap();
    }
}

/// Node 1 or node 2 compacts, and removes the tombstone of `k`. The other has not compacted at all.
async fn compact_only_on(cluster: &mut Cluster, node: NodeId, pause: Duration) {
    let other = if node == N1 { N2 } else { N1 };
    cluster[other].stop().await;
    cluster[other].config.topic_defaults.min_cleanable_ratio.0 = 1.0;
    cluster[node].stop().await;
    cluster[node].config.topic_defaults.min_cleanable_ratio.0 = 0.0;
    cluster.start().await;
    cluster.place("t", &[&[1, 2]], &[COMPACT[0], COMPACT[1], ("delete.retention.ms", "1000")]).await;
    write_keys(cluster, &["k=1 a=1", "b=1", "k c=1", "d=1", "e=1"]).await;
    cluster.pause(pause).await;
    assert_eq!(log_summary(&mut cluster.replica(node, "t", 0).await).await, "1:a=1 2:b=1 4:c=1 5:d=1 6:e=1");
    assert!(log_summary(&mut cluster.replica(other, "t", 0).await).await.starts_with("0:k=1"));
}

#[test]
fn a_repair_brings_no_deleted_key_back_whichever_replica_is_more_compacted() {
    // Either node 2 loses the tombstone and keeps the value, or it loses the batch that the value was removed from.
    for (compacted, offset) in [(N1, 3), (N2, 0)] {
        data_scenario(&[&FAST_CLEANUP[..], &NO_SCRUB].concat(), async |cluster| {
            compact_only_on(cluster, compacted, 100 * SECOND).await;
            cluster[N2].stop().await;
            corrupt(&cluster[N2], offset, RECORDS);
            cluster.start().await;
            cluster.await_full_isr("t", 0).await;
            cluster.pause(SECOND).await;
            cluster.replica(N2, "t", 0).await.fetch("t", offset).await;
            cluster.pause(30 * SECOND).await;
            cluster.await_full_isr("t", 0).await;
            assert_eq!(log_summary(&mut cluster.replica(N2, "t", 0).await).await, "1:a=1 2:b=1 4:c=1 5:d=1 6:e=1");
        });
    }
}

/// Otherwise a fetch could get an aborted batch whose transaction the repair has dropped from the index.
#[test]
fn the_cache_does_not_serve_batches_that_a_repair_has_replaced() {
    data_scenario(&FAST_CLEANUP, async |cluster| {
        // The scrubber starts after a minute, which is when the first cached batches expire.
        compact_only_on(cluster, N1, 30 * SECOND).await;
        corrupt(&cluster[N2], 3, RECORDS);
        let repaired = || metrics::with(|meters| meters.repaired_segments.get());
        let before = repaired();
        cluster.eventually("the repair", async || (repaired() > before).then_some(()).ok_or(())).await;
        cluster.pause(SECOND).await;
        cluster.await_full_isr("t", 0).await;
        assert_eq!(log_summary(&mut cluster.replica(N2, "t", 0).await).await, "1:a=1 2:b=1 4:c=1 5:d=1 6:e=1");
    });
}

#[test]
fn a_segment_that_only_the_cleaner_fails_to_read_is_repaired_and_then_compacted() {
    data_scenario(&[&FAST_CLEANUP[..], &NO_SCRUB].concat(), async |cluster| {
        fill_compacted(cluster).await;
        cluster[N2].machine.fail_reads(find_batch(&cluster[N2], 1).0, 0..1);
        write_keys(cluster, &["a=2", "p=1", "q=1", "r=1", "s=1", "t=1"]).await;
        cluster.pause(60 * SECOND).await;
        let summary = log_summary(&mut cluster.replica(N2, "t", 0).await).await;
        assert!(summary.starts_with("2:b=1"), "{summary}");
    });
}

/// All but the first record survive compaction, in segments of up to four batches.
async fn fill_compacted(cluster: &Cluster) {
    cluster.place("t", &[&[1, 2, 3]], &[COMPACT[0], COMPACT[2], ("internal.segment.bytes", "340")]).await;
    let batches =
        ["a=0", "a=1 b=1", "c=1 d=1", "e=1 f=1", "g=1", "h=1", "i=1", "j=1", "k=1", "l=1", "m=1", "n=1", "o=1"];
    write_keys(cluster, &batches).await;
    cluster.pause(100 * SECOND).await;
}

#[test]
fn a_compacted_log_neither_serves_nor_keeps_a_shifted_batch_or_a_lost_segment() {
    type Fault = fn(&Server);
    let faults: [(Fault, i64); 2] = [
        // Offsets 1 and 2 become 3 and 4, which the next batch has.
        (|server| server.machine.flip_bits(find_batch(server, 1).0, BASE_OFFSET, 2), 1),
        (
            |server| {
                let (segment, _) = find_batch(server, 7);
                [segment.with_extension("index"), segment].iter().for_each(|file| server.machine.remove(file));
            },
            7,
        ),
    ];
    for (fault, offset) in faults {
        data_scenario(&["log.cleaner.backoff.ms=1000", NO_SCRUB[0]], async |cluster| {
            fill_compacted(cluster).await;
            let expected = log_summary(&mut cluster.replica(N2, "t", 0).await).await;
            cluster[N1].stop().await;
            fault(&cluster[N1]);
            cluster.start().await;
            let fetch = async || match cluster.replica(N1, "t", 0).await.fetch("t", offset).await {
                data if data.error_code == code::NONE => Ok(offsets_of(&data)[0]),
                data => Err(data.error_code),
            };
            assert_eq!(cluster.eventually("the batch to be served", fetch).await, offset);
            cluster.await_full_isr("t", 0).await;
            assert_eq!(log_summary(&mut cluster.replica(N1, "t", 0).await).await, expected);
        });
    }
}
