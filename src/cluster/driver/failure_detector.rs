//! Decides when a node that has stopped answering Raft's heartbeats is fenced, ahead of its session timeout. It reads
//! no clock and does no I/O. `docs/quorum.md` has the rules.
//!
//! Every node runs one. A follower watches only the leader, so that if it takes over, it already knows for how long its
//! predecessor has been silent.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::raft::Timing;
use crate::host::Instant;
use crate::model::NodeId;

/// How long a pause counts towards a node's timeout.
const PAUSE_RETENTION: Duration = Duration::from_secs(600);
/// The pauses kept per node. Beyond this the shortest is dropped.
const PAUSES_MAX: usize = 16;

/// All its instants are on its own clock, which stands still while this process is stalled: the answers of the others
/// may be waiting unread, or they may have had no heartbeat to answer.
pub struct FailureDetector {
    heartbeat_interval: Duration,
    timeout_min: Duration,
    /// A longer silence was an outage, and says nothing about the node's usual pauses.
    pause_max: Duration,
    host_time: Instant,
    clock: Instant,
    leading_since: Option<Instant>,
    /// At most one for each Raft member.
    nodes: BTreeMap<NodeId, Watched>,
}

/// A Raft member other than this node.
#[derive(Clone, Copy)]
pub struct Member {
    pub node: NodeId,
    pub votes: bool,
    pub is_unfenced: bool,
}

struct Watched {
    last_heard: Instant,
    process: Option<u64>,
    /// Whether this silence has been reported.
    is_reported: bool,
    /// The silences after which the same process answered again, each with its end. The longest comes first.
    pauses: Vec<(Duration, Instant)>,
}

impl Watched {
    fn new(now: Instant) -> Self {
        Self { last_heard: now, process: None, is_reported: false, pauses: Vec::new() }
    }

    /// The longest pause does not count, so that one incident does not slow down the next failover.
    fn timeout(&self, min: Duration) -> Duration {
        self.pauses.get(1).map_or(min, |&(pause, _)| min.max(2 * pause))
    }
}

impl FailureDetector {
    pub fn new(now: Instant, timing: Timing, session_timeout: Duration) -> Self {
        Self {
            heartbeat_interval: timing.tick(),
            timeout_min: (timing.election_min + timing.election_max) / 2,
            pause_max: session_timeout,
            host_time: now,
            clock: Instant::default(),
            leading_since: None,
            nodes: BTreeMap::new(),
        }
    }

    /// Call it at least once per heartbeat interval.
    pub fn on_time(&mut self, now: Instant) {
        self.clock = self.clock + self.heartbeat_interval.min(now - self.host_time);
        self.host_time = now;
    }

    /// Any message has arrived from this process of the node.
    pub fn on_heard(&mut self, node: NodeId, process: u64) {
        let Some(watched) = self.nodes.get_mut(&node) else { return };
        let silence = self.clock - watched.last_heard;
        if watched.process == Some(process) && (self.timeout_min / 2..self.pause_max).contains(&silence) {
            let position = watched.pauses.partition_point(|&(pause, _)| pause > silence);
            watched.pauses.insert(position, (silence, self.clock));
            watched.pauses.truncate(PAUSES_MAX);
        }
        (watched.last_heard, watched.process, watched.is_reported) = (self.clock, Some(process), false);
    }

    /// This node is not the leader. While there is none, the previous one stays watched.
    pub fn follow(&mut self, leader: Option<NodeId>) {
        if self.leading_since.take().is_some() {
            self.nodes.clear();
        }
        if let Some(leader) = leader {
            self.nodes.retain(|&node, _| node == leader);
            self.nodes.entry(leader).or_insert_with(|| Watched::new(self.clock));
        }
    }

    /// This node is the leader. Returns the nodes to fence, with their silences. Each silence is reported once.
    pub fn lead(&mut self, members: &[Member]) -> Vec<(NodeId, Duration)> {
        let (now, mut previous) = (self.clock, std::mem::take(&mut self.nodes));
        for Member { node, .. } in members {
            let watched = self.nodes.entry(*node).or_insert_with(|| previous.remove(node).unwrap_or(Watched::new(now)));
            watched.pauses.retain(|&(_, end)| now - end < PAUSE_RETENTION);
        }
        // A predecessor that has merely stepped down had nothing to send, so it gets time to answer.
        let has_sent_heartbeat = now - *self.leading_since.get_or_insert(now) >= self.heartbeat_interval;
        if !has_sent_heartbeat || !self.hears_majority(members) {
            return Vec::new();
        }
        let report = |member: &Member| {
            let watched = self.nodes.get_mut(&member.node)?;
            let silence = now - watched.last_heard;
            let is_new = silence >= watched.timeout(self.timeout_min) && !watched.is_reported;
            watched.is_reported |= is_new;
            is_new.then_some((member.node, silence))
        };
        members.iter().filter(|member| member.is_unfenced).filter_map(report).collect()
    }

