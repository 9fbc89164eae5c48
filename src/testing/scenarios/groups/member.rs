//! Simulated consumers, which do what Kafka's clients do and report each partition that they take to a [`Register`].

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

/// What the members of a group have done, which panics at the first thing that must not happen.
#[derive(Default)]
pub struct Register {
    /// Who works on each partition now.
    pub owners: BTreeMap<i32, String>,
    /// Who was given each partition in each generation or epoch.
    claims: BTreeMap<(i32, i32), String>,
    /// Each commit has a higher offset than all before it.
    pub last_offset: i64,
    pub acknowledged: BTreeMap<i32, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Eager,
    Cooperative,
    /// KIP-848, with the assignor that it asks for.
    Modern(&'static str),
}

pub struct Member {
    world: World,
    register: Rc<RefCell<Register>>,
    kind: Kind,
    /// The instance id of a static member. No two others have the same.
    name: String,
    instance: Option<String>,
    pub commits: bool,
    link: Option<Link>,
    id: String,
    epoch: i32,
    owned: Vec<i32>,
}

impl Drop for Member {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.own(Vec::new());
        }
    }
}

impl Member {
    pub fn new(world: &World, register: &Rc<RefCell<Register>>, kind: Kind, name: String, is_static: bool) -> Self {
        let id = if matches!(kind, Kind::Modern(_)) { world.random().to_string() } else { String::new() };
        let (world, register, instance) = (world.clone(), register.clone(), is_static.then(|| name.clone()));
        Self { world, register, kind, name, instance, commits: true, link: None, id, epoch: 0, owned: Vec::new() }
    }

    fn own(&mut self, partitions: Vec<i32>) {
        let mut register = self.register.borrow_mut();
        self.owned.iter().for_each(|partition| _ = register.owners.remove(partition));
        for &partition in &partitions {
            let (name, epoch) = (&self.name, self.epoch);
            let rival = register.owners.insert(partition, name.clone());
            assert_eq!(rival, None, "{name} is given partition {partition} while another works on it");
            let claimant = register.claims.entry((epoch, partition)).or_insert_with(|| name.clone());
            assert_eq!(claimant, name, "partition {partition} has two owners in generation {epoch}");
        }
        self.owned = partitions;
    }

    async fn pause(&self, span: Duration) {
        self.world.host().sleep(span).await;
    }

    async fn connect(&self) -> Option<Link> {
        let mut bootstrap = Link::open(&self.world, 9092).await.ok()?;
        bootstrap.send(3, &find_request(GROUP)).await.ok()?;
        let found = bootstrap.receive::<FindCoordinatorRequest>(3).await.ok()?;
        Link::open(&self.world, found.port.try_into().ok()?).await.ok()
    }

    /// Repeats the request until a coordinator decides it.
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

    /// A refused commit is simply overtaken by the next, as with automatic commits.
    async fn commit(&mut self) {
        let Some(link) = self.link.as_mut().filter(|_| self.commits && !self.owned.is_empty()) else { return };
        self.register.borrow_mut().last_offset += 1;
        let offset = self.register.borrow().last_offset;
        let offsets: Vec<_> = self.owned.iter().map(|&partition| (partition, offset)).collect();
        let request = OffsetCommitRequest {
            group_instance_id: self.instance.clone(),
            ..commit_request(&self.id, self.epoch, &offsets)
        };
        if link.send(9, &request).await.is_ok()
            && let Ok(reply) = link.receive::<OffsetCommitRequest>(9).await
            && reply.topics[0].partitions[0].error_code == code::NONE
        {
            self.register.borrow_mut().acknowledged.extend(offsets);
        }
    }

    /// It never completes, and may be dropped at any point.
    pub async fn work(&mut self, partitions: i32) {
        loop {
            let code = match self.kind {
                Kind::Modern(assignor) => self.beat(assignor).await,
                Kind::Eager | Kind::Cooperative => self.take_part(partitions).await,
            };
            match code {
                code::NONE | code::REBALANCE_IN_PROGRESS | code::MEMBER_ID_REQUIRED => continue,
                code::ILLEGAL_GENERATION | code::FENCED_MEMBER_EPOCH | code::UNRELEASED_INSTANCE_ID => {}
                // A real client stops at the last two, and is started again.
                code::UNKNOWN_MEMBER_ID | code::FENCED_INSTANCE_ID | code::GROUP_ID_NOT_FOUND => {
                    self.id.retain(|_| matches!(self.kind, Kind::Modern(_)));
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
        if let Kind::Modern(_) = self.kind {
            let request = beat_request(&self.id, if self.instance.is_some() { -2 } else { -1 });
            let request = ConsumerGroupHeartbeatRequest { instance_id: self.instance.clone(), ..request };
            self.call(1, &request, |reply| reply.error_code).await;
        } else if self.instance.is_none() {
            let request = LeaveGroupRequest { group_id: GROUP.into(), member_id: self.id.clone(), members: Vec::new() };
            self.call(1, &request, |reply| reply.error_code).await;
        }
    }

    /// Sends heartbeats until one fails. After a new assignment the next goes at once, and says what the member owns.
    async fn beat(&mut self, assignor: &str) -> i16 {
        let mut topic_partitions = Some(Vec::new());
        loop {
            let request = ConsumerGroupHeartbeatRequest {
                instance_id: self.instance.clone(),
                server_assignor: Some(assignor.into()),
                topic_partitions: topic_partitions.clone(),
                rebalance_timeout_ms: 10_000,
                subscribed_topic_names: Some(vec![TOPIC.into()]),
                ..beat_request(&self.id, self.epoch)
            };
            let reply = self.call(1, &request, |reply| reply.error_code).await;
            if reply.error_code != code::NONE {
                return reply.error_code;
            }
            self.epoch = reply.member_epoch;
            let before = self.owned.clone();
            self.own(given(&reply).unwrap_or(before.clone()));
            topic_partitions = reply.assignment.map(|it| it.topic_partitions).or(topic_partitions);
            if self.owned == before {
                self.commit().await;
                self.pause(Duration::from_millis(reply.heartbeat_interval_ms as u64)).await;
            }
        }
    }

    /// Joins, syncs, and sends heartbeats until it has to join again.
    async fn take_part(&mut self, partitions: i32) -> i16 {
        if self.kind == Kind::Eager {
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
            assignments: deal(&joined, partitions),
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

/// A leader's round robin. A partition that another member still owns goes to nobody until the next generation.
fn deal(joined: &JoinGroupResponse, partitions: i32) -> Vec<SyncGroupRequestAssignment> {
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
