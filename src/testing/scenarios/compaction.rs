use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::client::{FETCH, PRODUCE, bytes_of, fetch_request, offsets_of, produce_request};
use super::*;
use crate::host::Host;
use crate::model::{Map, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::{self, BatchBuilder, Codec};
use crate::protocol::wire::fetch::FetchRequest;

pub const FAST_CLEANUP: [&str; 3] =
    ["log.cleaner.backoff.ms=1000", "log.retention.check.interval.ms=1000", "connections.max.idle.ms=-1"];
/// Each batch gets its own segment.
pub const COMPACT: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("internal.segment.bytes", "1"), ("min.cleanable.dirty.ratio", "0")];
const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// An offset, a key and a value.
type KeyedRecord = (i64, String, Option<String>);

/// Builds a batch from text such as `a=1 b`, where `b` is a tombstone.
pub fn keyed(mut builder: BatchBuilder, time: Timestamp, text: &str) -> Bytes {
    for word in text.split(' ') {
        let (key, value) = word.split_once('=').map_or((word, None), |(key, value)| (key, Some(value.as_bytes())));
        builder.record(time, Some(key.as_bytes()), value);
    }
    builder.build().into()
}

async fn write(server: &Server, link: &mut TestConnection, batches: &[&str]) {
    for text in batches {
        link.produce("t", keyed(BatchBuilder::default(), server.host().wall_time(), text)).await.unwrap();
    }
}

/// Reads the whole log as a consumer would, decoding with the `kafka-protocol` crate.
async fn read(link: &mut TestConnection, bytes: i32) -> io::Result<Vec<KeyedRecord>> {
    let (mut entries, mut next) = (Vec::new(), 0);
    loop {
        link.send(FETCH, &FetchRequest { max_bytes: bytes, ..fetch_request("t", &[(0, next)]) }).await?;
        let data = link.receive::<FetchRequest>(FETCH).await?.responses.remove(0).partitions.remove(0);
        if data.error_code == code::OFFSET_OUT_OF_RANGE {
            next += 1;
            continue;
        }
        assert_eq!(data.error_code, code::NONE);
        if next == data.high_watermark {
            return Ok(entries);
        }
        let text = |bytes: Bytes| String::from_utf8(bytes.into()).unwrap();
        let decoded = kafka_protocol::records::RecordBatchDecoder::decode_all(&mut bytes_of(&data)).unwrap();
        let records = decoded.into_iter().flat_map(|batch| batch.records).filter(|record| record.offset >= next);
        entries.extend(records.map(|record| (record.offset, text(record.key.unwrap()), record.value.map(text))));
        next = record::batches(bytes_of(&data)).last().expect("a reader before the end gets a batch").0.next_offset().0;
    }
}

