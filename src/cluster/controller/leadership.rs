//! What leaders, replicas and operators may ask about a partition's leadership and ISR.

use std::collections::BTreeMap;
use std::time::Duration;

use super::command::Command;
use super::membership::current;
use super::revision::Revision;
use super::{Controller, Draft, Outcomes, Refusal};
use crate::cluster::metadata::{Image, PartitionState, node_of};
use crate::host::Instant;
use crate::model::{BrokerId, Incarnation, LeaderEpoch, Offset, PartitionId};
use crate::protocol::wire::{choice, message};

/// How long an unclean election waits for live replicas that have not reported their logs.
const REPORT_PATIENCE: Duration = Duration::from_secs(5);
/// How many leaderships go back to their preferred replicas in one tick, since each sends clients for metadata.
const REBALANCED_MAX: usize = 1000;

choice! {
    #[derive(Copy)]
    pub enum Fault {
        /// Its log is whole, but cannot grow.
        Unwritable = 0,
        /// Its log holds a bad batch.
        Damaged = 1,
        /// Its files are gone.
        Lost = 2,
        /// A start has cut off a flawed tail, which may have been acknowledged.
        Torn = 3,
    }

    #[derive(Copy)]
    pub enum Election {
        Preferred = 0,
        Unclean = 1,
    }
}

message! {
    #[derive(Copy, Eq)]
    pub struct Member {
        broker: BrokerId,
        incarnation: Incarnation,
    }

    /// It counts only if the partition is still in the state that it names, and then always raises the revision.
    pub struct IsrChange {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        revision: i32,
        isr: Vec<Member>,
    }

    pub struct ChangeIsr {
        leader: Member,
        changes: Vec<IsrChange>,
    }

    /// Gives the partition an epoch above `current`, unless it has one already or has been deleted.
    pub struct RenewEpoch {
        partition: PartitionId,
        current: LeaderEpoch,
    }

    pub struct StepAside {
        replica: Member,
        faults: Vec<(PartitionId, Fault)>,
    }

    #[derive(Copy)]
    pub struct LogEnd {
        partition: PartitionId,
        /// Of the leaderless state.
        leader_epoch: LeaderEpoch,
        /// Of the last batch, or -1 if there never was one.
        last_epoch: LeaderEpoch,
        end: Offset,
    }

    pub struct ReportLogs {
        replica: Member,
        logs: Vec<LogEnd>,
    }

    pub struct ElectLeaders {
        election: Election,
        partitions: Vec<PartitionId>,
    }
}

impl Member {
    fn check(self, image: &Image) -> Result<(), Refusal> {
        current(image, node_of(self.broker), self.incarnation).map(drop)
    }

    fn is_live(self, image: &Image) -> bool {
        self.check(image).is_ok() && image.is_live(self.broker)
    }
}

impl Command for ChangeIsr {
    type Reply = ();

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<(), Refusal> {
        self.leader.check(draft.image())?;
        let leader = self.leader.broker;
        let changes = self.changes.iter().map(|change| (change.partition, change));
        controller.revise(now, draft, changes, |revision, change| {
            let state = &revision.state;
            if (state.leader, state.leader_epoch, state.revision)
                != (Some(leader), change.leader_epoch, change.revision)
            {
                return;
            }
            revision.is_forced = true;
            for replica in state.replicas.clone().into_iter().filter(|&replica| replica != leader) {
                match change.isr.iter().find(|member| member.broker == replica) {
                    None => revision.leave_isr(replica),
                    Some(member) if member.is_live(revision.image) && !revision.state.isr.contains(&replica) => {
                        revision.state.isr.push(replica);
                    }
                    Some(_) => {}
                }
            }
        });
        Ok(())
    }
}

impl Command for RenewEpoch {
    type Reply = ();

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<(), Refusal> {
        controller.revise(now, draft, [(self.partition, self.current)], |revision, current| {
            revision.raises_epoch = revision.state.leader_epoch <= current;
        });
        Ok(())
    }
}

impl Command for StepAside {
    type Reply = ();

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<(), Refusal> {
        self.replica.check(draft.image())?;
        let replica = self.replica.broker;
        controller.revise(now, draft, self.faults, |revision, fault| {
            let has_peer = revision.has_live_peer_in_sync(replica);
            match fault {
                _ if !revision.state.replicas.contains(&replica) => {}
                Fault::Torn => revision.doubt(replica),
                Fault::Unwritable if has_peer => revision.leave_isr(replica),
                Fault::Damaged | Fault::Lost if has_peer || fault == Fault::Lost => {
                    revision.disqualify(replica);
                    // The leader may be about to admit it, for a log that it no longer has.
                    revision.is_forced = revision.state.leader.is_some();
                }
                _ => {}
            }
        });
        Ok(())
    }
}

