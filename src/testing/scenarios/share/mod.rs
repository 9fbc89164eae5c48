//! Share groups on one node. Failovers are in `cluster::share`.

pub mod consumer;
pub mod requests;

mod dead_letters;
mod delivery;
mod membership;
mod offsets;
mod sessions;

use self::consumer::ShareConsumer;
use self::requests::{ACCEPT, REJECT, RELEASE, RENEW, alter_offsets_request, describe_offsets_request, join_request};
use super::settings::{SET, edit};
use super::*;
use crate::model::{BrokerId, TopicId};
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::share::share_group_heartbeat::ShareGroupHeartbeatResponse;

const GROUP: &str = "queue";
const TOPIC: &str = "jobs";

/// A topic, and a share group that starts at its first record.
struct Queue<'a> {
    server: &'a mut Server,
    topic_id: TopicId,
}

/// Runs a scenario in both views, with one partition.
fn with_queue(settings: &[&str], test: impl AsyncFn(&mut Queue<'_>)) {
    with_partitions(1, settings, test);
}

fn with_partitions(partitions: i32, settings: &[&str], test: impl AsyncFn(&mut Queue<'_>)) {
    in_both_views(&[&["offsets.topic.num.partitions=2"], settings].concat(), async |server| {
        server.create(TOPIC, partitions, &[]).await;
        let topic_id = server.connect(0).await.describe(TOPIC).await.topic_id;
        let mut queue = Queue { server, topic_id };
        queue.set("share.auto.offset.reset", "earliest").await;
        test(&mut queue).await;
    });
}

impl Queue<'_> {
    async fn set(&self, key: &str, value: &str) {
        edit(&mut self.server.connect(0).await, (32, GROUP), key, SET, value).await;
    }

    /// Connects to the group's coordinator, once that has loaded.
    async fn coordinator(&self) -> TestConnection {
        loop {
            let find = FindCoordinatorRequest { key: GROUP.into(), ..Default::default() };
            let found = self.server.connect(0).await.call(3, &find).await;
            if found.error_code == code::NONE {
                let mut link = self.server.connect(BrokerId::numbered(found.node_id).shard.0).await;
                if link.call(0, &describe_offsets_request(GROUP, None)).await.groups[0].error_code == code::NONE {
                    return link;
                }
            }
            self.server.pause(SECOND / 10).await;
        }
    }

    async fn heartbeat(&self, member: &str, member_epoch: i32) -> ShareGroupHeartbeatResponse {
        let mut request = join_request(GROUP, member, &[TOPIC]);
        request.member_epoch = member_epoch;
        request.subscribed_topic_names.take_if(|_| member_epoch != 0);
        self.coordinator().await.call(1, &request).await
    }

    /// Joins the group, and connects to the leader of partition 0.
    async fn consumer(&self, member: &str) -> ShareConsumer {
        assert_eq!(self.heartbeat(member, 0).await.error_code, code::NONE);
        ShareConsumer::new(self.server.leader(TOPIC, 0).await, GROUP, member, self.topic_id)
    }

    /// Writes batches of these sizes. A record's value is its position in its batch.
    async fn produce_to(&self, partition: i32, sizes: &[usize]) {
        let mut link = self.server.leader(TOPIC, partition).await;
        for &size in sizes {
            link.produce_to(TOPIC, partition, batch(&Vec::from_iter((0..size).map(|it| it.to_string()))))
                .await
                .unwrap();
        }
    }

    async fn produce(&self, sizes: &[usize]) {
        self.produce_to(0, sizes).await;
    }

    /// The start offset and the lag of each partition.
    async fn offsets(&self) -> Vec<(i64, i64)> {
        let group = self.coordinator().await.call(1, &describe_offsets_request(GROUP, None)).await.groups.remove(0);
        group.topics.iter().flat_map(|topic| &topic.partitions).map(|it| (it.start_offset, it.lag)).collect()
    }

    async fn reset_to(&self, offset: i64) -> i16 {
        self.coordinator().await.call(0, &alter_offsets_request(GROUP, TOPIC, &[0], offset)).await.error_code
    }
}
