//! Three members without a network or a disk, so that a test decides what arrives and when a write ends.

pub mod fuzz;

use super::*;
use crate::cluster::raft::{Address, Peer};
use crate::model::NodeId;

const SECOND: Duration = Duration::from_secs(1);

struct Trio {
    members: Vec<Member>,
    now: Instant,
    /// The place of a member whose writes do not end.
    stuck: Option<usize>,
}

impl Trio {
    /// The first member leads.
    fn new() -> Self {
        let (now, timing) = (Instant::default(), Timing { election_min: SECOND, election_max: 2 * SECOND });
        let address = |id| Address { host: "host".into(), port: id as u16 };
        let peer = |id| Peer { node: NodeId(id as i32), raft_id: id, address: address(id), ..Peer::default() };
        let mut members = Vec::from_iter((1..=3).map(|id| Member::new(id, Log::default(), timing, id, now)));
        for member in &mut members {
            member.found(Roster::founded_by((1..=3).map(peer).collect()), Bytes::new());
            let frame = member.take_write(now).unwrap();
            member.on_written(now, frame);
        }
        let mut trio = Self { members, now, stuck: None };
        trio.pass(SECOND, |_| {});
        assert!(trio.members[0].reign().is_some());
        trio
    }

    fn pass(&mut self, span: Duration, mut meddle: impl FnMut(&mut Message)) {
        let end = self.now + span;
        while self.now < end {
            self.now = self.now + SECOND / 50;
            for place in 0..3 {
                let member = &mut self.members[place];
                member.on_time(self.now);
                if let Some(frame) = (self.stuck != Some(place)).then(|| member.take_write(self.now)).flatten() {
                    member.on_written(self.now, frame);
                }
                for mut message in member.take_messages() {
                    let to = message.to as usize - 1;
                    meddle(&mut message);
                    self.members[to].step(self.now, place as u64 + 1, message);
                }
            }
        }
    }
}

#[test]
fn a_follower_with_a_slow_disk_answers_heartbeats_and_promises_nothing() {
    let mut trio = Trio::new();
    let term = trio.members[0].term();
    trio.stuck = Some(1);
    let proposed = trio.members[0].propose(trio.now, "a".into()).unwrap();
    trio.pass(10 * SECOND, |message| message.to = if message.to == 3 { 0 } else { message.to });
    assert_eq!(trio.members[0].reign(), Some(term));
    assert!(trio.members[0].applied().index < proposed.index);
    trio.stuck = None;
    trio.pass(SECOND, |_| {});
    assert!(trio.members.iter().all(|member| member.applied() == proposed));
}

#[test]
fn a_leader_whose_write_hangs_lets_another_lead() {
    let mut trio = Trio::new();
    let proposed = trio.members[0].propose(trio.now, "a".into()).unwrap();
    trio.members[0].take_write(trio.now).unwrap();
    trio.stuck = Some(0);
    trio.pass(3 * SECOND, |_| {});
    assert_eq!((trio.members[0].reign(), trio.members[1].applied()), (Some(proposed.term), proposed));
    trio.pass(2 * SECOND, |_| {});
    assert!(trio.members[1..].iter().any(|member| member.reign().is_some()));
    assert!(trio.members[0].lags_for_its_disk(trio.now));
}

#[test]
fn a_malformed_message_counts_as_lost() {
    let spoilers: [fn(&mut Message); 8] = [
        |message| message.kind = 99,
        |message| message.term = 0,
        |message| message.term = u64::MAX,
        |message| (message.index, message.log_term, message.commit) = (1000, 0, 1000),
        |message| message.entries.push(Entry { term: message.term, index: 1000, ..Entry::default() }),
        |message| message.entries.iter_mut().for_each(|entry| entry.term = 0),
        |message| message.entries.iter_mut().for_each(|entry| entry.roster.members.push(Peer::default())),
        |message| message.kind = 8,
    ];
    for spoil in spoilers {
        let mut trio = Trio::new();
        let proposed = trio.members[0].propose(trio.now, "a".into()).unwrap();
        trio.pass(SECOND / 2, spoil);
        assert!(trio.members.iter().all(|member| member.applied().index < proposed.index));
        trio.pass(SECOND, |_| {});
        assert!(trio.members.iter().all(|member| member.applied() == proposed));
    }
}
