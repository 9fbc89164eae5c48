//! Seeded runs in which members join, leave, die and return during rebalances, while the node crashes and its disk
//! fails. The [`OwnershipChecker`] checks safety throughout, and the run finally checks that the group stabilizes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::member::{MemberProtocol, OwnershipChecker, SimMember};
use super::*;
use crate::host::Signal;
use crate::testing::sim::{World, for_seeds};

const PARTITIONS: i32 = 7;
const SLOTS: usize = 6;
const EVENTS: usize = 40;

/// Stops one instance of a member.
#[derive(Default)]
struct MemberControl {
    stop: Signal,
    sends_leave: Cell<bool>,
}

struct ChurnRun {
    server: Server,
    checker: Rc<RefCell<OwnershipChecker>>,
    kinds: Vec<MemberProtocol>,
    /// The members in odd slots are static.
    slots: [Option<Rc<MemberControl>>; SLOTS],
    rng: fastrand::Rng,
}

impl ChurnRun {
    fn slot(&mut self, slot: usize) {
        let (is_static, control) = (slot % 2 == 1, Rc::new(MemberControl::default()));
        let name = if is_static { format!("static-{slot}") } else { format!("dynamic-{}", self.rng.u64(..)) };
        let kind = self.kinds[self.rng.usize(..self.kinds.len())];
        let mut member = SimMember::new(&self.server.world, &self.checker, kind, name, is_static);
        self.slots[slot] = Some(control.clone());
        self.server.host().spawn(async move {
            future::or(control.stop.wait(), member.work(PARTITIONS)).await;
            if control.sends_leave.get() {
                member.leave().await;
            }
        });
    }

    async fn pause_up_to(&mut self, span: Duration) {
        self.server.pause(span.mul_f64(self.rng.f64())).await;
    }

    async fn check_commits(&self) {
        let acknowledged = self.checker.borrow().acknowledged.clone();
        for (partition, found) in (0..).zip(self.server.coordinator().await.committed(PARTITIONS).await) {
            let least = acknowledged.get(&partition).copied().unwrap_or(-1);
            assert!(
                (least..=self.checker.borrow().last_offset).contains(&found),
                "{partition} is at {found}, not {least}"
            );
        }
    }

    async fn crash(&mut self) {
        // The disk is idle most of the time, so time the crash to follow a write.
        let (writes, host) = (self.server.machine.stats().writes, self.server.host());
        let deadline = host.now() + SECOND / 2;
        while self.server.machine.stats().writes == writes && host.now() < deadline {
            self.pause_up_to(SECOND / 200).await;
        }
        let is_synced = self.server.config.topic_defaults.flush_messages == 1;
        if is_synced {
            self.server.cut_power()
        } else {
            self.server.kill()
        }
        self.server.config.cores = Some(self.rng.u16(1..=3));
        self.pause_up_to(SECOND).await;
        self.server.start().await;
        self.check_commits().await;
    }

    async fn event(&mut self) {
        match self.rng.usize(..SLOTS + 2) {
            SLOTS => self.crash().await,
            slot @ ..SLOTS => match self.slots[slot].take() {
                None => self.slot(slot),
                Some(control) => {
                    control.sends_leave.set(self.rng.bool());
                    control.stop.notify();
                }
            },
            _ if self.rng.u8(..3) == 0 => {
                self.server.machine.fail_writes(true);
                self.pause_up_to(SECOND).await;
                self.server.machine.fail_writes(false);
                self.server.pause(2 * SECOND).await;
                if self.server.halted().is_some() {
                    self.server.crash_and_restart().await;
                }
            }
            _ => self.pause_up_to(8 * SECOND).await,
        }
        let longest = [SECOND / 50, 2 * SECOND][self.rng.usize(..2)];
        self.pause_up_to(longest).await;
    }

