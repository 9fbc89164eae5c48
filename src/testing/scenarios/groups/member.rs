//! Simulated consumers that behave like Kafka's clients, and report each partition that they own to an
//! [`OwnershipChecker`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::*;
use crate::protocol::wire::Request;
use crate::protocol::wire::group::leave_group::LeaveGroupRequest;
use crate::testing::sim::World;

const BACKOFF: Duration = Duration::from_millis(200);
const CLASSIC_HEARTBEAT: Duration = Duration::from_millis(700);

/// Tracks partition ownership in a group, and panics on the first violation.
#[derive(Default)]
pub struct OwnershipChecker {
    /// The current owner of each partition.
    pub owners: BTreeMap<i32, String>,
    /// The owner of each partition in each generation or epoch.
    claims: BTreeMap<(i32, i32), String>,
    /// Each commit uses a higher offset than all earlier ones.
    pub last_offset: i64,
    pub acknowledged: BTreeMap<i32, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberProtocol {
    Eager,
    Cooperative,
    /// KIP-848, with the requested assignor.
    Consumer(&'static str),
}

pub struct SimMember {
    world: World,
    checker: Rc<RefCell<OwnershipChecker>>,
    kind: MemberProtocol,
    /// Unique, except that a static member's name is its instance id, which it keeps across restarts.
    name: String,
    instance: Option<String>,
    pub commits: bool,
    link: Option<TestConnection>,
    id: String,
    epoch: i32,
    owned: Vec<i32>,
}

impl Drop for SimMember {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.own(Vec::new());
        }
    }
}

impl SimMember {
    pub fn new(
        world: &World,
        checker: &Rc<RefCell<OwnershipChecker>>,
        kind: MemberProtocol,
        name: String,
        is_static: bool,
    ) -> Self {
        let id = if matches!(kind, MemberProtocol::Consumer(_)) { world.random().to_string() } else { String::new() };
        let (world, checker, instance) = (world.clone(), checker.clone(), is_static.then(|| name.clone()));
        Self { world, checker, kind, name, instance, commits: true, link: None, id, epoch: 0, owned: Vec::new() }
    }

    fn own(&mut self, partitions: Vec<i32>) {
        let mut checker = self.checker.borrow_mut();
        self.owned.iter().for_each(|partition| _ = checker.owners.remove(partition));
        for &partition in &partitions {
            let (name, epoch) = (&self.name, self.epoch);
            let other_owner = checker.owners.insert(partition, name.clone());
            assert_eq!(other_owner, None, "{name} is given partition {partition} while another works on it");
            let claimant = checker.claims.entry((epoch, partition)).or_insert_with(|| name.clone());
            assert_eq!(claimant, name, "partition {partition} has two owners in generation {epoch}");
        }
        self.owned = partitions;
    }

    async fn pause(&self, span: Duration) {
        self.world.host().sleep(span).await;
    }

    async fn connect(&self) -> Option<TestConnection> {
        let mut bootstrap = TestConnection::open(&self.world, 9092).await.ok()?;
        bootstrap.send(3, &find_request(GROUP)).await.ok()?;
        let found = bootstrap.receive::<FindCoordinatorRequest>(3).await.ok()?;
        TestConnection::open(&self.world, found.port.try_into().ok()?).await.ok()
    }

    /// Retries the request until a coordinator returns a non-retriable result.
    async fn call<R: Request>(&mut self, version: i16, request: &R, code: impl Fn(&R::Response) -> i16) -> R::Response {
        const RETRIABLE: [i16; 3] =
            [code::COORDINATOR_LOAD_IN_PROGRESS, code::COORDINATOR_NOT_AVAILABLE, code::NOT_COORDINATOR];
        loop {
            let link = if self.link.is_some() { self.link.take() } else { self.connect().await };
            if let Some(mut link) = link
                && link.send(version, request).await.is_ok()
                && let Ok(reply) = link.receive::<R>(version).await
                && !RETRIABLE.contains(&code(&reply))
            {
                self.link = Some(link);
                return reply;
            }
            self.pause(BACKOFF).await;
        }
    }

    /// A rejected commit is not retried but superseded by the next, as with auto-commit.
    async fn commit(&mut self) {
        let Some(link) = self.link.as_mut().filter(|_| self.commits && !self.owned.is_empty()) else { return };
        self.checker.borrow_mut().last_offset += 1;
        let offset = self.checker.borrow().last_offset;
        let offsets: Vec<_> = self.owned.iter().map(|&partition| (partition, offset)).collect();
        let request = OffsetCommitRequest {
            group_instance_id: self.instance.clone(),
            ..commit_request(&self.id, self.epoch, &offsets)
        };
        if link.send(9, &request).await.is_ok()
            && let Ok(reply) = link.receive::<OffsetCommitRequest>(9).await
            && reply.topics[0].partitions[0].error_code == code::NONE
        {
            self.checker.borrow_mut().acknowledged.extend(offsets);
        }
    }