/// The logs of a partition's replicas during one time without a leader, in which none of them can grow.
pub(super) struct Reports {
    leader_epoch: LeaderEpoch,
    since: Instant,
    logs: BTreeMap<BrokerId, (Incarnation, (LeaderEpoch, Offset))>,
}

impl Reports {
    pub fn is_about(&self, state: &PartitionState) -> bool {
        state.leader.is_none() && state.leader_epoch == self.leader_epoch
    }

    fn length(&self, image: &Image, broker: BrokerId) -> Option<(LeaderEpoch, Offset)> {
        let &(incarnation, length) = self.logs.get(&broker)?;
        Member { broker, incarnation }.is_live(image).then_some(length)
    }

    /// Whether the broker is live, and has reported since it last started.
    pub fn has(&self, image: &Image, broker: BrokerId) -> bool {
        self.length(image, broker).is_some()
    }

    /// Among equals, the first.
    pub fn longest(&self, image: &Image, among: &[BrokerId]) -> Option<BrokerId> {
        let lengths = among.iter().rev().filter_map(|&broker| Some((broker, self.length(image, broker)?)));
        lengths.max_by_key(|&(_, length)| length).map(|(broker, _)| broker)
    }

    /// Whether an unclean election has heard all that it is going to.
    pub fn is_ripe(&self, now: Instant, image: &Image, replicas: &[BrokerId]) -> bool {
        let is_awaited = |&broker: &BrokerId| image.is_live(broker) && !self.has(image, broker);
        self.longest(image, replicas).is_some()
            && (now >= self.since + REPORT_PATIENCE || !replicas.iter().any(is_awaited))
    }
}

impl Command for ReportLogs {
    type Reply = ();

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<(), Refusal> {
        self.replica.check(draft.image())?;
        let Member { broker, incarnation } = self.replica;
        for log in &self.logs {
            let fresh = || Reports { leader_epoch: log.leader_epoch, since: now, logs: BTreeMap::new() };
            let state = draft.image().partition(log.partition);
            if state.is_some_and(|state| fresh().is_about(state) && state.replicas.contains(&broker)) {
                let reports = controller.reports.entry(log.partition).or_insert_with(fresh);
                if reports.leader_epoch != log.leader_epoch {
                    *reports = fresh();
                }
                reports.logs.insert(broker, (incarnation, (log.last_epoch, log.end)));
            }
        }
        controller.revise(now, draft, self.logs.iter().map(|log| (log.partition, ())), |_, ()| {});
        Ok(())
    }
}

impl Command for ElectLeaders {
    type Reply = Outcomes<()>;

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<Outcomes<()>, Refusal> {
        let mut outcomes = vec![Err(Refusal::UnknownPartition); self.partitions.len()];
        controller.revise(now, draft, self.partitions.into_iter().zip(&mut outcomes), |revision, outcome| {
            *outcome = match self.election {
                Election::Preferred => elect_preferred(revision),
                Election::Unclean if revision.state.leader.is_some() => Err(Refusal::ElectionNotNeeded),
                Election::Unclean => revision.elect_uncleanly().then_some(()).ok_or(Refusal::NoLiveReplica),
            };
        });
        Ok(outcomes)
    }
}

fn elect_preferred(revision: &mut Revision<'_>) -> Result<(), Refusal> {
    let preferred = Some(revision.state.replicas[0]);
    if revision.state.leader == preferred {
        return Err(Refusal::ElectionNotNeeded);
    }
    if revision.first_live(&revision.state.isr) != preferred {
        return Err(Refusal::PreferredUnavailable);
    }
    revision.state.leader = preferred;
    Ok(())
}

impl Controller {
    /// Forgets reports that are out of date, and holds the elections that have waited long enough.
    pub(super) fn review_reports(&mut self, now: Instant, draft: &mut Draft) {
        self.reports.retain(|&id, reports| draft.image().partition(id).is_some_and(|state| reports.is_about(state)));
        self.revise(now, draft, self.reports.keys().map(|&id| (id, ())), |_, ()| {});
    }

    /// Gives leaderships back to the preferred replicas. Returns whether that was all of them.
    pub(super) fn rebalance(&self, now: Instant, draft: &mut Draft) -> bool {
        let mut left = REBALANCED_MAX;
        self.revise_all(now, draft, |revision| {
            if left > 0 && elect_preferred(revision).is_ok() {
                left -= 1;
            }
        });
        left > 0
    }
}
