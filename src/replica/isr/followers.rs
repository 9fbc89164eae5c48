//! A leader's view of its followers under one epoch: the high watermark, and the changes of the ISR to ask for.

use std::time::Duration;

use smallvec::SmallVec;

use crate::cluster::metadata::PartitionState;
use crate::host::Instant;
use crate::model::{BrokerId, Incarnation, Offset};

/// A follower that is no further behind than this is waited for, so that it can reach a high watermark that moves.
const JOINING_LAG: Duration = Duration::from_secs(1);

/// What a follower holds of the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub incarnation: Incarnation,
    pub start: Offset,
    pub written: Offset,
}

/// An ISR that the controller is asked for. It raises the revision whether or not it agrees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub revision: i32,
    /// Those that are new come with the incarnation that has caught up.
    pub followers: Vec<(BrokerId, Option<Incarnation>)>,
}

/// The high watermark waits for all but the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Out,
    /// Out, but the controller counts on what it holds (KIP-966).
    Eligible,
    Joining,
    /// The controller may have admitted it already.
    Proposed,
    InSync,
}

struct Follower {
    broker: BrokerId,
    standing: Standing,
    /// What the metadata says, to which a follower returns that gives up joining.
    listed: Standing,
    /// Unknown until its log has been matched with the leader's, and again when the connection is lost.
    place: Option<Place>,
    /// Its disk refuses writes or holds damage, so there is no use in waiting for it.
    is_unfit: bool,
    /// The last time at which the leader had nothing that the follower lacks now.
    caught_up: Option<Instant>,
    /// Where the leader's log ended at some time, which the follower has yet to reach.
    goal: Option<(Offset, Instant)>,
}

impl Follower {
    fn measure(&mut self, now: Instant, end: Offset) {
        let Some(Place { written, .. }) = self.place else { return };
        if written >= end {
            (self.caught_up, self.goal) = (Some(now), None);
        } else if self.goal.is_none_or(|(goal, _)| written >= goal) {
            self.caught_up = self.caught_up.max(self.goal.replace((end, now)).map(|(_, since)| since));
        }
    }

    fn is_within(&self, now: Instant, lag: Duration) -> bool {
        !self.is_unfit && self.caught_up.is_some_and(|since| now - since <= lag)
    }

    fn written(&self) -> Offset {
        self.place.map_or(Offset(0), |place| place.written)
    }
}

pub struct Followers {
    all: SmallVec<[Follower; 2]>,
    /// An earlier leader may have committed anything below it.
    epoch_start: Offset,
    revision: i32,
    has_enough: bool,
    proposal: Option<Proposal>,
}

impl Followers {
    pub fn new(epoch_start: Offset) -> Self {
        Self { all: SmallVec::new(), epoch_start, revision: -1, has_enough: false, proposal: None }
    }

    /// Takes in what the controller has committed. `min_in_sync` is the topic's `min.insync.replicas`.
    pub fn on_state(&mut self, now: Instant, state: &PartitionState, min_in_sync: usize) {
        // An eligible replica holds all that is committed only for as long as nothing more is.
        self.has_enough = state.isr.len() >= min_in_sync.min(state.replicas.len())
            && state.eligible.is_empty()
            && state.last_eligible.is_empty();
        if std::mem::replace(&mut self.revision, state.revision) == state.revision {
            return;
        }
        self.proposal = None;
        self.all.retain(|follower| state.replicas.contains(&follower.broker));
        for &broker in state.replicas.iter().filter(|&&broker| Some(broker) != state.leader) {
            let listed = if state.isr.contains(&broker) {
                Standing::InSync
            } else if state.eligible.contains(&broker) || state.last_eligible.contains(&broker) {
                Standing::Eligible
            } else {
                Standing::Out
            };
            if let Some(known) = self.find(broker) {
                (known.standing, known.listed) = (listed, listed);
            } else {
                let caught_up = (listed == Standing::InSync).then_some(now);
                let (place, goal) = (None, None);
                self.all.push(Follower { broker, standing: listed, listed, place, is_unfit: false, caught_up, goal });
            }
        }
    }

    fn find(&mut self, broker: BrokerId) -> Option<&mut Follower> {
        self.all.iter_mut().find(|follower| follower.broker == broker)
    }

    fn standing_of(&self, broker: BrokerId) -> Option<Standing> {
        self.all.iter().find(|follower| follower.broker == broker).map(|follower| follower.standing)
    }

