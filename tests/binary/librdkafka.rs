use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rdkafka::consumer::Consumer;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::clients::{self, TIMEOUT};
use crate::node::Node;

#[test]
fn records_come_back_whole_in_every_codec_and_are_stored_in_it() {
    let mut node = Node::started("num.partitions=2");
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    let value = |n: i64| format!("{n} 消息 ").repeat(50);
    for codec in codecs {
        let producer = clients::producer(&node, &[("compression.type", codec)]);
        for n in 0..2000 {
            let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some(b"\xff") });
            let (value, record) = (value(n), BaseRecord::to(codec).key("k").headers(headers).timestamp(1000 + n));
            producer.send(record.partition(n as i32 % 2).payload(&value)).unwrap();
        }
        clients::flush(&producer, 2000);
        for (partition, records) in (0..).zip(clients::read_all(&node, codec, 2)) {
            assert_eq!(records.len(), 1000);
            for (record, n) in records.iter().zip((partition..).step_by(2)) {
                assert_eq!((record.key(), record.payload()), (Some(&b"k"[..]), Some(value(n).as_bytes())));
                assert_eq!(record.headers().unwrap().get(0).value, Some(&b"\xff"[..]));
                assert_eq!(record.timestamp().to_millis(), Some(1000 + n));
            }
        }
        let mut times = TopicPartitionList::new();
        times.add_partition_offset(codec, 1, Offset::Offset(1500)).unwrap();
        let found = clients::consumer(&node).offsets_for_times(times, TIMEOUT).unwrap();
        assert_eq!(found.elements()[0].offset(), Offset::Offset(250));
    }
    assert!(node.stop_with(Signal::SIGTERM).success());
    for (number, codec) in (0..).zip(codecs) {
        let segment = std::fs::read(node.path(&format!("data/{codec}-0/00000000000000000000.log"))).unwrap();
        assert_eq!(segment[22] & 7, number, "{codec}");
    }
}

#[test]
fn every_record_is_stored_once_and_in_order_though_the_node_is_killed_under_load() {
    const PARTITIONS: usize = 6;
    const PER_ROUND: usize = 12_000;
    let mut node = Node::started("num.partitions=6\nlog.segment.bytes=1048576");
    let producer = clients::producer(&node, &[("linger.ms", "1"), ("batch.num.messages", "200")]);
    let mut sent = 0;
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL] {
        for n in sent..sent + PER_ROUND {
            // Some batches are small enough for the journal, and some are not.
            let value = format!("{n} {}", "x".repeat([10, 900][n / 1000 % 2]));
            producer.send(BaseRecord::<(), _>::to("t").partition((n % PARTITIONS) as i32).payload(&value)).unwrap();
        }
        let deadline = Instant::now() + TIMEOUT;
        while producer.context().delivered.load(Ordering::Relaxed) < sent + PER_ROUND / 3 {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_micros(200));
        }
        sent += PER_ROUND;
        node.stop_with(signal);
        node.start();
    }
    clients::flush(&producer, sent);
    for (partition, records) in clients::read_all(&node, "t", PARTITIONS as i32).into_iter().enumerate() {
        let number = |text: &str| text.split(' ').next().unwrap().parse::<usize>().unwrap();
        let numbers = records.iter().map(|record| number(record.payload_view::<str>().unwrap().unwrap()));
        assert!(numbers.eq((partition..sent).step_by(PARTITIONS)), "partition {partition}");
    }
}

#[test]
fn a_producer_gets_through_a_time_in_which_the_kernel_refuses_writes() {
    const RECORDS: usize = 3000;
    let node = Node::started("");
    node.limit_files_to(1 << 20);
    let producer = clients::producer(&node, &[("batch.num.messages", "50"), ("retry.backoff.max.ms", "200")]);
    for n in 0..RECORDS {
        producer.send(BaseRecord::<(), _>::to("t").payload(&format!("{n:01000}"))).unwrap();
    }
    let deadline = Instant::now() + TIMEOUT;
    while !node.log().contains("refuse appends until they can") {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(clients::read_all(&node, "t", 1)[0].len() < RECORDS);
    node.limit_files_to(nix::libc::RLIM_INFINITY);
    clients::flush(&producer, RECORDS);
    let records = clients::read_all(&node, "t", 1).remove(0);
    assert!(
        records.iter().map(|it| it.payload_view::<str>().unwrap().unwrap().parse::<usize>().unwrap()).eq(0..RECORDS)
    );
}
