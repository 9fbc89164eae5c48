//! Tests batches in every compression format: valid ones, each error that Kafka reports, random corruption, and
//! decompression bombs.

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::records as reference;
use lz4_flex::frame::{BlockMode, BlockSize, FrameInfo};

use super::builder::put_varint;
use super::testing::{compress, lz4, raw_snappy};
use super::walk::RecordError;
use super::*;
use crate::model::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const RULES: BatchRules = BatchRules {
    decompressed_bytes_max: 2 << 20,
    after_max_ms: 1000,
    ..BatchRules::any_up_to(1 << 20, Timestamp(1000))
};

type Compress = fn(&[u8]) -> Vec<u8>;

const COMPRESSED_LAYOUTS: [(Codec, Compress); 7] = [
    (Codec::Gzip, |plain| compress(Codec::Gzip, plain)),
    (Codec::Snappy, |plain| compress(Codec::Snappy, plain)),
    (Codec::Snappy, raw_snappy),
    (Codec::Lz4, |plain| compress(Codec::Lz4, plain)),
    (Codec::Lz4, |plain| lz4(FrameInfo::new().block_size(BlockSize::Max4MB), plain)),
    (Codec::Lz4, |plain| {
        lz4(FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(plain.len() as u64)), plain)
    }),
    (Codec::Zstd, |plain| compress(Codec::Zstd, plain)),
];

fn parse(batch: &[u8]) -> Result<CheckedBatch, BatchError> {
    CheckedBatch::parse(Bytes::copy_from_slice(batch), &RULES)
}

fn parse_error(batch: &[u8]) -> BatchError {
    parse(batch).unwrap_err()
}

fn stored(batch: &CheckedBatch) -> Vec<u8> {
    let mut bytes = vec![0; batch.len()];
    batch.copy_to(&mut bytes, Offset(50), LeaderEpoch(3));
    bytes
}

fn with_times(codec: Codec, times: &[i64]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    for &time in times {
        builder.record(Timestamp(time), None, Some(b"value"));
    }
    builder.build()
}

fn edited(batch: &[u8], edit: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
    let mut batch = batch.to_vec();
    edit(BatchHeader::view_mut(&mut batch));
    BatchHeader::update_crc(&mut batch);
    batch
}

/// A batch whose header declares one record, regardless of what `body` holds.
fn with_body(codec: Codec, body: &[u8]) -> Vec<u8> {
    BatchBuilder::new(codec).record(Timestamp(0), None, None).build_with_body(body)
}

/// The bytes of one record.
fn one_record(value: &[u8]) -> Vec<u8> {
    BatchBuilder::default().record(Timestamp(0), None, Some(value)).build().split_off(HEADER_BYTES)
}

fn varints(values: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.iter().for_each(|&value| put_varint(&mut bytes, value));
    bytes
}

/// Sometimes null, and sometimes longer than the decompression buffer of any codec.
fn random_bytes(rng: &mut Rng) -> Option<Bytes> {
    let length = if rng.u8(..40) == 0 { rng.usize(..70_000) } else { rng.usize(..200) };
    let variety = rng.u8(..);
    (rng.u8(..5) > 0).then(|| (0..length).map(|_| rng.u8(..=variety)).collect())
}

/// A batch encoded by the `kafka-protocol` crate, and its records.
fn reference_batch(rng: &mut Rng, codec: Codec) -> (Vec<u8>, Vec<reference::Record>) {
    let count = rng.i32(1..20);
    let record = |index: i32| reference::Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: 77,
        producer_id: 9,
        producer_epoch: 2,
        timestamp_type: reference::TimestampType::Creation,
        offset: index.into(),
        sequence: 100 + index,
        timestamp: rng.i64(0..=2000),
        key: random_bytes(rng),
        value: random_bytes(rng),
        headers: (0..rng.usize(..3)).map(|header| (["a", ""][header].into(), random_bytes(rng))).collect(),
    };
    let records: Vec<_> = (0..count).map(record).collect();
    use reference::Compression as Theirs;
    let compression = [Theirs::None, Theirs::Gzip, Theirs::Snappy, Theirs::Lz4, Theirs::Zstd][codec as usize];
    let (mut batch, options) = (Vec::new(), reference::RecordEncodeOptions { version: 2, compression });
    reference::RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
    (batch, records)
}