    pub fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        self.all.iter().map(|follower| follower.broker)
    }

    /// How many the metadata has in the ISR.
    pub fn listed_in_sync(&self) -> u64 {
        self.all.iter().filter(|follower| follower.listed == Standing::InSync).count() as u64
    }

    pub fn revision(&self) -> i32 {
        self.revision
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// For a leader whose log was still being cut when its epoch began.
    pub fn begin_at(&mut self, epoch_start: Offset) {
        self.epoch_start = epoch_start;
    }

    /// Whether enough replicas are in sync to commit anything.
    pub fn has_enough(&self) -> bool {
        self.has_enough
    }

    /// Whether every follower that could be elected still follows. If not, one of them may lead without our knowing.
    pub fn are_in_touch(&self) -> bool {
        self.all.iter().all(|it| it.standing < Standing::Proposed || it.place.is_some())
    }

    pub fn is_awaited(&self, broker: BrokerId) -> bool {
        self.standing_of(broker) >= Some(Standing::Joining)
    }

    /// Whether no election can count on what the follower holds, so that it may drop committed records.
    pub fn is_dispensable(&self, broker: BrokerId) -> bool {
        self.standing_of(broker) == Some(Standing::Out)
    }

    /// `end` is that of the leader's log.
    pub fn on_place(&mut self, now: Instant, broker: BrokerId, place: Place, end: Offset) {
        if let Some(follower) = self.find(broker) {
            (follower.place, follower.is_unfit) = (Some(place), false);
            follower.measure(now, end);
        }
    }

    pub fn on_lost(&mut self, broker: BrokerId, is_unfit: bool) {
        if let Some(follower) = self.find(broker) {
            (follower.place, follower.goal) = (None, None);
            follower.is_unfit |= is_unfit;
            if follower.standing <= Standing::Joining {
                (follower.standing, follower.caught_up) = (follower.listed, None);
            }
        }
    }

    /// How far the high watermark may rise, given how far the leader has `written`.
    pub fn committable(&self, written: Offset) -> Offset {
        let awaited = self.all.iter().filter(|follower| follower.standing >= Standing::Joining);
        if self.has_enough { awaited.map(Follower::written).fold(written, Offset::min) } else { Offset(0) }
    }

    /// What every replica is known to hold, in sync or not.
    pub fn everywhere(&self, written: Offset) -> Offset {
        self.all.iter().map(Follower::written).fold(written, Offset::min)
    }

    /// The followers in the ISR whose places are known.
    pub fn in_sync(&self) -> impl Iterator<Item = (BrokerId, Place)> {
        self.all.iter().filter(|it| it.standing == Standing::InSync).filter_map(|it| Some((it.broker, it.place?)))
    }

    /// Whether every follower that might be elected, or is in touch, has deleted the records below `start`.
    pub fn have_deleted_before(&self, start: Offset) -> bool {
        self.all.iter().all(|it| it.place.map_or(it.standing < Standing::Proposed, |place| place.start >= start))
    }

    /// Looks for followers that have fallen behind or caught up. A proposal is returned until the revision rises.
    pub fn review(
        &mut self,
        now: Instant,
        lag_max: Duration,
        (high_watermark, end): (Offset, Offset),
        is_live: impl Fn(BrokerId, Incarnation) -> bool,
    ) -> Option<&Proposal> {
        for follower in &mut self.all {
            follower.measure(now, end);
            if follower.standing <= Standing::Joining {
                let is_close = follower.is_within(now, JOINING_LAG.min(lag_max));
                let may_join = is_close && follower.place.is_some_and(|it| is_live(follower.broker, it.incarnation));
                follower.standing = if may_join { Standing::Joining } else { follower.listed };
            }
        }
        if self.proposal.is_none() {
            self.proposal = self.propose(now, lag_max, high_watermark.max(self.epoch_start));
        }
        self.proposal.as_ref()
    }

    fn propose(&mut self, now: Instant, lag_max: Duration, committed: Offset) -> Option<Proposal> {
        let enters = |it: &Follower| it.standing == Standing::Joining && it.written() >= committed;
        let leaves = |it: &Follower| it.standing == Standing::InSync && !it.is_within(now, lag_max);
        if !self.all.iter().any(|follower| enters(follower) || leaves(follower)) {
            return None;
        }
        let mut followers = Vec::new();
        for follower in &mut self.all {
            if enters(follower) {
                follower.standing = Standing::Proposed;
                followers.push((follower.broker, follower.place.map(|place| place.incarnation)));
            } else if follower.standing == Standing::InSync && !leaves(follower) {
                followers.push((follower.broker, None));
            }
        }
        Some(Proposal { revision: self.revision, followers })
    }
}
