//! How long a group takes to settle when all its members join at once. Each member is a thread with a connection.

use std::net::SocketAddr;
use std::sync::{Barrier, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringmill::internal::Uuid;
use ringmill::internal::wire::code;
use ringmill::internal::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ringmill::internal::wire::group::heartbeat::HeartbeatRequest;
use ringmill::internal::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use ringmill::internal::wire::group::leave_group::{LeaveGroupRequest, MemberIdentity};
use ringmill::internal::wire::group::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};

use super::client::{self, Connection, TIMEOUT, check};
use super::metric::{Figures, Metric, median};
use super::topic::Topic;
use super::warm_up::{WarmUp, WarmUpResult};

/// With the default heartbeat interval of seconds, waiting for the next heartbeat would be all that is measured.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// Trials per protocol. The median is reported.
const TRIALS: usize = 9;

/// Both brokers get these. Kafka would otherwise also wait a second between two assignments.
pub fn properties() -> String {
    let millis = HEARTBEAT.as_millis();
    format!(
        "offsets.topic.replication.factor=1\ngroup.initial.rebalance.delay.ms=0\ngroup.consumer.assignment.interval.ms=0\n\
         group.consumer.min.heartbeat.interval.ms={millis}\ngroup.consumer.heartbeat.interval.ms={millis}\n\
         group.share.assignment.interval.ms=0\n"
    )
}

type Protocol = fn(&Trial, usize, &mut Connection) -> Result<()>;
const PROTOCOLS: [(Metric, Protocol); 2] =
    [(Metric::SettledClassic, Trial::run_classic_member), (Metric::SettledConsumer, Trial::run_consumer_member)];

pub fn measure(
    address: SocketAddr,
    members: usize,
    partitions: usize,
    warm_up: WarmUp,
) -> Result<(Figures, WarmUpResult)> {
    let topic = Topic::create(address, partitions, 1, &[])?;
    let mut connections = (0..members).map(|_| client::connect(address)).collect::<Result<Vec<_>>>()?;
    let mut settle = |protocol| Trial::run(&topic, &mut connections, protocol).map(|time| time.as_secs_f64());
    let warm_up_result =
        warm_up.run(|| Ok(Some((settle(PROTOCOLS[0].1)? * settle(PROTOCOLS[1].1)?).sqrt().recip())))?;
    let mut figures = Figures::new();
    for (metric, protocol) in PROTOCOLS {
        figures.insert(metric, median((0..TRIALS).map(|_| settle(protocol)).collect::<Result<_>>()?));
    }
    Ok((figures, warm_up_result))
}

struct Trial {
    group: String,
    topic: Topic,
    members: usize,
    start: Barrier,
    assignments_so_far: Mutex<Assignments>,
}

#[derive(Default)]
struct Assignments {
    /// What each member holds.
    shares: Vec<Vec<i32>>,
    began: Option<Instant>,
    settled_after: Option<Duration>,
}

impl Trial {
    fn run(topic: &Topic, connections: &mut [Connection], protocol: Protocol) -> Result<Duration> {
        let (group, members) = (format!("bench-{:08x}", fastrand::u32(..)), connections.len());
        client::await_coordinator(&mut connections[0], &group)?;
        let assignments_so_far =
            Mutex::new(Assignments { shares: vec![Vec::new(); members], ..Assignments::default() });
        let trial = &Self { group, topic: topic.clone(), members, start: Barrier::new(members), assignments_so_far };
        thread::scope(|scope| {
            let live = |(member, connection)| {
                scope.spawn(move || {
                    trial.start.wait();
                    trial.assignments_so_far().began.get_or_insert_with(Instant::now);
                    protocol(trial, member, connection)
                })
            };
            let threads: Vec<_> = connections.iter_mut().enumerate().map(live).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a panic aborts"))
        })?;
        Ok(trial.assignments_so_far().settled_after.expect("members leave only a settled group"))
    }

