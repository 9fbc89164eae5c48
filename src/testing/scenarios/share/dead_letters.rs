//! Dead-letter topics.

use super::*;
use crate::protocol::record;
use crate::testing::scenarios::client::bytes_of;

const DEAD_LETTERS: &str = "dlq.jobs";
const ENABLED: (&str, &str) = ("errors.deadletterqueue.group.enable", "true");

impl Queue<'_> {
    async fn use_dead_letters(&self, copies: bool) {
        self.set("errors.deadletterqueue.topic.name", DEAD_LETTERS).await;
        self.set("errors.deadletterqueue.copy.record.enable", &copies.to_string()).await;
    }

    /// Each with its value, or `-`, and then the values of its headers.
    async fn dead_letters(&self) -> Vec<String> {
        self.server.pause(5 * SECOND).await;
        let (data, mut found) = (self.server.leader(DEAD_LETTERS, 0).await.fetch(DEAD_LETTERS, 0).await, Vec::new());
        for (_, batch) in record::batches(bytes_of(&data)) {
            let describe = |record: record::Record<'_>| {
                let texts = [record.value].into_iter().chain(record.headers().map(|(_, value)| value));
                found.push(Vec::from_iter(texts.map(|it| String::from_utf8_lossy(it.unwrap_or(b"-")))).join(" "));
            };
            record::for_each_record(batch, describe).unwrap();
        }
        found
    }
}

#[test]
fn rejected_and_exhausted_records_become_dead_letters() {
    with_queue(&[], async |queue| {
        queue.server.create(DEAD_LETTERS, 1, &[ENABLED]).await;
        queue.use_dead_letters(true).await;
        queue.set("share.delivery.count.limit", "2").await;
        queue.produce(&[4]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 3, 1)]);
        assert_eq!(ann.acknowledge_and_fetch(&[(0, 0, ACCEPT), (1, 2, REJECT), (3, 3, RELEASE)]).await, [(3, 3, 2)]);
        queue.server.pause(SECOND).await;
        queue.use_dead_letters(false).await;
        drop(ann);
        let expected = [
            "1 jobs 0 1 queue 1 Offset rejected by client.",
            "2 jobs 0 2 queue 1 Offset rejected by client.",
            "- jobs 0 3 queue 2 Offset delivery count exceeded the threshold.",
        ];
        assert_eq!(queue.dead_letters().await, expected);
        assert_eq!(queue.offsets().await, [(4, 0)]);
    });
}

#[test]
fn dead_letters_wait_for_their_topic_even_through_a_crash() {
    with_queue(&[], async |queue| {
        queue.use_dead_letters(true).await;
        queue.produce(&[1500]).await;
        let mut ann = queue.consumer("ann").await;
        assert_eq!(ann.fetch().await, [(0, 1499, 1)]);
        assert_eq!(ann.acknowledge(&[(0, 1499, REJECT)]).await, code::NONE);
        queue.server.create(DEAD_LETTERS, 1, &[("max.message.bytes", "20000")]).await;
        assert_eq!(queue.dead_letters().await.len(), 0);
        queue.server.crash_and_restart().await;
        assert_eq!(queue.consumer("ann").await.fetch().await, []);
        assert_eq!(queue.offsets().await, [(0, 1500)]);

        edit(&mut queue.server.connect(0).await, (2, DEAD_LETTERS), ENABLED.0, SET, ENABLED.1).await;
        let expected = (0..1500).map(|it| format!("{it} jobs 0 {it} queue 1 Offset rejected by client."));
        assert_eq!(queue.dead_letters().await, Vec::from_iter(expected));
    });
}

#[test]
fn the_topic_may_be_created_and_a_record_too_large_for_it_has_only_headers() {
    with_queue(&["errors.deadletterqueue.auto.create.topics.enable=true", "message.max.bytes=2000"], async |queue| {
        queue.use_dead_letters(true).await;
        let mut ann = queue.consumer("ann").await;
        ann.link.produce(TOPIC, batch(&["small".into(), "x".repeat(1900)])).await.unwrap();
        assert_eq!(ann.fetch().await, [(0, 1, 1)]);
        assert_eq!(ann.acknowledge(&[(0, 1, REJECT)]).await, code::NONE);
        let expected =
            ["small jobs 0 0 queue 1 Offset rejected by client.", "- jobs 0 1 queue 1 Offset rejected by client."];
        assert_eq!(queue.dead_letters().await, expected);
    });
}

#[test]
fn scattered_dead_letters_are_copied_but_not_to_a_compacted_topic() {
    with_queue(&[], async |queue| {
        queue.server.create(DEAD_LETTERS, 1, &[ENABLED, ("cleanup.policy", "compact")]).await;
        queue.use_dead_letters(true).await;
        queue.produce(&[700, 700]).await;
        let mut ann = queue.consumer("ann").await.limit_to(1400);
        assert_eq!(ann.fetch().await, [(0, 1399, 1)]);
        let acknowledgements = Vec::from_iter((0..1400).map(|it| (it, it, [ACCEPT, REJECT][it as usize % 2])));
        assert_eq!(ann.acknowledge(&acknowledgements).await, code::NONE);
        assert_eq!(queue.dead_letters().await.len(), 0);

        edit(&mut queue.server.connect(0).await, (2, DEAD_LETTERS), "cleanup.policy", SET, "delete").await;
        let expected =
            (1..1400).step_by(2).map(|it| format!("{} jobs 0 {it} queue 1 Offset rejected by client.", it % 700));
        assert_eq!(queue.dead_letters().await, Vec::from_iter(expected));
    });
}
