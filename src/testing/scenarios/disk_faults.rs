use super::client::{PRODUCE, produce_request};
use super::*;

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_takes_writes_again_when_there_is_room() {
    for size in [2000, 100_000] {
        scenario(&[], async |server| {
            let mut link = server.topic("t", &[]).await;
            server.machine.set_capacity(Some(6 << 20));
            let sent = |sequence: i32| numbered(9, sequence, &[vec![sequence as u8; size]]);
            let mut written = 0;
            let error_code = loop {
                match link.produce("t", sent(written)).await {
                    Ok(_) => written += 1,
                    Err(code) => break code,
                }
            };
            assert_eq!(error_code, code::KAFKA_STORAGE_ERROR);
            server.pause(20 * SECOND).await;
            assert_eq!(link.values_of("t", 0).await.len(), written as usize);
            assert_eq!(link.produce("t", sent(written)).await, Err(code::KAFKA_STORAGE_ERROR));
            assert_eq!(link.produce("t", sent(written - 1)).await, Ok(i64::from(written) - 1));

            server.machine.set_capacity(None);
            server.pause(2 * SECOND).await;
            assert_eq!(link.produce("t", sent(written)).await, Ok(written.into()));
            assert!(link.describe("t").await.partitions[0].leader_epoch > 0, "an (epoch, offset) is assigned once");
            server.crash_and_restart().await;
            let values = server.leader("t", 0).await.values_of("t", 0).await;
            assert!(values.into_iter().eq((0..=written).map(|sequence| vec![sequence as u8; size])));
        });
    }
}

#[test]
fn short_transfers_eagain_and_eintr_cost_no_record_in_writes_or_in_recovery() {
    scenario(&[], async |server| {
        server.machine.interrupt_disk(Some(4));
        let mut link = server.topic("t", &[("internal.segment.bytes", "300000")]).await;
        let sent: Vec<_> = (0..20).map(|nth| vec![nth; [10, 9000, 100_000][usize::from(nth % 3)]]).collect();
        for (offset, value) in (0..).zip(&sent) {
            assert_eq!(link.produce("t", batch(std::slice::from_ref(value))).await, Ok(offset));
        }
        server.crash_and_restart().await;
        assert!(server.leader("t", 0).await.values_of("t", 0).await == sent);
    });
}

#[test]
fn a_failed_fsync_halts_the_node_and_acknowledges_nothing() {
    for size in [10, 100_000] {
        scenario(&[], async |server| {
            let mut link = server.topic("t", &[("flush.messages", "1")]).await;
            link.produce("t", batch(&[vec![0; size]])).await.unwrap();
            server.pause(20 * SECOND).await;
            server.machine.fail_next_sync();
            link.send(PRODUCE, &produce_request("t", 0, batch(&[vec![1; size]]))).await.unwrap();
            assert!(link.acknowledgement().await.is_err());
            assert!(server.halted().unwrap().starts_with("cannot sync /data/"));
        });
    }
}

#[test]
fn every_core_gives_its_preallocation_back_before_a_write_is_refused() {
    const BATCH_BYTES: usize = 100_000;
    scenario(&[], async |server| {
        server.create("t", 10, &[]).await;
        let records = batch(&[vec![7; BATCH_BYTES]]);
        for index in 0..10 {
            let mut link = server.leader("t", index).await;
            for _ in 0..8 {
                link.produce_to("t", index, records.clone()).await.unwrap();
            }
        }
        let spare = || {
            let files = server.files("/t-", ".log").into_iter().map(|path| server.machine.read_file(path));
            files.map(|bytes| bytes.iter().rev().take_while(|&&byte| byte == 0).count()).sum::<usize>()
        };
        let (spare_before, mut link, mut written) = (spare(), server.leader("t", 0).await, 0);
        assert!(spare_before > 50 * BATCH_BYTES);
        server.machine.set_capacity(Some(server.machine.used_bytes()));
        while link.produce("t", records.clone()).await.is_ok() {
            written += 1;
        }
        assert!((written + 2) * BATCH_BYTES > spare_before && spare() < BATCH_BYTES, "{written} of {spare_before}");

        server.machine.set_capacity(None);
        server.cut_power();
        server.start().await;
        for index in 0..10 {
            let expected = if index == 0 { 8 + written } else { 8 };
            assert_eq!(server.leader("t", index).await.values_of("t", index).await.len(), expected);
        }
    });
}