#[test]
fn random_batches_are_stored_as_sent_and_found_by_time() {
    let mut rng = Rng::with_seed(1);
    for codec in CODECS.repeat(30) {
        let (sent, records) = reference_batch(&mut rng, codec);
        let (checked, count) = (parse(&sent).unwrap(), records.len() as i32);
        let (first, last) = (Sequence(100), Sequence(99 + count));
        assert_eq!(
            checked.producer(),
            Some(BatchProducer { id: ProducerId(9), epoch: ProducerEpoch(2), first, last, is_transactional: false })
        );
        assert_eq!((checked.offset_count(), checked.codec(), checked.is_transactional()), (count.into(), codec, false));
        assert_eq!(Some(checked.max_timestamp().0), records.iter().map(|record| record.timestamp).max());

        let stored = stored(&checked);
        assert_eq!(stored[BatchHeader::MAGIC_AT..], sent[BatchHeader::MAGIC_AT..]);
        let header = verify(&stored).unwrap();
        assert_eq!((header.base_offset(), header.next_offset()), (Offset(50), Offset(50) + count.into()));
        assert_eq!((header.leader_epoch(), header.size()), (LeaderEpoch(3), sent.len()));
        for target in [0, rng.i64(0..2000), checked.max_timestamp().0, 2001] {
            let expected = records.iter().find(|record| record.timestamp >= target);
            let expected = expected.map(|record| (Offset(50 + record.offset), Timestamp(record.timestamp)));
            assert_eq!(first_at_or_after(&stored, Timestamp(target)), Ok(expected));
        }
    }
}

#[test]
fn built_batches_are_read_by_another_decoder() {
    for codec in CODECS {
        let mut builder = BatchBuilder::new(codec);
        let first = builder.record(Timestamp(5), Some(b"k"), Some(b"a")).record(Timestamp(1), None, None).build();
        let both = [first.clone(), stored(&parse(&first).unwrap())].concat();
        let expected = [(0, "a"), (1, ""), (50, "a"), (51, "")].map(|(offset, value)| (Offset(offset), value.into()));
        assert_eq!(values(&both), expected);
    }
}

#[test]
fn a_wrong_max_timestamp_or_timestamp_type_is_corrected() {
    for codec in CODECS {
        let right = with_times(codec, &[10, 30, 20]);
        let wrong_time = edited(&right, |header| header.max_timestamp.set(-1));
        let wrong_type = edited(&right, |header| header.attributes |= BatchHeader::LOG_APPEND_TIME);
        for wrong in [wrong_time, wrong_type] {
            assert_eq!(stored(&parse(&wrong).unwrap()), stored(&parse(&right).unwrap()));
        }
    }
}

#[test]
fn a_replicated_batch_is_stored_as_its_leader_stored_it() {
    let sent = edited(&with_times(Codec::Gzip, &[10, 30, 20]), |header| header.max_timestamp.set(-1));
    let original = parse(&sent).unwrap();
    let whole = stored(&original);
    let Ok(Retained::Nothing(emptied)) = retain(&whole, crate::model::CompressionLevels::DEFAULT, |_| false) else {
        panic!()
    };
    let header = BatchHeader::view(&whole).unwrap();
    let (head, body) = original.stamped(header.base_offset(), header.leader_epoch());
    assert_eq!([&head[..], &body].concat(), whole);
    for (bytes, time) in [(whole.clone(), Timestamp(30)), (emptied, Timestamp::NONE)] {
        let copy = CheckedBatch::copied(bytes.clone()).unwrap();
        assert_eq!((copy.offset_count(), copy.max_timestamp(), stored(&copy)), (3, time, bytes));
    }
    for bad in [
        whole[..whole.len() - 1].to_vec(),
        [&whole[..], &[0]].concat(),
        [&whole[..70], &whole[..whole.len() - 70]].concat(),
    ] {
        assert!(CheckedBatch::copied(bad).is_err());
    }
}

#[test]
fn a_filler_takes_offsets_and_reads_as_empty_to_another_decoder() {
    let filler = CheckedBatch::filler(i32::MAX);
    assert_eq!((filler.offset_count(), filler.producer()), (i32::MAX.into(), None));
    assert_eq!(values(&stored(&filler)), []);
    for_each_time(&stored(&filler), |_, _| panic!("it has no record")).unwrap();
}

