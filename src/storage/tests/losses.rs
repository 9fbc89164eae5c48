use super::*;

/// Partition 0 has two closed segments and an active one, and partition 1 has a batch in the journal of core 1.
async fn fill(node: &Node) {
    node.replica(0).write("abcdefg", LARGE).await;
    node.replica(1).write("j", SMALL).await;
    node.host.sleep(2 * SECOND).await;
}

/// Two startups fail in the same way, because the first preserves the evidence. Then the hook accepts the loss, and is
/// not called again.
async fn start_despite(fixture: &Fixture, loss: Loss, message: &str) -> Node {
    for _ in 0..2 {
        let failure = fixture.try_start(false).await.err().unwrap().to_string();
        assert!(failure.contains(message), "{failure}");
    }
    fixture.try_start(true).await.unwrap();
    assert_eq!(fixture.losses.take(), [loss; 3]);
    fixture.start().await
}

#[test]
fn a_log_is_truncated_before_its_missing_last_segment_if_the_hook_agrees() {
    for stops in [true, false] {
        scenario(2, &[], async |fixture, node| {
            fill(&node).await;
            if stops {
                node.stop().await.unwrap();
            }
            fixture.machine.remove(&fixture.files(".log")[2]);
            let node = start_despite(fixture, Loss::Log(id(0)), "06.log: is missing").await;
            node.replica(0).write("x", SMALL).await;
            assert_eq!([node.replica(0).tags().await, node.replica(1).tags().await], ["abcdefx", "j"]);
        });
    }
}

#[test]
fn any_other_missing_segment_is_corruption_and_the_later_ones_stay() {
    for (segment, stops) in [(0, true), (0, false), (1, true), (1, false)] {
        scenario(2, &[], async |fixture, node| {
            fill(&node).await;
            if stops {
                node.stop().await.unwrap();
            }
            fixture.machine.remove(&fixture.files(".log")[segment]);
            let (replica, base) = (fixture.start().await.replica(0), Offset(3 * segment as i64));
            assert_eq!((replica.log.log_start_offset(), replica.log.first_corrupt_offset()), (Offset(0), Some(base)));
            assert!(replica.read(base + 1).await.is_err());
            assert_eq!(record::values(&replica.read(base + 3).await.unwrap()).len(), 4 - 3 * segment);
        });
    }
}

#[test]
fn a_corrupt_journal_or_checkpoint_is_discarded_if_the_hook_agrees() {
    for (file, message) in
        [("0.journal", "0.journal: is corrupt at byte 0"), ("checkpoint", "checkpoint: its checksum")]
    {
        scenario(2, &[], async |fixture, node| {
            fill(&node).await;
            fixture.machine.flip_byte(format!("/a/journal/1/{file}"), 20);
            let node = start_despite(fixture, Loss::Journal(ShardId(1)), message).await;
            assert_eq!([node.replica(0).tags().await, node.replica(1).tags().await], ["abcdefg", ""]);
        });
    }
}

#[test]
fn a_missing_path_is_reported_once_and_startup_continues_regardless_of_the_hook() {
    let journal = Loss::Missing(None);
    let cases =
        [("/a/t-0", Loss::Missing(Some(id(0)))), ("/a/journal/1", journal), ("/a/journal/1/0.journal", journal)];
    for ((path, loss), hook_result) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        scenario(2, &[], async |fixture, node| {
            fill(&node).await;
            fixture.machine.remove(path);
            fixture.try_start(hook_result).await.unwrap();
            assert_eq!(fixture.losses.take(), [loss]);
            let node = fixture.start().await;
            let left = if loss == journal { ["abcdefg", ""] } else { ["", "j"] };
            assert_eq!([node.replica(0).tags().await, node.replica(1).tags().await], left);
        });
    }
}

#[test]
fn a_segment_that_is_the_last_again_loses_its_index() {
    scenario(1, &[], async |fixture, node| {
        node.replica(0).write("abcd", LARGE).await;
        node.stop().await.unwrap();
        // Simulates a crash in the middle of the roll.
        for suffix in ["3.log", ".snapshot", ".roster"] {
            fixture.files(suffix).into_iter().for_each(|path| fixture.machine.remove(path));
        }
        assert_eq!(fixture.start().await.replica(0).tags().await, "abc");
        assert!(fixture.files(".index").is_empty());
    });
}

#[test]
fn the_manifest_tracks_an_idle_log_across_a_change_of_cores() {
    scenario(2, &[], async |fixture, node| {
        fill(&node).await;
        node.stop().await.unwrap();
        fixture.cores.set(1);
        fixture.start().await;
        fixture.machine.remove("/a/t-1");
        fixture.cores.set(3);
        fixture.try_start(true).await.unwrap();
        assert_eq!(fixture.losses.take(), [Loss::Missing(Some(id(1)))]);
    });
}

#[test]
fn a_directory_that_was_moved_to_another_log_dir_is_no_loss() {
    scenario(2, &[], async |fixture, node| {
        fill(&node).await;
        node.replica(0).commit(Offset(7));
        node.stop().await.unwrap();
        node.host.disk().rename("/a/t-0".as_ref(), "/b/t-0".as_ref()).await.unwrap();
        for dir in log_dir_paths() {
            node.host.fsync_dir(&dir).await.unwrap();
        }
        let replica = fixture.start().await.replica(0);
        assert_eq!((replica.tags().await.as_str(), replica.log.high_watermark()), ("abcdefg", Offset(7)));
    });
}