/// The log formatted as `0:a=1 1:b`.
pub async fn log_summary(link: &mut TestConnection) -> String {
    let show = |(offset, key, value): KeyedRecord| {
        format!("{offset}:{key}{}", value.map(|it| format!("={it}")).unwrap_or_default())
    };
    read(link, 1).await.unwrap().into_iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_keys_last_value_stays_at_its_offset_in_its_codec_and_a_tombstone_only_for_a_while() {
    for codec in CODECS {
        scenario(&FAST_CLEANUP, async |server| {
            let mut link = server.topic("t", &[&COMPACT[..], &[("delete.retention.ms", "60000")]].concat()).await;
            assert_eq!(link.produce("t", batch(&["no key"])).await, Err(code::INVALID_RECORD));
            for text in ["a=1 b=1 c=1 d=1", "a=2 d=2", "a=3 b d=3", "d=4"] {
                link.produce("t", keyed(BatchBuilder::new(codec), Timestamp(5), text)).await.unwrap();
            }
            server.pause(50 * SECOND).await;
            assert_eq!(log_summary(&mut link).await, "2:c=1 6:a=3 7:b 8:d=3 9:d=4");
            assert_eq!(record::verify(bytes_of(&link.fetch("t", 0).await)).unwrap().codec(), codec);
            assert_eq!(offsets_of(&link.fetch("t", 4).await)[0], 6);
            assert_eq!(link.list_offset("t", 0).await.offset, 2);
            server.crash_and_restart().await;
            server.pause(20 * SECOND).await;
            assert_eq!(log_summary(&mut server.leader("t", 0).await).await, "2:c=1 6:a=3 8:d=3 9:d=4");
        });
    }
}

#[test]
fn without_the_cleaner_a_compacted_topic_keeps_every_record() {
    scenario(&[&FAST_CLEANUP[..], &["log.cleaner.enable=false"]].concat(), async |server| {
        let expiring = [("cleanup.policy", "compact,delete"), ("retention.ms", "1000")];
        let mut link = server.topic("t", &[&COMPACT[1..], &expiring].concat()).await;
        write(server, &mut link, &["a=1", "a=2", "b=1"]).await;
        server.pause(50 * SECOND).await;
        assert_eq!(log_summary(&mut link).await, "0:a=1 1:a=2 2:b=1");
    });
}

#[test]
fn a_dynamic_backoff_applies_from_the_cleaners_next_sleep() {
    scenario(&FAST_CLEANUP, async |server| {
        let mut link = server.topic("t", &COMPACT).await;
        settings::edit(&mut link, settings::CLUSTER, "log.cleaner.backoff.ms", settings::SET, "60000").await;
        server.pause(2 * SECOND).await;
        write(server, &mut link, &["a=1", "a=2", "b=1"]).await;
        for expected in ["0:a=1 1:a=2 2:b=1", "1:a=2 2:b=1"] {
            server.pause(40 * SECOND).await;
            assert_eq!(log_summary(&mut link).await, expected);
        }
    });
}

#[test]
fn a_producers_last_batch_is_kept_empty_so_that_its_state_can_be_rebuilt_from_segments() {
    scenario(&FAST_CLEANUP, async |server| {
        let mut link = server.topic("t", &COMPACT).await;
        let numbered = |sequence, text| {
            let mut builder = BatchBuilder::default();
            builder.producer(ProducerId(9), ProducerEpoch(0), Sequence(sequence));
            keyed(builder, Timestamp(5), text)
        };
        link.produce("t", numbered(0, "a=1 a=2")).await.unwrap();
        write(server, &mut link, &["a=3", "b=1"]).await;
        server.pause(10 * SECOND).await;
        server.stop().await;
        server
            .files("t-0", "")
            .iter()
            .filter(|path| path.extension().unwrap() != "log")
            .for_each(|it| server.machine.remove(it));
        server.start().await;
        let mut link = server.leader("t", 0).await;
        let tiny = link.fetch_with(&FetchRequest { max_bytes: 1, ..fetch_request("t", &[(0, 0)]) }).await.remove(0);
        assert_eq!((record::batches(bytes_of(&tiny)).count(), offsets_of(&tiny)), (2, vec![2]));
        assert_eq!(link.produce("t", numbered(0, "a=1 a=2")).await, Ok(0));
        assert_eq!(link.produce("t", numbered(3, "a=4")).await, Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
        assert_eq!(link.produce("t", numbered(2, "a=4")).await, Ok(4));
    });
}

#[test]
fn the_compaction_lags_and_the_dirty_ratio_decide_when_to_compact() {
    let compact = ("cleanup.policy", "compact");
    for (settings, seconds) in [
        (&[&COMPACT[..], &[("min.compaction.lag.ms", "100000")]].concat(), 100),
        (&vec![compact, ("min.cleanable.dirty.ratio", "1"), ("max.compaction.lag.ms", "200000")], 200),
    ] {
        scenario(&FAST_CLEANUP, async |server| {
            let mut link = server.topic("t", settings).await;
            write(server, &mut link, &["a=1", "a=2", "b=1"]).await;
            server.pause((seconds - 2) * SECOND).await;
            assert_eq!(log_summary(&mut link).await, "0:a=1 1:a=2 2:b=1");
            server.pause(5 * SECOND).await;
            assert_eq!(log_summary(&mut link).await, "1:a=2 2:b=1");
        });
    }
    scenario(&FAST_CLEANUP, async |server| {
        let mut link = server.topic("t", &COMPACT[..2]).await;
        write(server, &mut link, &["a=1", "b=1", "c=1", "a=2"]).await;
        for (more, expected) in [("a=3", 5), ("a=4", 6), ("a=5", 7), ("a=6", 4)] {
            server.pause(10 * SECOND).await;
            write(server, &mut link, &[more]).await;
            server.pause(10 * SECOND).await;
            assert_eq!(read(&mut link, 1).await.unwrap().len(), expected);
        }
    });
}

#[test]
fn a_topic_that_compacts_and_deletes_does_both() {
    scenario(&FAST_CLEANUP, async |server| {
        let both = [("cleanup.policy", "compact,delete"), COMPACT[1], COMPACT[2], ("retention.ms", "100000")];
        let mut link = server.topic("t", &both).await;
        write(server, &mut link, &["old=1"]).await;
        server.pause(60 * SECOND).await;
        write(server, &mut link, &["a=1", "a=2", "b=1"]).await;
        server.pause(20 * SECOND).await;
        assert_eq!(log_summary(&mut link).await, "0:old=1 2:a=2 3:b=1");
        server.pause(30 * SECOND).await;
        assert_eq!(log_summary(&mut link).await, "2:a=2 3:b=1");
    });
}

#[test]
fn a_changed_base_offset_is_noticed_among_gaps_and_never_compacted_into_the_log() {
    scenario(&FAST_CLEANUP, async |server| {
        let mut link = server.topic("t", &[COMPACT[0], ("segment.ms", "1000"), COMPACT[2]]).await;
        write(server, &mut link, &[&["a=1"][..], &["b=1"; 300]].concat()).await;
        server.pause(2 * SECOND).await;
        write(server, &mut link, &["c=1"]).await;
        server.pause(10 * SECOND).await;
        assert_eq!(log_summary(&mut link).await, "0:a=1 300:b=1 301:c=1");
        server.stop().await;
        server.machine.flip_byte(&server.files("t-0", ".log")[0], 7);
        server.start().await;
        let mut link = server.leader("t", 0).await;
        write(server, &mut link, &["d=1"]).await;
        server.pause(10 * SECOND).await;
        assert_eq!(link.fetch("t", 0).await.error_code, code::CORRUPT_MESSAGE);
        assert!(crate::metrics::with(|meters| meters.cleanup_failures.get()) > 0);
    });
}

#[test]
fn cleanup_keeps_up_on_a_cpu_that_is_hardly_ever_idle() {
    scenario(&FAST_CLEANUP, async |server| {
        server.machine.keep_busy(Some(20 * SECOND));
        let mut link = server.topic("t", &COMPACT).await;
        write(server, &mut link, &["a=1"; 30]).await;
        server.pause(100 * SECOND).await;
        assert_eq!(log_summary(&mut link).await, "28:a=1 29:a=1");
        assert_eq!(server.files("", ".scrap").len(), 0);
    });
}

#[test]
fn a_reader_misses_nothing_at_any_moment_of_a_merge() {
    scenario(&FAST_CLEANUP, async |server| {
        let settings = [COMPACT[0], COMPACT[2], ("segment.ms", "100"), ("min.compaction.lag.ms", "20000")];
        let mut link = server.topic("t", &settings).await;
        for text in ["a=1", "b=1", "c=1", "d=1"] {
            write(server, &mut link, &[text]).await;
            server.pause(SECOND / 5).await;
        }
        // From now on, reads are served from chunks and indexes loaded into the cache.
        server.crash_and_restart().await;
        let mut link = server.leader("t", 0).await;
        while server.files("", ".scrap").is_empty() {
            server.pause(SECOND / 1000).await;
        }
        let end = server.host().now() + SECOND / 10;
        while server.host().now() < end {
            assert_eq!(log_summary(&mut link).await, "0:a=1 1:b=1 2:c=1 3:d=1");
        }
        assert!(server.files("t-0", ".log").len() < 4);
    });
}

/// Every record sent, in offset order, and how many batches and records were acknowledged.
#[derive(Default)]
struct History {
    entries: Vec<KeyedRecord>,
    batches: Vec<Bytes>,
    acknowledged: (usize, usize),
}

impl History {
    /// Checks that applying the records read gives the same state as applying all records. `known` records were
    /// acknowledged before the read began.
    fn check(&self, read: &[KeyedRecord], known: usize) {
        assert!(read.iter().all(|entry| *entry == self.entries[entry.0 as usize]) && read.is_sorted());
        let end = read.last().map_or(0, |last| last.0 as usize + 1).max(known);
        let state = |entries: &[KeyedRecord]| {
            let mut state: Map<_, _> = entries.iter().map(|(_, key, value)| (key.clone(), value.clone())).collect();
            state.retain(|_, value| value.is_some());
            state
        };
        assert_eq!(state(read), state(&self.entries[..end]));
    }
}

async fn keep_writing(
    host: Host,
    mut link: TestConnection,
    history: Rc<RefCell<History>>,
    keys: u64,
) -> io::Result<()> {
    loop {
        let batch = {
            let history = &mut *history.borrow_mut();
            if history.acknowledged.0 == history.batches.len() {
                let mut builder = BatchBuilder::new(CODECS[(host.random() % 20).saturating_sub(15) as usize]);
                builder.producer(ProducerId(1), ProducerEpoch(0), Sequence(history.entries.len() as i32));
                for _ in 0..=host.random() % 40 {
                    let (offset, key) = (history.entries.len() as i64, (host.random() % keys).to_string());
                    let value = (!host.random().is_multiple_of(4)).then(|| offset.to_string());
                    builder.record(host.wall_time(), Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
                    history.entries.push((offset, key, value));
                }
                history.batches.push(builder.build().into());
            }
            history.batches.last().unwrap().clone()
        };
        link.send(PRODUCE, &produce_request("t", 0, batch)).await?;
        if link.acknowledgement().await?.error_code == code::NONE {
            let history = &mut *history.borrow_mut();
            history.acknowledged = (history.batches.len(), history.entries.len());
        }
        host.sleep(Duration::from_millis(host.random() % 400)).await;
    }
}

async fn keep_reading(host: Host, mut link: TestConnection, history: Rc<RefCell<History>>) -> io::Result<()> {
    loop {
        let known = history.borrow().acknowledged.1;
        let entries = read(&mut link, 5000).await?;
        history.borrow().check(&entries, known);
        host.sleep(Duration::from_millis(host.random() % 6000)).await;
    }
}

/// Returns how many of the crashes happened during a swap.
fn crash_while_compacting(seed: u64) -> usize {
    let world = World::new(seed);
    let (mut server, host) = (Server::new(&world, &[&FAST_CLEANUP[..], &["cores=1"]].concat()), world.host());
    // The cleaner has room for 448 keys.
    server.config.core_memory_bytes = 256 << 10;
    let (history, keys, mut swaps) = (Rc::new(RefCell::new(History::default())), [30, 3000][seed as usize % 2], 0);
    world.run(async {
        server.start().await;
        let settings = [("internal.segment.bytes", "4000"), ("flush.messages", "1"), ("delete.retention.ms", "4000")];
        server.create("t", 1, &[&settings[..], &[COMPACT[0], COMPACT[2]]].concat()).await;
        for _ in 0..10 {
            let writer = keep_writing(host.clone(), server.connect(0).await, history.clone(), keys);
            let reader = keep_reading(host.clone(), server.connect(0).await, history.clone());
            host.spawn(async { drop(futures_lite::future::zip(writer, reader).await) });
            server.pause(Duration::from_millis(world.random() % 8000)).await;
            // Crash a few fsyncs after the cleaner has started writing.
            let deadline = host.now() + 10 * SECOND;
            while server.files("", ".scrap").is_empty() && host.now() < deadline {
                server.pause(SECOND / 500).await;
            }
            let syncs = server.machine.stats().syncs + world.random() % 25;
            while server.machine.stats().syncs < syncs && host.now() < deadline {
                server.pause(SECOND / 5000).await;
            }
            if world.random().is_multiple_of(3) {
                server.kill()
            } else {
                server.cut_power()
            }
            swaps += server.files("t-0", ".swap").len();
            server.start().await;
            let entries = read(&mut server.connect(0).await, 1 << 20).await.unwrap();
            history.borrow().check(&entries, history.borrow().acknowledged.1);
        }
        server.pause(60 * SECOND).await;
        let active = server.files("t-0", ".log").pop().unwrap().file_stem().unwrap().to_str().unwrap().parse().unwrap();
        let mut entries = read(&mut server.connect(0).await, 1 << 20).await.unwrap();
        history.borrow().check(&entries, history.borrow().acknowledged.1);
        entries.retain(|entry| entry.0 < active);
        let live: crate::model::Set<_> =
            entries.iter().filter(|entry| entry.2.is_some()).map(|entry| &entry.1).collect();
        assert_eq!((live.len(), server.files("", ".scrap").len()), (entries.len(), 0), "compaction has not finished");
    });
    swaps
}

#[test]
fn a_crash_at_any_point_of_a_compaction_loses_no_live_key_and_brings_back_no_deleted_one() {
    let swaps: usize = for_seeds(0..12, crash_while_compacting).into_iter().sum();
    assert!(swaps > 0, "no crash fell into a swap");
}