#[test]
fn sequences_wrap_inside_a_batch() {
    let mut builder = BatchBuilder::default();
    builder.producer(ProducerId(1), ProducerEpoch(0), Sequence(i32::MAX));
    let batch = builder.record(Timestamp(0), None, None).record(Timestamp(0), None, None).build();
    assert_eq!(parse(&batch).unwrap().producer().unwrap().last, Sequence(0));
}

/// Each expected kind is the error that Apache Kafka 4.4 returns for the same batch.
#[test]
fn invalid_batches_get_kafkas_errors_in_kafkas_order() {
    use BatchErrorKind::{Corrupt, Invalid, TooLarge};
    let good = with_times(Codec::None, &[1, 2]);
    let large = with_body(Codec::None, &one_record(&vec![0; RULES.batch_bytes_max]));
    let edit = |edit: fn(&mut BatchHeader)| edited(&good, edit);
    let control = edit(|header| header.attributes |= BatchHeader::CONTROL);
    let bad_crc = |batch: &[u8]| [&batch[..batch.len() - 1], &[0x7f]].concat();
    let cases = [
        ("nothing", vec![], Invalid),
        ("half a header", good[..40].to_vec(), Invalid),
        ("one byte short", good[..good.len() - 1].to_vec(), Invalid),
        ("two batches", good.repeat(2), Invalid),
        ("two batches before the CRC", [bad_crc(&good), good.clone()].concat(), Invalid),
        ("zeros after the batch", [good.clone(), vec![0; 12]].concat(), Corrupt),
        ("tiny length", edit(|header| header.length.set(13)), Corrupt),
        ("length inside the header", edit(|header| header.length.set(48))[..60].to_vec(), Corrupt),
        ("negative length", edit(|header| header.length.set(u32::MAX)), Invalid),
        ("old magic", edit(|header| header.magic = 1), Invalid),
        ("unknown magic", edit(|header| header.magic = 3), Corrupt),
        ("base offset before the size", edited(&large, |header| header.base_offset.set(5)), Invalid),
        ("size before the CRC", bad_crc(&large), TooLarge),
        ("CRC before the control flag", bad_crc(&control), Corrupt),
        ("control batch", control, Invalid),
        ("no records", BatchBuilder::default().build(), Invalid),
        ("count", edit(|header| header.record_count.set(3)), Invalid),
        ("last offset delta", edit(|header| header.last_offset_delta.set(7)), Invalid),
        ("negative sequence", edit(|header| header.producer_id.set(5)), Invalid),
        ("future", with_times(Codec::None, &[2001]), BatchErrorKind::Timestamp),
    ];
    for (fault, batch, kind) in cases {
        assert_eq!(parse_error(&batch).kind(), kind, "{fault}");
    }
    assert_eq!(parse(&[&good, &good[..30]].concat()).unwrap().len(), good.len());
}

#[test]
fn codecs_must_be_known_and_allowed() {
    let zstd = with_times(Codec::Zstd, &[1]);
    let refused = CheckedBatch::parse(zstd.repeat(2), &BatchRules { zstd_allowed: false, ..RULES });
    assert_eq!(refused.unwrap_err(), BatchError::ZstdNotAllowed);
    assert_eq!(parse_error(&edited(&zstd, |header| header.attributes.set(5))), BatchError::UnknownCodec(5));
}

#[test]
fn the_timestamp_window_is_inclusive_and_ignores_records_without_a_timestamp() {
    let rules = BatchRules { before_max_ms: 100, ..RULES };
    for codec in CODECS {
        let check = |times: &[i64]| CheckedBatch::parse(with_times(codec, times), &rules);
        assert_eq!(check(&[900, -1, 2000]).unwrap().max_timestamp(), Timestamp(2000));
        assert_eq!(check(&[900, 899, 2001]).unwrap_err().record_index(), Some(1));
    }
}

