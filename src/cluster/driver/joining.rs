//! How a node finds its cluster and is taken in, and how a cluster is founded.
//!
//! Only the configured voter with the lowest id founds, and only when every other has just told it that its folders
//! are empty. The founding names their Raft ids, and they copy it from whoever has it. So a crash at any point leads
//! to the same cluster or to none yet, and while one voter remembers a cluster there is no second.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::dial::Found;
use super::link::Link;
use super::protocol::{Directions, Errand, Mismatch, Seek, are_at_odds};
use super::{Failure, Seat};
use crate::cluster::controller::Refusal;
use crate::cluster::metadata::{self, Record};
use crate::cluster::raft::{Address, Admission, Peer, Roster};
use crate::model::{NodeId, Uuid};

/// A start that waits says so after the first of these, and then after each of the second.
const FIRST_REPORT: Duration = Duration::from_secs(3);
const REPORT_PAUSE: Duration = Duration::from_secs(10);

impl Seat {
    /// Waits until the node is a member, and its image has all that was committed before the call.
    pub async fn catch_up(self: &Rc<Self>) -> Result<Result<(), Refusal>, Failure> {
        let refused = async {
            self.changed.until(|| self.refusal().is_some()).await;
            Err(self.refusal().expect("we have waited for it"))
        };
        let ask = async {
            // It needs nobody, but may have been pointed at another cluster.
            if self.is_sole_voter() {
                let is_tried = |found: &Found| !matches!(found, Found::NothingYet);
                self.changed.until(|| self.targets.found.borrow().values().all(is_tried)).await;
            }
            loop {
                match self.fetch::<()>(Errand::CatchUp).await {
                    Err(Refusal::Unavailable) => {}
                    outcome => return Ok(outcome),
                }
            }
        };
        let waiting = future::or(self.found_if_alone(), self.report_waiting());
        let outcome = future::or(refused, future::or(ask, waiting)).await;
        if matches!(outcome, Ok(Ok(()))) {
            self.has_caught_up.set(true);
        }
        outcome.inspect(|_| self.warn_of_outdated_settings())
    }

    /// The settings may know this node by a name that only a dial shows to be its own. It never completes.
    async fn found_if_alone<T>(self: &Rc<Self>) -> T {
        let (seeds, cluster) = (self.seeds(), &self.config.cluster);
        if cluster.is_controller && !seeds.is_empty() && cluster.voters.is_empty() {
            let is_myself =
                |seed| matches!(self.targets.found.borrow().get(seed), Some(Found::Mismatch(Mismatch::Myself)));
            self.changed.until(|| seeds.iter().all(is_myself)).await;
            if self.cluster_id() == Uuid::ZERO {
                self.found(self.host.random_uuid(), vec![self.me.clone()]);
            }
        }
        future::pending().await
    }

    fn warn_of_outdated_settings(&self) {
        let voters: Vec<_> = self.member.borrow().roster().voters().map(|peer| peer.node).collect();
        if self.config.cluster.is_alone && voters.iter().any(|&voter| voter != self.me.node) {
            tracing::warn!(
                "the quorum has other voters now; name them in controller.quorum.bootstrap.servers, or this node \
                 founds a second cluster if it is ever wiped"
            );
        }
        for absent in self.configured().into_iter().filter(|id| !voters.contains(id)) {
            tracing::warn!(
                "node {absent} is in controller.quorum.voters but has no vote; unless it is replacing its former self, \
                 give it one with kafka-metadata-quorum.sh add-controller"
            );
        }
    }

    /// One node's word is not enough, because it may be that one which is wrong.
    fn refusal(&self) -> Option<Failure> {
        let (seeds, found) = (self.seeds(), self.targets.found.borrow());
        let mismatches = || {
            found.iter().filter_map(|(address, found)| match found {
                Found::Mismatch(mismatch) => Some((address, *mismatch)),
                _ => None,
            })
        };
        let of_seeds = mismatches().filter(|(address, _)| seeds.contains(address));
        let (myself, others): (Vec<_>, Vec<_>) = of_seeds.partition(|(_, mismatch)| *mismatch == Mismatch::Myself);
        let by_majority = others.first().copied().filter(|_| 2 * others.len() > seeds.len() - myself.len());
        let (address, mismatch) = by_majority.or(mismatches().find(|(_, mismatch)| *mismatch == Mismatch::Twin))?;
        Some(Failure::Refused(format!("cannot join the controller at {address}: {mismatch}")))
    }

    async fn report_waiting<T>(&self) -> T {
        self.host.sleep(FIRST_REPORT).await;
        loop {
            tracing::warn!("{}", self.whom_it_waits_for());
            self.host.sleep(REPORT_PAUSE).await;
        }
    }

    pub fn whom_it_waits_for(&self) -> String {
        let describe = |(address, found): (&Address, &Found)| match found {
            Found::NothingYet => format!("{address} has not answered"),
            Found::Error(error) => format!("{address}: {error}"),
            Found::Mismatch(mismatch) => format!("{address}: {mismatch}"),
            Found::Node(link, said) => {
                let state = match said.cluster {
                    Uuid::ZERO if said.configured != self.configured() => "is empty, and lists other voters",
                    Uuid::ZERO => "is empty",
                    _ if said.roster.votes(link.peer.raft_id) => "is up",
                    _ => "is up, but has no vote",
                };
                format!("{address} (node {}) {state}", link.peer.node)
            }
        };
        let what = match self.cluster_id() {
            Uuid::ZERO if self.configured().is_empty() => {
                "a cluster to join (to found one, its first start needs controller.quorum.voters)".into()
            }
            Uuid::ZERO => "a cluster to join, or for all of controller.quorum.voters to found one".into(),
            cluster => format!("a majority of the voters of cluster {cluster}"),
        };
        let found = self.targets.found.borrow();
        let others = found.iter().filter(|(_, found)| !matches!(found, Found::Mismatch(Mismatch::Myself)));
        format!("waiting for {what}: {}", Vec::from_iter(others.map(describe)).join("; "))
    }

