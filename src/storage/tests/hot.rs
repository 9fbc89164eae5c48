//! Which way a busy log's batches take to the disk.

use super::*;

/// Too small to go past the journal by itself.
const MIDDLING: usize = LARGE / 2;

/// How many of `turns`, each a batch for the partition of that index, were written to the journal.
async fn journalled(node: &Node, turns: &[usize], size: usize) -> usize {
    let (journal, mut count) = (node.stores[0][0].journal(), 0);
    for &index in turns {
        let before = journal.written_bytes();
        node.replica(index).write("x", size).await;
        count += usize::from(journal.written_bytes() > before);
    }
    count
}

#[test]
fn a_log_goes_past_the_journal_only_while_it_has_it_to_itself() {
    story(3, &[], async |stage, node| {
        assert_eq!(journalled(&node, &[0, 0, 0], SMALL).await, 3);
        assert_eq!(journalled(&node, &[0, 2, 0, 2], MIDDLING).await, 4);
        assert_eq!(journalled(&node, &[0, 0, 0, 0], MIDDLING).await, 1);
        assert_eq!(journalled(&node, &[0], SMALL).await, 1);
        node.host.sleep(SECOND).await;
        assert_eq!(stage.start().await.replica(0).tags().await, "x".repeat(10));
    });
}

#[test]
fn synced_batches_stay_with_the_journal() {
    story(1, &[("flush.messages", "1")], async |_, node| assert_eq!(journalled(&node, &[0; 4], MIDDLING).await, 4));
}