#[test]
fn a_malformed_record_is_refused_in_every_codec() {
    // Length, attributes, timestamp delta, offset delta, key length, value length and header count.
    let cases: [(&[i64], _); 8] = [
        (&[6, 0, 0, 5, -1, -1, 0], BatchError::OffsetDelta { index: 0, delta: 5 }),
        (&[6, 0, 0, 0, -1, -1, 0, 0], BatchError::Records(RecordError::TrailingBytes)),
        (&[6, 0, 0, 0, -1, -1], BatchError::Records(RecordError::EndsEarly)),
        (&[6, 0, 0, 0, -1, 50, 0], BatchError::Records(RecordError::EndsEarly)),
        (&[7, 0, 0, 0, -1, -1, 0], BatchError::Records(RecordError::RecordLength)),
        (&[6, 0, 0, 0, -1, -1, -1], BatchError::Records(RecordError::Headers)),
        (&[8, 0, 0, 0, -1, -1, 1, -1, -1], BatchError::Records(RecordError::Headers)),
        (&[1 << 40], BatchError::Records(RecordError::Varint)),
    ];
    for codec in CODECS {
        for (fields, expected) in cases {
            assert_eq!(
                parse_error(&with_body(codec, &compress(codec, &varints(fields)))),
                expected,
                "{codec:?} {fields:?}"
            );
        }
    }
}

#[test]
fn a_compressed_stream_must_be_whole_and_alone() {
    for (codec, pack) in COMPRESSED_LAYOUTS {
        let packed = pack(&one_record(&b"abc".repeat(100)));
        for length in 0..packed.len() {
            assert_eq!(
                parse_error(&with_body(codec, &packed[..length])).kind(),
                BatchErrorKind::Invalid,
                "{codec:?} {length}"
            );
        }
        let followed = [&packed, &b"something else"[..]].concat();
        assert_eq!(parse_error(&with_body(codec, &followed)), BatchError::Records(RecordError::Compression(codec)));
        assert!(parse(&with_body(codec, &packed)).is_ok(), "{codec:?} still works after those refusals");
    }
}

#[test]
fn lz4_frames_that_java_cannot_read_are_refused() {
    let record = one_record(b"value");
    let mut frames = vec![lz4(FrameInfo::new().block_mode(BlockMode::Linked), &record)];
    let summed = lz4(FrameInfo::new().block_checksums(true).content_checksum(true), &record);
    for at in 0..summed.len() {
        frames.push(summed.clone());
        frames.last_mut().unwrap()[at] ^= 1;
    }
    for frame in frames {
        assert_eq!(
            parse_error(&with_body(Codec::Lz4, &frame)),
            BatchError::Records(RecordError::Compression(Codec::Lz4))
        );
    }
}

#[test]
fn a_bomb_is_refused_one_byte_past_the_limit() {
    let record = one_record(&vec![0; 3 << 20]);
    for (codec, pack) in COMPRESSED_LAYOUTS {
        let batch = Bytes::from(with_body(codec, &pack(&record)));
        let check = |limit| CheckedBatch::parse(batch.clone(), &BatchRules { decompressed_bytes_max: limit, ..RULES });
        assert!(check(record.len()).is_ok(), "{codec:?}");
        assert_eq!(check(record.len() - 1).unwrap_err(), BatchError::DecompressedTooLarge { limit: record.len() - 1 });
    }
}

#[test]
fn a_compression_header_cannot_force_a_large_allocation() {
    let snappy_of_a_mebibyte = [0x80, 0x80, 0x40, 0, b'x'];
    let refused = parse_error(&with_body(Codec::Snappy, &snappy_of_a_mebibyte));
    assert_eq!(refused, BatchError::Records(RecordError::Compression(Codec::Snappy)));

    let with_window = |log: u8| {
        let mut frame = zstd::encode_all(&one_record(b"value")[..], 1).unwrap();
        frame[5] = (log - 10) << 3;
        parse(&with_body(Codec::Zstd, &frame))
    };
    assert!(with_window(25).is_ok());
    assert_eq!(with_window(26).unwrap_err(), BatchError::Records(RecordError::Compression(Codec::Zstd)));
}

#[test]
fn a_mutated_batch_is_rejected_or_safe_to_store() {
    let mut rng = Rng::with_seed(2);
    let mut accepted = 0;
    for codec in CODECS.repeat(10) {
        let (valid, _) = reference_batch(&mut rng, codec);
        for _ in 0..200 {
            let mut batch = valid.clone();
            for _ in 0..rng.u8(1..4) {
                let reach = if rng.bool() { batch.len().min(100) } else { batch.len() };
                batch[rng.usize(..reach)] = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
            }
            BatchHeader::update_crc(&mut batch);
            let Ok(checked) = parse(&batch) else {
                let _ = first_at_or_after(&batch, Timestamp(0));
                continue;
            };
            accepted += 1;
            let stored = stored(&checked);
            assert_eq!(verify(&stored).unwrap().next_offset(), Offset(50) + checked.offset_count());
            let latest = first_at_or_after(&stored, checked.max_timestamp()).unwrap();
            assert_eq!(latest.map_or(Timestamp::NONE, |(_, time)| time), checked.max_timestamp());
        }
    }
    assert!((1000..9000).contains(&accepted), "both results are exercised: {accepted}");
}