    fn assignments_so_far(&self) -> MutexGuard<'_, Assignments> {
        self.assignments_so_far.lock().expect("a panic aborts")
    }

    /// The group has settled when every member holds an equal share, and no partition is held twice.
    fn hold(&self, member: usize, share: Vec<i32>) {
        let mut assignments_so_far = self.assignments_so_far();
        assignments_so_far.shares[member] = share;
        if assignments_so_far.settled_after.is_none()
            && assignments_so_far.shares.iter().all(|it| it.len() == self.topic.partitions / self.members)
        {
            let mut held = assignments_so_far.shares.concat();
            held.sort_unstable();
            if held.into_iter().eq(0..self.topic.partitions as i32) {
                assignments_so_far.settled_after = assignments_so_far.began.map(|began| began.elapsed());
            }
        }
    }

    fn is_unsettled(&self) -> Result<bool> {
        let assignments_so_far = self.assignments_so_far();
        ensure!(
            assignments_so_far.began.is_some_and(|began| began.elapsed() < TIMEOUT),
            "the group has not settled in {TIMEOUT:?}"
        );
        Ok(assignments_so_far.settled_after.is_none())
    }

    fn run_classic_member(&self, member: usize, connection: &mut Connection) -> Result<()> {
        let mut join = JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms: 45_000,
            rebalance_timeout_ms: 45_000,
            protocol_type: "bench".into(),
            protocols: vec![JoinGroupRequestProtocol { name: "even".into(), metadata: self.topic.name.clone().into() }],
            ..Default::default()
        };
        while self.is_unsettled()? {
            self.hold(member, Vec::new());
            let joined = connection.call(&join)?;
            join.member_id.clone_from(&joined.member_id);
            if joined.error_code != code::MEMBER_ID_REQUIRED {
                check(joined.error_code, "JoinGroup")?;
                self.run_generation(member, connection, joined)?;
            }
        }
        let members = vec![MemberIdentity { member_id: join.member_id, ..Default::default() }];
        check(
            connection.call(&LeaveGroupRequest { group_id: join.group_id, members, ..Default::default() })?.error_code,
            "LeaveGroup",
        )
    }

    fn run_generation(&self, member: usize, connection: &mut Connection, joined: JoinGroupResponse) -> Result<()> {
        // Only the leader is told the members.
        let (count, partitions) = (joined.members.len(), self.topic.partitions as i32);
        let assignments = (0..).zip(joined.members).map(|(nth, other)| SyncGroupRequestAssignment {
            member_id: other.member_id,
            assignment: (nth..partitions).step_by(count).flat_map(i32::to_be_bytes).collect(),
        });
        let (group_id, generation_id, member_id) = (self.group.clone(), joined.generation_id, joined.member_id);
        let heartbeat = HeartbeatRequest {
            group_id: group_id.clone(),
            generation_id,
            member_id: member_id.clone(),
            ..Default::default()
        };
        let sync = SyncGroupRequest {
            group_id,
            generation_id,
            member_id,
            protocol_type: joined.protocol_type,
            protocol_name: joined.protocol_name,
            assignments: assignments.collect(),
            ..Default::default()
        };
        let synced = connection.call(&sync)?;
        let mut error_code = synced.error_code;
        if error_code == code::NONE {
            self.hold(member, synced.assignment.as_chunks().0.iter().copied().map(i32::from_be_bytes).collect());
        }
        while error_code == code::NONE && self.is_unsettled()? {
            thread::sleep(HEARTBEAT);
            error_code = connection.call(&heartbeat)?.error_code;
        }
        if error_code == code::REBALANCE_IN_PROGRESS { Ok(()) } else { check(error_code, "SyncGroup or Heartbeat") }
    }

    fn run_consumer_member(&self, member: usize, connection: &mut Connection) -> Result<()> {
        let member_id = Uuid::from_random(fastrand::u64(..), fastrand::u64(..)).to_string();
        let usual = ConsumerGroupHeartbeatRequest { group_id: self.group.clone(), member_id, ..Default::default() };
        let mut request = ConsumerGroupHeartbeatRequest {
            rebalance_timeout_ms: 45_000,
            subscribed_topic_names: Some(vec![self.topic.name.clone()]),
            topic_partitions: Some(Vec::new()),
            ..usual.clone()
        };
        while self.is_unsettled()? {
            let response = connection.call(&request)?;
            check(response.error_code, "ConsumerGroupHeartbeat")?;
            // As real clients do, it acknowledges a new assignment at once.
            let topic_partitions = response.assignment.map(|assignment| assignment.topic_partitions);
            match &topic_partitions {
                Some(topics) => self.hold(member, topics.iter().flat_map(|topic| topic.partitions.clone()).collect()),
                None => thread::sleep(HEARTBEAT),
            }
            request = ConsumerGroupHeartbeatRequest {
                member_epoch: response.member_epoch,
                topic_partitions,
                ..usual.clone()
            };
        }
        let left = connection.call(&ConsumerGroupHeartbeatRequest { member_epoch: -1, ..usual })?;
        check(left.error_code, "ConsumerGroupHeartbeat")
    }
}
