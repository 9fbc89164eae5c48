//! Three members without a network or a disk, so that a test controls which messages arrive and when a write completes.

pub mod fuzz;

use super::*;
use crate::cluster::raft::{Address, Peer};
use crate::model::NodeId;

const SECOND: Duration = Duration::from_secs(1);

struct Trio {
    members: Vec<RaftMember>,
    now: Instant,
    /// The index of a member whose writes never complete.
    stuck: Option<usize>,
}

impl Trio {
    /// The first member leads.
    fn new() -> Self {
        let (now, timing) = (Instant::default(), Timing { election_min: SECOND, election_max: 2 * SECOND });
        let address = |id| Address { host: "host".into(), port: id as u16 };
        let peer = |id| Peer { node: NodeId(id as i32), raft_id: id, address: address(id), ..Peer::default() };
        let mut members = Vec::from_iter((1..=3).map(|id| RaftMember::new(id, RaftLog::default(), timing, id, now)));
        for member in &mut members {
            member.bootstrap(Membership::from_initial_voters((1..=3).map(peer).collect()), Bytes::new());
            let frame = member.take_write(now).unwrap();
            member.on_written(now, frame);
        }
        let mut trio = Self { members, now, stuck: None };
        trio.run_for(SECOND, |_| {});
        assert!(trio.members[0].active_term().is_some());
        trio
    }

    fn run_for(&mut self, span: Duration, mut intercept: impl FnMut(&mut Message)) {
        let end = self.now + span;
        while self.now < end {
            self.now = self.now + SECOND / 50;
            for index in 0..3 {
                let member = &mut self.members[index];
                member.on_time(self.now);
                if let Some(frame) = (self.stuck != Some(index)).then(|| member.take_write(self.now)).flatten() {
                    member.on_written(self.now, frame);
                }
                for mut message in member.take_messages() {
                    let to = message.to as usize - 1;
                    intercept(&mut message);
                    self.members[to].step(self.now, index as u64 + 1, message);
                }
            }
        }
    }
}

#[test]
fn a_follower_with_a_slow_disk_answers_heartbeats_but_acknowledges_no_entries() {
    let mut trio = Trio::new();
    let term = trio.members[0].term();
    trio.stuck = Some(1);
    let proposed = trio.members[0].propose(trio.now, "a".into()).unwrap();
    trio.run_for(10 * SECOND, |message| message.to = if message.to == 3 { 0 } else { message.to });
    assert_eq!(trio.members[0].active_term(), Some(term));
    assert!(trio.members[0].applied().index < proposed.index);
    trio.stuck = None;
    trio.run_for(SECOND, |_| {});
    assert!(trio.members.iter().all(|member| member.applied() == proposed));
}

#[test]
fn a_leader_whose_write_hangs_lets_another_lead() {
    let mut trio = Trio::new();
    let proposed = trio.members[0].propose(trio.now, "a".into()).unwrap();
    trio.members[0].take_write(trio.now).unwrap();
    trio.stuck = Some(0);
    trio.run_for(3 * SECOND, |_| {});
    assert_eq!((trio.members[0].active_term(), trio.members[1].applied()), (Some(proposed.term), proposed));
    trio.run_for(2 * SECOND, |_| {});
    assert!(trio.members[1..].iter().any(|member| member.active_term().is_some()));
    assert!(trio.members[0].is_disk_stalled(trio.now));
}

#[test]
fn a_malformed_message_counts_as_lost() {
    let mutations: [fn(&mut Message); 8] = [
        |message| message.kind = 99,
        |message| message.term = 0,
        |message| message.term = u64::MAX,
        |message| (message.index, message.log_term, message.commit) = (1000, 0, 1000),
        |message| message.entries.push(RaftEntry { term: message.term, index: 1000, ..RaftEntry::default() }),
        |message| message.entries.iter_mut().for_each(|entry| entry.term = 0),
        |message| message.entries.iter_mut().for_each(|entry| entry.membership.members.push(Peer::default())),
        |message| message.kind = 8,
    ];
    for mutate in mutations {
        let mut trio = Trio::new();
        let proposed = trio.members[0].propose(trio.now, "a".into()).unwrap();
        trio.run_for(SECOND / 2, mutate);
        assert!(trio.members.iter().all(|member| member.applied().index < proposed.index));
        trio.run_for(SECOND, |_| {});
        assert!(trio.members.iter().all(|member| member.applied() == proposed));
    }
}