    /// Never completes, and is cancel-safe.
    pub async fn work(&mut self, partitions: i32) {
        loop {
            let code = match self.kind {
                MemberProtocol::Consumer(assignor) => self.run_consumer_protocol(assignor).await,
                MemberProtocol::Eager | MemberProtocol::Cooperative => self.run_classic_protocol(partitions).await,
            };
            match code {
                code::NONE | code::REBALANCE_IN_PROGRESS | code::MEMBER_ID_REQUIRED => continue,
                code::ILLEGAL_GENERATION | code::FENCED_MEMBER_EPOCH | code::UNRELEASED_INSTANCE_ID => {}
                // A real client exits on the last two, and is then restarted.
                code::UNKNOWN_MEMBER_ID | code::FENCED_INSTANCE_ID | code::GROUP_ID_NOT_FOUND => {
                    self.id.retain(|_| matches!(self.kind, MemberProtocol::Consumer(_)));
                }
                other => panic!("{} is answered with error code {other}", self.name),
            }
            self.own(Vec::new());
            self.epoch = 0;
            self.pause(BACKOFF).await;
        }
    }

    pub async fn leave(mut self) {
        self.own(Vec::new());
        self.link = None;
        if let MemberProtocol::Consumer(_) = self.kind {
            let request = consumer_heartbeat_request(&self.id, if self.instance.is_some() { -2 } else { -1 });
            let request = ConsumerGroupHeartbeatRequest { instance_id: self.instance.clone(), ..request };
            self.call(1, &request, |reply| reply.error_code).await;
        } else if self.instance.is_none() {
            let request = LeaveGroupRequest { group_id: GROUP.into(), member_id: self.id.clone(), members: Vec::new() };
            self.call(1, &request, |reply| reply.error_code).await;
        }
    }

    /// Sends heartbeats until one fails. After a new assignment, the next is sent immediately and reports the owned
    /// partitions.
    async fn run_consumer_protocol(&mut self, assignor: &str) -> i16 {
        let mut topic_partitions = Some(Vec::new());
        loop {
            let request = ConsumerGroupHeartbeatRequest {
                instance_id: self.instance.clone(),
                server_assignor: Some(assignor.into()),
                topic_partitions: topic_partitions.clone(),
                rebalance_timeout_ms: 10_000,
                subscribed_topic_names: Some(vec![TOPIC.into()]),
                ..consumer_heartbeat_request(&self.id, self.epoch)
            };
            let reply = self.call(1, &request, |reply| reply.error_code).await;
            if reply.error_code != code::NONE {
                return reply.error_code;
            }
            self.epoch = reply.member_epoch;
            let before = self.owned.clone();
            self.own(assigned_partitions(&reply).unwrap_or(before.clone()));
            topic_partitions = reply.assignment.map(|it| it.topic_partitions).or(topic_partitions);
            if self.owned == before {
                self.commit().await;
                self.pause(Duration::from_millis(reply.heartbeat_interval_ms as u64)).await;
            }
        }
    }

    /// Joins, syncs, and sends heartbeats until it has to rejoin.
    async fn run_classic_protocol(&mut self, partitions: i32) -> i16 {
        if self.kind == MemberProtocol::Eager {
            self.commit().await;
            self.own(Vec::new());
        }
        let joined =
            self.call(9, &join_request(&self.id, self.instance.as_deref(), &self.owned), |it| it.error_code).await;
        self.id.clone_from(&joined.member_id);
        if joined.error_code != code::NONE {
            return joined.error_code;
        }
        self.epoch = joined.generation_id;
        let group_instance_id = self.instance.clone();
        let request = SyncGroupRequest {
            group_instance_id,
            assignments: assign_round_robin(&joined, partitions),
            ..sync_request(&joined, &[])
        };
        let synced = self.call(5, &request, |reply| reply.error_code).await;
        if synced.error_code != code::NONE {
            return synced.error_code;
        }
        let share = assigned(&synced.assignment);
        let has_revoked = self.owned.iter().any(|partition| !share.contains(partition));
        self.own(share);
        if has_revoked {
            return code::NONE;
        }
        let request = HeartbeatRequest { group_instance_id: self.instance.clone(), ..heartbeat_request(&joined) };
        loop {
            self.pause(CLASSIC_HEARTBEAT).await;
            match self.call(4, &request, |reply| reply.error_code).await.error_code {
                code::NONE => self.commit().await,
                other => return other,
            }
        }
    }
}

/// The group leader's round-robin assignment. A partition that another member still owns stays unassigned until the
/// next generation.
fn assign_round_robin(joined: &JoinGroupResponse, partitions: i32) -> Vec<SyncGroupRequestAssignment> {
    let owned = |metadata| Subscription::from_versioned(metadata).unwrap().owned_partitions.remove(0).partitions;
    let members: BTreeMap<_, _> = joined.members.iter().map(|it| (&it.member_id, owned(&it.metadata))).collect();
    let share = |(rank, (id, own)): (i32, (&&String, &Vec<i32>))| {
        let is_free =
            |partition: &i32| own.contains(partition) || !members.values().flatten().any(|it| it == partition);
        let share: Vec<_> = (rank..partitions).step_by(members.len()).filter(is_free).collect();
        SyncGroupRequestAssignment { member_id: (*id).clone(), assignment: assignment(&share) }
    };
    (0..).zip(&members).map(share).collect()
}
