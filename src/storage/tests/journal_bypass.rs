//! Tests when a busy log's batches bypass the journal.

use super::*;

/// Too small to bypass the journal on its own.
const MEDIUM: usize = LARGE / 2;

/// Writes one batch to each of `partitions` in turn, and returns how many went through the journal.
async fn journalled(node: &Node, partitions: &[usize], size: usize) -> usize {
    let (journal, mut count) = (node.log_dirs[0][0].journal(), 0);
    for &index in partitions {
        let before = journal.written_bytes();
        node.replica(index).write("x", size).await;
        count += usize::from(journal.written_bytes() > before);
    }
    count
}

#[test]
fn a_log_bypasses_the_journal_only_while_it_is_the_sole_writer() {
    scenario(3, &[], async |fixture, node| {
        assert_eq!(journalled(&node, &[0, 0, 0], SMALL).await, 3);
        assert_eq!(journalled(&node, &[0, 2, 0, 2], MEDIUM).await, 4);
        assert_eq!(journalled(&node, &[0, 0, 0, 0], MEDIUM).await, 1);
        assert_eq!(journalled(&node, &[0], SMALL).await, 1);
        node.host.sleep(SECOND).await;
        assert_eq!(fixture.start().await.replica(0).tags().await, "x".repeat(10));
    });
}

#[test]
fn synced_batches_stay_with_the_journal() {
    scenario(1, &[("flush.messages", "1")], async |_, node| assert_eq!(journalled(&node, &[0; 4], MEDIUM).await, 4));
}
