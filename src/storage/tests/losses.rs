use super::*;

/// Partition 0 has two closed segments and an active one, and partition 1 has a batch in the journal of core 1.
async fn fill(node: &Node) {
    node.replica(0).write("abcdefg", LARGE).await;
    node.replica(1).write("j", SMALL).await;
    node.host.sleep(2 * SECOND).await;
}

/// Two starts fail alike, since the first leaves the evidence. Then the hook agrees, and is not asked again.
async fn start_despite(stage: &Stage, loss: Loss, message: &str) -> Node {
    for _ in 0..2 {
        let failure = stage.try_start(false).await.err().unwrap().to_string();
        assert!(failure.contains(message), "{failure}");
    }
    stage.try_start(true).await.unwrap();
    assert_eq!(stage.losses.take(), [loss; 3]);
    stage.start().await
}

#[test]
fn a_log_is_cut_before_its_missing_last_segment_if_the_hook_agrees() {
    for stops in [true, false] {
        story(2, &[], async |stage, node| {
            fill(&node).await;
            if stops {
                node.stop().await.unwrap();
            }
            stage.machine.remove(&stage.files(".log")[2]);
            let node = start_despite(stage, Loss::Log(id(0)), "06.log: is missing").await;
            node.replica(0).write("x", SMALL).await;
            assert_eq!([node.replica(0).tags().await, node.replica(1).tags().await], ["abcdefx", "j"]);
        });
    }
}

#[test]
fn any_other_missing_segment_is_corruption_and_the_later_ones_stay() {
    for (segment, stops) in [(0, true), (0, false), (1, true), (1, false)] {
        story(2, &[], async |stage, node| {
            fill(&node).await;
            if stops {
                node.stop().await.unwrap();
            }
            stage.machine.remove(&stage.files(".log")[segment]);
            let (replica, base) = (stage.start().await.replica(0), Offset(3 * segment as i64));
            assert_eq!((replica.log.start(), replica.log.damage()), (Offset(0), Some(base)));
            assert!(replica.read(base + 1).await.is_err());
            assert_eq!(record::values(&replica.read(base + 3).await.unwrap()).len(), 4 - 3 * segment);
        });
    }
}

#[test]
fn a_damaged_journal_or_checkpoint_is_given_up_if_the_hook_agrees() {
    for (file, message) in
        [("0.journal", "0.journal: is damaged at byte 0"), ("checkpoint", "checkpoint: its checksum")]
    {
        story(2, &[], async |stage, node| {
            fill(&node).await;
            stage.machine.flip_byte(format!("/a/journal/1/{file}"), 20);
            let node = start_despite(stage, Loss::Journal(ShardId(1)), message).await;
            assert_eq!([node.replica(0).tags().await, node.replica(1).tags().await], ["abcdefg", ""]);
        });
    }
}

#[test]
fn what_was_removed_is_noticed_once_and_the_start_goes_on_whatever_the_hook_says() {
    let journal = Loss::Missing(None);
    let cases =
        [("/a/t-0", Loss::Missing(Some(id(0)))), ("/a/journal/1", journal), ("/a/journal/1/0.journal", journal)];
    for ((path, loss), answer) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        story(2, &[], async |stage, node| {
            fill(&node).await;
            stage.machine.remove(path);
            stage.try_start(answer).await.unwrap();
            assert_eq!(stage.losses.take(), [loss]);
            let node = stage.start().await;
            let left = if loss == journal { ["abcdefg", ""] } else { ["", "j"] };
            assert_eq!([node.replica(0).tags().await, node.replica(1).tags().await], left);
        });
    }
}

#[test]
fn a_segment_that_is_the_last_again_loses_its_index() {
    story(1, &[], async |stage, node| {
        node.replica(0).write("abcd", LARGE).await;
        node.stop().await.unwrap();
        // As if the node had died in the middle of the roll.
        for ending in ["3.log", ".snapshot", ".roster"] {
            stage.files(ending).into_iter().for_each(|path| stage.machine.remove(path));
        }
        assert_eq!(stage.start().await.replica(0).tags().await, "abc");
        assert!(stage.files(".index").is_empty());
    });
}

#[test]
fn the_roster_knows_an_idle_log_through_a_change_of_cores() {
    story(2, &[], async |stage, node| {
        fill(&node).await;
        node.stop().await.unwrap();
        stage.cores.set(1);
        stage.start().await;
        stage.machine.remove("/a/t-1");
        stage.cores.set(3);
        stage.try_start(true).await.unwrap();
        assert_eq!(stage.losses.take(), [Loss::Missing(Some(id(1)))]);
    });
}

#[test]
fn a_folder_that_was_moved_to_another_log_dir_is_no_loss() {
    story(2, &[], async |stage, node| {
        fill(&node).await;
        node.replica(0).commit(Offset(7));
        node.stop().await.unwrap();
        node.host.disk().rename("/a/t-0".as_ref(), "/b/t-0".as_ref()).await.unwrap();
        for dir in log_dirs() {
            node.host.sync_folder(&dir).await;
        }
        let replica = stage.start().await.replica(0);
        assert_eq!((replica.tags().await.as_str(), replica.log.committed()), ("abcdefg", Offset(7)));
    });
}