#[test]
fn verify_distinguishes_truncation_from_corruption() {
    let batch = with_times(Codec::None, &[1, 2]);
    for length in 0..batch.len() {
        let needed = if length < HEADER_BYTES { HEADER_BYTES } else { batch.len() };
        assert_eq!(verify(&batch[..length]).unwrap_err(), CorruptBatch::Truncated { needed });
    }
    for bit in BatchHeader::MAGIC_AT * 8..batch.len() * 8 {
        let mut corrupt = batch.clone();
        corrupt[bit / 8] ^= 1 << (bit % 8);
        assert!(!matches!(verify(&corrupt), Ok(_) | Err(CorruptBatch::Truncated { .. })));
    }
    assert_eq!(verify(&[0; 100]).unwrap_err(), CorruptBatch::Length(0));
    assert_eq!(verify(&[0xff; 100]).unwrap_err(), CorruptBatch::Length(-1));
    assert_eq!(verify(&batch.repeat(2)).unwrap().size(), batch.len());
    let last = edited(&batch, |header| header.base_offset.set(i64::MAX));
    assert_eq!(verify(&last).unwrap().next_offset(), Offset(i64::MAX));
}

#[test]
fn a_restamped_batch_equals_one_built_afresh() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..20 {
        let value = random_bytes(&mut rng);
        let build = |first, time| {
            let mut builder = BatchBuilder::default();
            builder.producer(ProducerId(4), ProducerEpoch(1), first);
            builder.record(time, None, value.as_deref()).record(time, None, None).build()
        };
        let mut batch = build(Sequence(0), Timestamp(0));
        let restamper = Restamper::new(&batch);
        for _ in 0..10 {
            let (first, time) = (Sequence(rng.i32(0..)), Timestamp(rng.i64(0..)));
            restamper.restamp(&mut batch, first, time);
            assert_eq!(batch, build(first, time));
        }
    }
}

fn first_at_or_after(batch: &[u8], target: Timestamp) -> Result<Option<(Offset, Timestamp)>, CorruptBatch> {
    let mut found = None;
    for_each_time(batch, |offset, time| found = found.or((time >= target).then_some((offset, time))))?;
    Ok(found)
}

#[test]
fn a_marker_is_kafkas_control_record_and_keeps_its_offset_and_timestamp_under_a_delete_horizon() {
    for (is_commit, kind) in [(false, 0), (true, 1)] {
        let marker = Marker { producer: ProducerId(9), epoch: ProducerEpoch(2), is_commit, coordinator_epoch: 258 };
        let mut stored = vec![0; marker.batch(Timestamp(1000)).len()];
        marker.batch(Timestamp(1000)).copy_to(&mut stored, Offset(40), LeaderEpoch(6));
        let with_horizon = marker.with_delete_horizon(verify(&stored).unwrap(), Timestamp(7000));
        assert_eq!(
            [&stored, &with_horizon].map(|it| verify(it).unwrap().delete_horizon()),
            [None, Some(Timestamp(7000))]
        );
        for batch in [stored, with_horizon] {
            assert_eq!(Marker::read(&batch), Some(marker));
            let decoded = kafka_protocol::records::RecordBatchDecoder::decode_all(&mut &batch[..]).unwrap();
            let it = &decoded[0].records[0];
            assert!(it.control && it.transactional);
            assert_eq!((it.offset, it.partition_leader_epoch, it.timestamp), (40, 6, 1000));
            assert_eq!((it.producer_id, it.producer_epoch), (9, 2));
            assert_eq!(it.key.as_deref(), Some(&[0, 0, 0, kind][..]));
            assert_eq!(it.value.as_deref(), Some(&[0, 0, 0, 0, 1, 2][..]));
        }
    }
}
