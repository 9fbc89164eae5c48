use super::*;
use crate::model::NodeId;

#[test]
fn the_number_of_cores_may_change_and_the_last_one_is_remembered() {
    scenario(&["cores=3", "log.dirs=/one,/two"], async |server| {
        server.create("t", 6, &[]).await;
        for (round, (cores, expected)) in (0..).zip([(Some(1), 1), (Some(4), 4), (None, 4), (Some(2), 2)]) {
            for index in 0..6 {
                let sent = numbered(9, round, &[[index as u8]]);
                assert_eq!(server.leader("t", index).await.produce_to("t", index, sent).await, Ok(round.into()));
            }
            server.config.cores = cores;
            server.crash_and_restart().await;
            let partitions = server.connect(0).await.describe("t").await.partitions;
            assert_eq!(partitions.iter().map(|each| each.leader_id).collect::<crate::model::Set<_>>().len(), expected);
        }
        for index in 0..6 {
            assert_eq!(server.leader("t", index).await.values_of("t", index).await, [[index as u8]; 4]);
        }
        assert_eq!(["/one/t-", "/two/t-"].map(|dir| server.files(dir, ".log").len()), [3, 3]);
    });
}

#[test]
fn a_failed_startup_names_the_cause_and_the_remedy() {
    scenario(&["log.dirs=/one,/two"], async |server| {
        let fails = async |mut other: Server, parts: &[&str]| {
            let failure = other.try_start().await.unwrap_err();
            assert!(parts.iter().all(|part| failure.contains(part)), "{failure}");
        };
        let on_the_machine = |settings| Server::on_same_machine(server, settings);
        fails(on_the_machine(&["log.dirs=/two"]), &["another process", "/two", "log.dirs"]).await;
        let port_conflict = on_the_machine(&["listeners=PLAINTEXT://node:8992", "log.dirs=/other"]);
        fails(port_conflict, &["node:9092 for core 1", "core.port.step", "cores=1"]).await;
        let mut short_of_files = on_the_machine(&["log.dirs=/other"]);
        short_of_files.file_limit = 256;
        fails(short_of_files, &["open files is 256", "ulimit -n"]).await;

        server.stop().await;
        fails(Server::on_same_machine(server, &["log.dirs=/new,/two"]), &["\"/one\" is missing", "metadata log"]).await;
        server.config.node_id = NodeId(2);
        assert!(server.try_start().await.unwrap_err().contains("set node.id=1"));
    });
}

#[test]
fn the_directory_of_an_unknown_partition_is_moved_to_stray_and_not_inherited() {
    scenario(&[], async |server| {
        server.stop().await;
        let process = server.machine.boot();
        process.host().ensure_dir("/data/t-0".as_ref()).await.unwrap();
        process
            .host()
            .replace_file("/data/t-0/00000000000000000000.log".as_ref(), batch(&["old"]).into())
            .await
            .unwrap();
        process.kill();
        server.start().await;
        server.topic("t", &[]).await.produce("t", batch(&["new"])).await.unwrap();
        server.crash_and_restart().await;
        assert_eq!(server.leader("t", 0).await.texts("t").await, ["new"]);
        assert_eq!(server.files("/data/stray/", ".log").len(), 1);
    });
}

#[test]
fn recovery_reads_what_was_unsynced_and_not_the_whole_log() {
    scenario(&["cores=1"], async |server| {
        server.config.core_memory_bytes = 1 << 20;
        server.create("t", 1, &[]).await;
        server.crash_and_restart().await;
        let mut link = server.connect(0).await;
        for _ in 0..100 {
            link.produce("t", batch(&[vec![0; 500_000]])).await.unwrap();
        }
        let before = server.machine.stats().bytes_read;
        server.crash_and_restart().await;
        assert!(server.machine.stats().bytes_read - before < 10_000_000);
        assert_eq!(server.connect(0).await.list_offset("t", -1).await.offset, 100);
    });
}

#[test]
fn segments_give_their_file_descriptors_to_connections_and_get_them_back() {
    scenario(&["cores=1"], async |server| {
        server.file_limit = 540;
        server.create("t", 200, &[]).await;
        server.crash_and_restart().await;
        let (mut writer, open_files) = (server.connect(0).await, || server.machine.stats().open_files);
        let mut write_everywhere = async || {
            for index in 0..200 {
                writer.produce_to("t", index, batch(&[[1; 40_000]])).await.unwrap();
            }
        };
        write_everywhere().await;
        assert!(open_files() >= 200);
        let mut idle = Vec::new();
        for _ in 0..350 {
            idle.push(server.connect(0).await);
            idle.last_mut().unwrap().producer_id().await;
        }
        write_everywhere().await;
        assert!(open_files() < 100, "{}", open_files());
        drop(idle);
        server.pause(2 * SECOND).await;
        write_everywhere().await;
        assert!(open_files() >= 200);
    });
}

#[test]
fn more_partitions_than_files_can_be_written() {
    scenario(&["cores=1"], async |server| {
        server.file_limit = 210;
        server.create("t", 300, &[]).await;
        server.crash_and_restart().await;
        let mut link = server.connect(0).await;
        for index in 0..300 {
            link.produce_to("t", index, batch(&[[1; 40_000]])).await.unwrap();
            assert!(server.machine.stats().open_files < 150);
        }
        server.crash_and_restart().await;
        assert_eq!(server.connect(0).await.values_of("t", 299).await, [[1; 40_000]]);
    });
}