    async fn check_stabilizes(&mut self) {
        if self.slots.iter().all(Option::is_none) {
            self.slot(0);
        }
        self.server.pause(30 * SECOND).await;
        let mut loads = std::collections::BTreeMap::<String, usize>::new();
        self.checker.borrow().owners.values().for_each(|owner| *loads.entry(owner.clone()).or_default() += 1);
        assert_eq!(loads.values().sum::<usize>(), PARTITIONS as usize, "every partition is owned: {loads:?}");
        assert_eq!(loads.len(), self.slots.iter().flatten().count(), "every member has work: {loads:?}");
        assert!(self.server.coordinator().await.listed().await[0].ends_with("Stable"));
        self.crash().await;
    }
}

fn churn(kinds: impl Fn(u64) -> Vec<MemberProtocol> + Sync) {
    for_seeds(0..24, |seed| {
        let settings = [
            "offsets.topic.num.partitions=2",
            "group.initial.rebalance.delay.ms=300",
            "group.consumer.min.session.timeout.ms=6000",
            "group.consumer.session.timeout.ms=6000",
            "group.consumer.min.heartbeat.interval.ms=1000",
            "group.consumer.heartbeat.interval.ms=1000",
            // These make coordinators load partly compacted logs.
            "log.roll.ms=5000",
            "log.cleaner.backoff.ms=3000",
            if seed % 3 == 0 { "log.flush.interval.messages=1" } else { "log.flush.interval.messages=1000" },
        ];
        let world = World::new(seed);
        let (server, rng) = (Server::new(&world, &settings), world.rng());
        let mut run = ChurnRun { server, checker: Rc::default(), kinds: kinds(seed), slots: Default::default(), rng };
        world.run(async {
            run.server.start().await;
            run.server.create(TOPIC, PARTITIONS, &[]).await;
            // An empty group without offsets is deleted, and its generations would restart.
            assert_eq!(run.server.coordinator().await.commit("", -1, 0, 0).await, code::NONE);
            for _ in 0..EVENTS {
                run.event().await;
            }
            run.check_stabilizes().await;
            run.slots.iter().flatten().for_each(|control| control.stop.notify());
            run.server.pause(SECOND).await;
        });
        assert_eq!(run.checker.borrow().acknowledged.len(), PARTITIONS as usize);
    });
}

fn classic(seed: u64) -> MemberProtocol {
    [MemberProtocol::Eager, MemberProtocol::Cooperative][seed as usize % 2]
}

#[test]
fn classic_members_never_share_a_partition_and_settle() {
    churn(|seed| vec![classic(seed)]);
}

#[test]
fn kip_848_members_never_share_a_partition_and_settle() {
    churn(|_| vec![MemberProtocol::Consumer("uniform"), MemberProtocol::Consumer("range")]);
}

#[test]
fn members_of_both_protocols_never_share_a_partition_and_settle() {
    churn(|seed| vec![classic(seed), classic(seed), MemberProtocol::Consumer("uniform")]);
}

#[test]
fn two_hundred_members_settle_within_two_heartbeats_and_a_few_records_each() {
    for assignor in ["uniform", "range"] {
        crate::testing::scenarios::scenario(
            &["offsets.topic.num.partitions=1", "core.memory.bytes=536870912"],
            async |server| {
                server.create(TOPIC, 2000, &[]).await;
                let checker = Rc::default();
                let work = async |number: u32| {
                    let mut member = SimMember::new(
                        &server.world,
                        &checker,
                        MemberProtocol::Consumer(assignor),
                        number.to_string(),
                        false,
                    );
                    member.commits = false;
                    server.pause(number * SECOND / 100).await;
                    member.work(2000).await;
                };
                let check = async {
                    server.pause(2 * SECOND + 10 * SECOND).await;
                    let mut owners: Vec<_> = checker.borrow().owners.values().cloned().collect();
                    owners.sort();
                    assert!(owners.chunk_by(|one, next| one == next).map(<[_]>::len).eq([10; 200]));
                    let records = server.group_records().await;
                    assert!(records < 10 * 200, "{records} records");
                };
                future::or(check, async { drop(futures_util::future::join_all((0..200).map(work)).await) }).await;
            },
        );
    }
}
