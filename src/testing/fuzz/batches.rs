//! Fuzzes record batches in every codec.

use bytes::Bytes;

use super::{Part, checksums, joined, pieces};
use crate::model::{CompressionLevels, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::{self, BatchBuilder, BatchRules, CheckedBatch, Codec, HEADER_BYTES, Marker, Retained};

pub const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const NOW: Timestamp = Timestamp(1000);
const RULES: BatchRules = BatchRules { decompressed_bytes_max: 1 << 20, ..BatchRules::any_up_to(1 << 20, NOW) };

fn example(codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    builder.producer(ProducerId(7), ProducerEpoch(1), Sequence(3));
    builder.record(NOW, Some(b"key"), Some(&b"value ".repeat(20))).record(Timestamp(990), Some(b"gone"), None);
    builder.record(Timestamp(1010), Some(b""), Some(b"")).build()
}

/// The first byte selects the topic's rules, and the rest is the producer's data.
pub fn produced() -> Part {
    let seeds = || {
        let plain = example(Codec::None);
        let examples = CODECS.map(example).into_iter().chain(record::other_layouts(&plain));
        examples.flat_map(|batch| [0, 0x29].map(|rules| [&[rules], &batch[..]].concat())).collect()
    };
    Part::new("produced batches", seeds, |input| {
        let Some((&bits, sent)) = input.split_first() else { return false };
        let sent = if bits & 0x80 == 0 { checksums::batch(sent) } else { checksums::with_batches(sent) };
        let window = if bits & 0x40 == 0 { i64::MAX } else { 100 };
        let rules = BatchRules {
            codec: usize::from(bits & 7)
                .checked_sub(1)
                .and_then(|at| Some((*CODECS.get(at)?, CompressionLevels::DEFAULT))),
            keys_required: bits & 0x08 != 0,
            zstd_allowed: bits & 0x10 == 0,
            log_append_time: bits & 0x20 != 0,
            before_max_ms: window,
            after_max_ms: window,
            ..RULES
        };
        accept(sent, &rules)
    })
}

/// Mutates the records and then compresses them with the codec selected by the first byte, because a mutated stream is
/// rarely valid.
pub fn records() -> Part {
    let seeds = || (0..5).map(|codec| [&[codec], &example(Codec::None)[..]].concat()).collect();
    Part::new("packed records", seeds, |input| {
        let Some((&codec, plain)) = input.split_first().filter(|(_, it)| it.len() >= HEADER_BYTES) else {
            return false;
        };
        let is_accepted = |codec| accept(record::recompressed(plain, codec), &RULES);
        let accepted = is_accepted(CODECS[usize::from(codec) % CODECS.len()]);
        assert_eq!(accepted, is_accepted(Codec::None), "the codec does not change the result");
        accepted
    })
}

/// Batches from disk or from a leader, of which only the header and the CRC are verified beforehand.
pub fn stored() -> Part {
    let seeds = || {
        let marker = Marker { producer: ProducerId(7), epoch: ProducerEpoch(1), is_commit: true, coordinator_epoch: 2 };
        let own = joined([marker.batch(NOW), CheckedBatch::filler(5)].map(|batch| as_logged(&batch)));
        CODECS.map(example).into_iter().chain([own]).collect()
    };
    Part::new("stored batches", seeds, |input| {
        pieces(input).all(|piece| {
            let Ok(batch) = CheckedBatch::copied(checksums::batch(piece)) else { return false };
            let logged = as_logged(&batch);
            let header = record::verify(&logged).expect("a copy is as valid as its original");
            if let Some(marker) = batch.marker() {
                assert_eq!(Marker::read(&marker.with_delete_horizon(header, NOW)), Some(marker));
            }
            let has_times = record::for_each_time(&logged, |_, _| ()).is_ok();
            record::retain(&logged, CompressionLevels::DEFAULT, |record| record.value.is_some()).is_ok() && has_times
        })
    })
}

fn as_logged(batch: &CheckedBatch) -> Vec<u8> {
    let mut bytes = vec![0; batch.len()];
    batch.copy_to(&mut bytes, Offset(100), LeaderEpoch(1));
    bytes
}

/// Checks that both iterators yield the same records for an accepted batch, and that it can be compacted.
fn accept(sent: Vec<u8>, rules: &BatchRules) -> bool {
    let Ok(batch) = CheckedBatch::parse(Bytes::from(sent), rules) else { return false };
    let logged = as_logged(&batch);
    let times = times_of(&logged);
    assert!(times.iter().map(|(offset, _)| offset.0).eq(100..100 + batch.offset_count()));
    assert_eq!(times.iter().map(|&(_, time)| time).fold(Timestamp::NONE, Ord::max), batch.max_timestamp());

    let mut seen = Vec::new();
    let retained = record::retain(&logged, CompressionLevels::DEFAULT, |record| {
        seen.push((record.offset, record.timestamp));
        record.offset.0 % 2 == 0
    });
    assert_eq!(seen, times);
    match retained.expect("an accepted batch has its records") {
        Retained::Some(fewer) => assert!(times_of(&fewer).into_iter().eq(times.into_iter().step_by(2))),
        Retained::All => assert_eq!(batch.offset_count(), 1),
        Retained::Nothing(_) => panic!("the first record is kept"),
    }
    true
}

fn times_of(batch: &[u8]) -> Vec<(Offset, Timestamp)> {
    let mut times = Vec::new();
    record::for_each_time(batch, |offset, time| times.push((offset, time))).expect("an accepted batch can be walked");
    times
}
