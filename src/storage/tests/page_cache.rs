//! Tests what the journal promises for frames that are only in the page cache.

use super::*;

fn journal_file(fixture: &Fixture) -> PathBuf {
    fixture.files("/0.journal").into_iter().find(|path| path.starts_with("/a/journal/0")).unwrap()
}

/// Kills the node and starts another, without cutting the power. Returns every loss that recovery reports.
async fn restart(fixture: &Fixture) -> (Node, Vec<Loss>) {
    fixture.machine.kill();
    let losses = RefCell::new(Vec::new());
    let on_loss = async |loss| {
        losses.borrow_mut().push(loss);
        false
    };
    (Node::start(&fixture.machine.boot(), 2, &fixture.configs, on_loss).await.unwrap(), losses.take())
}

/// Appends without waiting for the disk, and lets the journal's task run.
async fn append(replica: &Replica, tag: u8, size: usize, must_sync: bool) {
    let mut batch = BatchBuilder::default();
    batch.record(replica.host.wall_time(), Some(b"k"), Some(&vec![tag; size]));
    replica.log.append(CheckedBatch::copied(batch.build()).unwrap(), LeaderEpoch(0), must_sync);
    replica.host.sleep(Duration::from_micros(10)).await;
}

/// The journal's first file exists, and everything in it is synced.
async fn warm_up(node: &Node) -> Replica {
    node.replica(0).write("a", SMALL).await;
    node.replica(0).write("a", SMALL).await;
    node.host.sleep(SECOND).await;
    node.replica(0)
}

#[test]
fn a_small_batch_is_written_without_waiting_for_the_disk_and_survives_the_process() {
    scenario(1, &[], async |fixture, node| {
        let (replica, before) = (warm_up(&node).await, fixture.machine.stats());
        for size in [SMALL, LARGE / 2].repeat(10) {
            append(&replica, b'b', size, false).await;
            assert_eq!(replica.log.written(), replica.log.log_end_offset());
        }
        let after = fixture.machine.stats();
        assert_eq!((after.reads, after.syncs), (before.reads, before.syncs));
        let (node, losses) = restart(fixture).await;
        assert_eq!((node.replica(0).tags().await, losses), (format!("aa{}", "b".repeat(20)), vec![]));
    });
}

#[test]
fn buffered_and_direct_frames_are_replayed_in_order_after_power_loss() {
    scenario(1, &[], async |fixture, node| {
        let replica = warm_up(&node).await;
        for (tag, must_sync) in [(b'b', true), (b'c', false), (b'd', true), (b'e', true), (b'f', false)] {
            append(&replica, tag, SMALL, must_sync).await;
            replica.wait_until_written().await;
        }
        node.host.sleep(SECOND).await;
        assert_eq!(fixture.start().await.replica(0).tags().await, "aabcdef");
    });
}

#[test]
fn replay_does_not_skip_a_frame_that_is_missing_before_a_direct_one() {
    scenario(1, &[], async |fixture, node| {
        let replica = warm_up(&node).await;
        let second_frame = node.log_dirs[0][0].journal().written_bytes() as usize;
        replica.write("b", SMALL).await;
        node.host.sleep(SECOND).await;
        append(&replica, b'c', SMALL, true).await;
        replica.wait_until_written().await;
        let checkpoint = fixture.machine.read_file("/a/journal/0/checkpoint");
        let checkpoint = crate::protocol::wire::stored::open(&checkpoint).unwrap();
        let replayed = |bytes: Vec<u8>| {
            let (cycle, is_torn) = journal::decode_cycle(&crate::host::Buffer::new(bytes).freeze(), &checkpoint);
            (cycle.unwrap().entries.len(), is_torn)
        };
        let mut bytes = fixture.machine.read_file(journal_file(fixture));
        assert_eq!(replayed(bytes.clone()), (4, false));
        bytes[second_frame..BLOCK].fill(0);
        assert_eq!(replayed(bytes), (2, true));
    });
}

#[test]
fn a_kill_within_a_write_that_spans_blocks_is_no_loss() {
    scenario(1, &[], async |fixture, node| {
        let replica = warm_up(&node).await;
        replica.write("b", LARGE - 200).await;
        replica.write("b", LARGE / 2).await;
        fixture.machine.kill_within_next_buffered_write();
        append(&replica, b'c', LARGE - 200, false).await;
        let (node, losses) = restart(fixture).await;
        assert_eq!((node.replica(0).tags().await.as_str(), losses), ("aabb", vec![]));
    });
}