    /// If most of the voters, or most of the voters and brokers, are silent, the fault is more likely this node's.
    fn hears_majority(&self, members: &[Member]) -> bool {
        let is_heard = |member: &&Member| self.clock - self.nodes[&member.node].last_heard < self.timeout_min / 2;
        let hears_most = |counts: &dyn Fn(&&Member) -> bool| {
            let among = || members.iter().filter(counts);
            2 * (1 + among().filter(is_heard).count()) > 1 + among().count()
        };
        hears_most(&|member| member.votes) && hears_most(&|member| member.votes || member.is_unfenced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(200);

    /// Node 1, with the default timeouts.
    struct Fixture {
        detector: FailureDetector,
        now: Instant,
        members: Vec<Member>,
        process: u64,
    }

    impl Fixture {
        fn new(voters: &[i32], observers: &[i32]) -> Self {
            let timing = Timing { election_min: 5 * TICK, election_max: 10 * TICK };
            let member = |&id: &i32| Member { node: NodeId(id), votes: voters.contains(&id), is_unfenced: true };
            let members = voters.iter().chain(observers).map(member).collect();
            let now = Instant::default();
            Self { detector: FailureDetector::new(now, timing, 45 * TICK), now, members, process: 0 }
        }

        fn advance(&mut self, span: Duration) {
            self.now = self.now + span;
            self.detector.on_time(self.now);
        }

        /// Leads for `ticks`, while all but `silent` answer. Returns each node to fence, and at which tick.
        fn lead(&mut self, ticks: u32, silent: &[i32]) -> Vec<(i32, u32)> {
            let mut fenced = Vec::new();
            for tick in 1..=ticks {
                self.advance(TICK);
                fenced.extend(self.detector.lead(&self.members).into_iter().map(|(node, _)| (node.0, tick)));
                let answering = self.members.iter().filter(|member| !silent.contains(&member.node.0));
                answering.for_each(|member| self.detector.on_heard(member.node, self.process));
            }
            fenced
        }

        /// Whether node 3 is fenced for a pause of this length.
        fn pause(&mut self, ticks: u32) -> bool {
            self.lead(5, &[]);
            let is_fenced = !self.lead(ticks, &[3]).is_empty();
            self.lead(5, &[]);
            is_fenced
        }
    }

    #[test]
    fn a_silent_node_is_reported_once_after_eight_heartbeats() {
        let mut fixture = Fixture::new(&[2, 3], &[4, 5]);
        assert_eq!(fixture.lead(100, &[]), []);
        assert_eq!(fixture.lead(100, &[3, 4]), [(3, 8), (4, 8)]);
    }

    #[test]
    fn the_controllers_own_stall_is_nobodys_silence() {
        let mut fixture = Fixture::new(&[2, 3], &[]);
        fixture.lead(5, &[]);
        fixture.advance(100 * TICK);
        assert_eq!(fixture.lead(7, &[3]), [(3, 7)]);
    }

    #[test]
    fn a_controller_that_hears_no_majority_fences_nobody() {
        assert_eq!(Fixture::new(&[2, 3], &[4, 5, 6, 7]).lead(100, &[2, 3]), []);
        assert_eq!(Fixture::new(&[], &[2, 3, 4]).lead(100, &[2, 3]), []);
        assert_eq!(Fixture::new(&[], &[2, 3, 4]).lead(100, &[2]).len(), 1);
    }

    #[test]
    fn a_new_leader_counts_the_silence_of_its_predecessor_but_lets_it_answer() {
        for (silent, fenced) in [(&[2][..], &[(2, 2)][..]), (&[], &[])] {
            let mut fixture = Fixture::new(&[2, 3], &[]);
            fixture.detector.follow(Some(NodeId(2)));
            for _ in 0..8 {
                fixture.advance(TICK);
                fixture.detector.follow(None);
            }
            assert_eq!(fixture.lead(20, silent), fenced);
        }
    }

    #[test]
    fn recurring_pauses_raise_the_timeout_of_that_node_for_ten_minutes() {
        let mut fixture = Fixture::new(&[2, 3], &[]);
        assert_eq!([15, 15, 15, 25].map(|ticks| fixture.pause(ticks)), [true, true, false, false]);
        assert_eq!(fixture.lead(8, &[2]), [(2, 8)]);
        fixture.lead(3000, &[]);
        assert!(fixture.pause(8));
    }

    #[test]
    fn short_pauses_raise_the_timeout_before_any_false_alarm() {
        let mut fixture = Fixture::new(&[2, 3], &[]);
        assert_eq!([5, 5, 10, 10, 20].map(|ticks| fixture.pause(ticks)), [false; 5]);
    }

    #[test]
    fn outages_and_restarts_do_not_raise_the_timeout() {
        let mut fixture = Fixture::new(&[2, 3], &[]);
        for _ in 0..3 {
            assert!(fixture.pause(50));
            assert_eq!(fixture.lead(15, &[3]), [(3, 8)]);
            fixture.process += 1;
        }
    }
}
