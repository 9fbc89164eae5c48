use super::client::offsets_of;
use super::isolation::committed;
use super::txn_producer::TxnProducer;
use super::*;

/// Writes six one-record batches, three per segment, and returns the size of one.
async fn write_and_stop(server: &mut Server) -> u64 {
    let mut link = server.topic("t", &[("internal.segment.bytes", "600")]).await;
    for sequence in 0..6 {
        link.produce("t", numbered(9, sequence, &[[7; 100]])).await.unwrap();
    }
    server.stop().await;
    batch(&[[7; 100]]).len() as u64
}

#[test]
fn a_corrupt_batch_is_neither_served_nor_truncated_even_outside_its_checksum() {
    let (base_offset, leader_epoch, value) = (7, 15, 100);
    for (segment, byte) in [(0, base_offset), (0, leader_epoch), (0, value), (1, value)] {
        scenario(&[], async |server| {
            let size = write_and_stop(server).await;
            server.machine.flip_byte(&server.files("t-0", ".log")[segment], size + byte);
            server.start().await;
            let (mut link, first) = (server.leader("t", 0).await, 3 * segment as i64);
            assert_eq!(offsets_of(&link.fetch("t", first).await), [first]);
            assert_eq!(link.fetch("t", first + 1).await.error_code, code::CORRUPT_MESSAGE);
            assert_eq!(offsets_of(&link.fetch("t", first + 2).await)[0], first + 2);
            assert_eq!(link.produce("t", batch(&["x"])).await, Ok(6));
        });
    }
}

#[test]
fn indexes_and_snapshots_are_rebuilt_from_the_log() {
    for remove in [true, false] {
        scenario(&[], async |server| {
            write_and_stop(server).await;
            for path in [".index", ".snapshot", ".meta"].map(|suffix| server.files("t-0", suffix).remove(0)) {
                if remove { server.machine.remove(&path) } else { server.machine.flip_byte(&path, 20) }
            }
            server.start().await;
            let mut link = server.leader("t", 0).await;
            assert_eq!(link.values_of("t", 0).await.len(), 6);
            assert_eq!(link.produce("t", numbered(9, 1, &[[7; 100]])).await, Ok(1));
        });
    }
}

#[test]
fn corruption_of_synced_records_is_not_mistaken_for_a_torn_tail() {
    scenario(&[], async |server| {
        let mut link = server.topic("t", &[]).await;
        for _ in 0..3 {
            link.produce("t", batch(&[[7; 40_000]])).await.unwrap();
        }
        link.produce("t", batch(&["in the journal"])).await.unwrap();
        server.pause(2 * SECOND).await;
        server.cut_power();
        server.machine.flip_byte(&server.files("t-0", ".log")[0], 100_000);
        let journal = server.files("journal", "0.journal").remove(0);
        server.machine.flip_byte(&journal, 100);
        let failure = server.try_start().await.unwrap_err();
        assert!(failure.contains("0.journal: is corrupt at byte 0"), "{failure}");

        server.machine.flip_byte(&journal, 100);
        server.start().await;
        let mut link = server.leader("t", 0).await;
        assert_eq!(link.fetch("t", 2).await.error_code, code::CORRUPT_MESSAGE);
        assert_eq!(offsets_of(&link.fetch("t", 3).await), [3]);
    });
}

#[test]
fn a_missing_segment_of_synced_records_fails_startup() {
    scenario(&[], async |server| {
        write_and_stop(server).await;
        server.machine.remove(&server.files("t-0", ".log")[1]);
        let failure = server.try_start().await.unwrap_err();
        assert!(failure.contains("00000000000000000003.log: is missing"), "{failure}");
    });
}

#[test]
fn a_corrupt_length_does_not_size_a_read() {
    scenario(&["cores=1"], async |server| {
        let mut link = server.topic("t", &[]).await;
        for _ in 0..20 {
            link.produce("t", batch(&[vec![7; 1_000_000]])).await.unwrap();
        }
        server.pause(2 * SECOND).await;
        server.kill();
        // The first batch now claims to be about 16 MB.
        server.machine.flip_byte(&server.files("t-0", ".log")[0], 9);
        server.start().await;
        assert_eq!(server.connect(0).await.fetch("t", 0).await.error_code, code::CORRUPT_MESSAGE);
        assert!(server.machine.stats().largest_read <= 4 << 20);
    });
}

#[test]
fn read_committed_does_not_deliver_an_aborted_record_that_the_recovery_scan_has_skipped() {
    scenario(&["transaction.state.log.num.partitions=1"], async |server| {
        let link = &mut server.topic("t", &[("internal.segment.bytes", "1000000")]).await;
        let (mut writer, large) = (TxnProducer::init(server, "w", true).await, batch(&[vec![7; 900_000]]));
        link.produce("t", batch(&["a"])).await.unwrap();
        link.produce("t", large.clone()).await.unwrap();
        assert_eq!(writer.write(link, "t", 0, 0).await, Ok(2));
        writer.end(false).await;
        server.pause(SECOND).await;
        assert_eq!(link.produce("t", large).await, Ok(4));
        server.stop().await;
        let snapshots = [".snapshot", ".fallback"].map(|suffix| server.files("t-0", suffix)).concat();
        snapshots.iter().for_each(|path| server.machine.remove(path));
        // The second batch's length becomes negative, so the scan skips the rest of the segment.
        server.machine.flip_byte(&server.files("t-0", ".log")[0], batch(&["a"]).len() as u64 + 8);
        server.start().await;
        let mut link = server.leader("t", 0).await;
        assert_eq!(offsets_of(&link.fetch("t", 2).await)[0], 2);
        assert_eq!(link.fetch_with(&committed(2)).await[0].error_code, code::CORRUPT_MESSAGE);
        assert_eq!(offsets_of(&link.fetch_with(&committed(4)).await[0]), [4]);
    });
}

#[test]
fn a_batch_of_many_megabytes_is_read_from_the_disk() {
    scenario(&["cores=1"], async |server| {
        let mut link = server.topic("t", &[("max.message.bytes", "9000000")]).await;
        let values = [vec![1; 100], vec![2; 5 << 20]];
        for value in &values {
            link.produce("t", batch(&[value])).await.unwrap();
        }
        server.crash_and_restart().await;
        assert!(server.connect(0).await.values_of("t", 0).await == values);
    });
}

#[test]
fn a_file_with_a_valid_checksum_but_impossible_values_is_rebuilt() {
    // The high byte of an index's size, of the first offset in a snapshot's index, and of the log start offset in
    // `partition.meta`.
    for (suffix, at) in [(".index", 30), (".snapshot", 67), (".meta", 38)] {
        scenario(&[], async |server| {
            write_and_stop(server).await;
            let path = server.files("t-0", suffix).remove(0);
            let mut bytes = server.machine.read_file(&path);
            bytes[at] = 0x7f;
            server.install([(&path, &crate::testing::fuzz::checksums::sealed(&bytes))]).await;
            server.start().await;
            let mut link = server.leader("t", 0).await;
            assert_eq!(link.values_of("t", 0).await.len(), 6);
            assert_eq!(link.produce("t", batch(&["x"])).await, Ok(6));
        });
    }
}