    fn configured(&self) -> Vec<NodeId> {
        let mut ids: Vec<_> = self.config.cluster.voters.iter().map(|voter| voter.id).collect();
        ids.sort_unstable();
        ids
    }

    /// Whether it knows no leader, or the roster has its address wrong.
    pub(super) fn is_seeking(&self) -> bool {
        let member = self.member.borrow();
        member.leader().is_none() || member.roster().member(member.id()).is_some_and(|me| me.address != self.me.address)
    }

    pub(super) fn seek_everywhere(self: &Rc<Self>) {
        self.links.open().iter().for_each(|link| self.seek(link));
        self.with_member(|member, now| member.admit(now, self.me.clone()));
    }

    /// Tells the others that this node has come to have a log, or has lost its leader.
    pub(super) fn announce(&self) {
        for link in self.links.open() {
            link.send(&self.directions(Admission::Open));
            self.seek(&link);
        }
    }

    pub(super) fn seek(&self, link: &Link) {
        let (member, address) = (self.member.borrow(), self.me.address.clone());
        let patience = self.timing.election_min + self.timing.election_max;
        let is_last_try = self.targets.taken_since.get().is_some_and(|since| self.host.now() - since > patience);
        link.send(&Seek {
            cluster: self.cluster_id(),
            address,
            term: member.term(),
            leads: member.leads(),
            is_last_try,
        });
        link.expect_answer(self.host.now());
    }

    pub(super) fn on_seek(self: &Rc<Self>, link: &Link, seek: Seek) {
        if are_at_odds(seek.cluster, self.cluster_id()) {
            return link.close();
        }
        let (node, raft_id) = (link.peer.node, link.peer.raft_id);
        let admission = self.with_member(|member, now| {
            if !seek.leads {
                member.on_not_leading(now, raft_id, seek.term);
            }
            member.admit(now, Peer { node, raft_id, address: seek.address, ..Peer::default() })
        });
        link.send(&Directions { is_last_try: seek.is_last_try, ..self.directions(admission) });
    }

    fn directions(&self, admission: Admission) -> Directions {
        let member = self.member.borrow();
        let roster =
            Roster { members: member.roster().voters().cloned().collect(), founders: member.roster().founders.clone() };
        Directions { cluster: self.cluster_id(), configured: self.configured(), roster, admission, is_last_try: false }
    }

    /// Only a node that we have dialled is believed.
    pub(super) fn on_directions(self: &Rc<Self>, link: &Rc<Link>, said: Directions) {
        if are_at_odds(said.cluster, self.cluster_id()) || !(said.roster.is_empty() || said.roster.is_sound()) {
            return link.close();
        }
        let Some(address) = &link.dialled else { return };
        self.heed(said.admission, said.is_last_try);
        if said.cluster != Uuid::ZERO {
            self.rumoured_cluster.set(said.cluster);
            if !said.roster.is_empty() && said.roster.founders.iter().any(|peer| peer.raft_id == self.me.raft_id) {
                self.found(said.cluster, said.roster.founders.clone());
            }
        }
        self.targets.note(address, Found::Node(link.clone(), said));
        if let Some(founders) = self.founders() {
            self.found(self.host.random_uuid(), founders);
        }
        self.dial_targets();
        self.changed.notify();
    }

    /// A node that has just died still counts as alive for a moment, so its successor is not put off at once, nor by
    /// an early answer that comes late.
    fn heed(&self, admission: Admission, is_last_try: bool) {
        let (now, since) = (self.host.now(), &self.targets.taken_since);
        match admission {
            Admission::Open if self.leadership().is_some() => since.set(None),
            Admission::Open => {}
            Admission::Full => self.fail(Failure::Full),
            Admission::Taken if is_last_try => self.fail(Failure::Taken(self.me.node)),
            Admission::Taken => since.set(since.get().or(Some(now))),
        }
    }

    /// All configured voters, if it is for this node to found their cluster now.
    fn founders(&self) -> Option<Vec<Peer>> {
        let (configured, found) = (self.configured(), self.targets.found.borrow());
        if self.cluster_id() != Uuid::ZERO || configured.len() < 2 || configured[0] != self.me.node {
            return None;
        }
        let founder = |voter: &crate::config::Voter| {
            let address = Address { host: voter.host.clone(), port: voter.port };
            match found.get(&address) {
                _ if voter.id == self.me.node => Some(self.me.clone()),
                Some(Found::Node(link, said)) if link.peer.node == voter.id && said.configured == configured => {
                    Some(Peer { node: voter.id, raft_id: link.peer.raft_id, address, ..Peer::default() })
                }
                _ => None,
            }
        };
        self.config.cluster.voters.iter().map(founder).collect()
    }

    /// It does nothing if the node has a log.
    pub(super) fn found(self: &Rc<Self>, cluster: Uuid, founders: Vec<Peer>) {
        let roster = Roster::founded_by(founders);
        if roster.is_sound() {
            self.with_member(|member, _| member.found(roster, metadata::encode([Record::Cluster(cluster)])));
        }
    }
}
