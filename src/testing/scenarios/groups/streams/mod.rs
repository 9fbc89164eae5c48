//! Streams groups, with a client that does what a thread of Kafka Streams does.

mod churn;
mod lifecycle;
mod tasks;
mod topics;

use super::*;
use crate::protocol::wire::group::streams_group_describe::{DescribedGroup, StreamsGroupDescribeRequest};
use crate::protocol::wire::group::streams_group_heartbeat::{
    StreamsGroupHeartbeatRequest as Request, StreamsGroupHeartbeatResponse as Response, Subtopology, TaskIds,
    TaskOffset, TopicInfo, Topology,
};
use crate::testing::scenarios::settings::{Resource, SET, edit};

const CHANGELOG: &str = "g-changelog";
const OWN_SETTINGS: Resource = (32, GROUP);
const PROMPT: [&str; 2] = ["group.streams.initial.rebalance.delay.ms=0", "group.streams.assignment.interval.ms=0"];

/// Runs a scenario in which the topics of [`topology`] exist.
fn ready_scenario(settings: &[&str], test: impl AsyncFnOnce(&mut Server, &mut TestConnection)) {
    scenario(&[&PROMPT, settings].concat(), async |server, link| {
        server.create(CHANGELOG, 4, &[]).await;
        server.pause(SECOND).await;
        test(server, link).await;
    });
}

fn internal_topic(name: &str) -> TopicInfo {
    TopicInfo { name: name.into(), ..Default::default() }
}

/// One stateful subtopology, with four tasks.
fn topology() -> Topology {
    let only = Subtopology {
        subtopology_id: "0".into(),
        source_topics: vec![TOPIC.into()],
        state_changelog_topics: vec![internal_topic(CHANGELOG)],
        ..Default::default()
    };
    Topology { epoch: 0, subtopologies: vec![only] }
}

fn statuses(response: &Response) -> Vec<i8> {
    assert_eq!(response.error_code, code::NONE, "{response:?}");
    response.status.iter().flatten().map(|status| status.status_code).collect()
}

async fn describe(link: &mut TestConnection) -> DescribedGroup {
    let request = StreamsGroupDescribeRequest { group_ids: vec![GROUP.into()], ..Default::default() };
    link.call(1, &request).await.groups.remove(0)
}

#[derive(Clone)]
struct StreamThread {
    /// What it sends when it joins.
    first: Request,
    epoch: i32,
    /// Its active, standby and warm-up tasks. It takes up each assignment at once.
    tasks: [Vec<TaskIds>; 3],
    /// What it reports for its warm-up tasks. With `None` it reports no offsets.
    lag: Option<i64>,
}

impl StreamThread {
    /// Its process is named by the first letter of its id.
    fn new(id: &str) -> Self {
        let first = Request {
            group_id: GROUP.into(),
            member_id: id.into(),
            rebalance_timeout_ms: 10_000,
            topology: Some(topology()),
            process_id: Some(id[..1].into()),
            ..Default::default()
        };
        Self { first, epoch: 0, tasks: Default::default(), lag: None }
    }

    fn request(&self) -> Request {
        let [active_tasks, standby_tasks, warmup_tasks] = self.tasks.clone().map(Some);
        let offsets = |offset| {
            let offset = |partition| TaskOffset { subtopology_id: "0".into(), partition, offset };
            self.partitions()[2].iter().copied().map(offset).collect()
        };
        let Request { group_id, member_id, instance_id, .. } = self.first.clone();
        Request {
            group_id,
            member_id,
            instance_id,
            member_epoch: self.epoch,
            active_tasks,
            standby_tasks,
            warmup_tasks,
            task_offsets: self.lag.map(|_| offsets(0)),
            task_end_offsets: self.lag.map(offsets),
            ..if self.epoch == 0 { self.first.clone() } else { Request::default() }
        }
    }

    fn follow(&mut self, response: &Response) {
        if response.error_code == code::NONE {
            self.epoch = response.member_epoch;
            let given = [&response.active_tasks, &response.standby_tasks, &response.warmup_tasks];
            if let [Some(active), Some(standby), Some(warmup)] = given {
                self.tasks = [active, standby, warmup].map(Vec::clone);
            }
        }
    }

    async fn heartbeat(&mut self, link: &mut TestConnection) -> Response {
        let response = link.call(1, &self.request()).await;
        self.follow(&response);
        response
    }

    async fn leave(&self, link: &mut TestConnection, member_epoch: i32) {
        let request = Request { member_epoch, ..self.request() };
        assert_eq!(link.call(1, &request).await.member_epoch, member_epoch);
    }

    fn partitions(&self) -> [Vec<i32>; 3] {
        self.tasks.each_ref().map(|list| list.iter().flat_map(|entry| entry.partitions.clone()).collect())
    }

    fn active(&self) -> Vec<i32> {
        self.partitions()[0].clone()
    }
}

/// Enough rounds of heartbeats for a revocation and the assignment that follows it.
async fn settle(link: &mut TestConnection, threads: &mut [&mut StreamThread]) {
    for _ in 0..4 {
        for thread in &mut *threads {
            assert_eq!(thread.heartbeat(link).await.error_code, code::NONE);
        }
    }
}
