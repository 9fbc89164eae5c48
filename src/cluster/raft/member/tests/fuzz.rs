//! Raft's messages as a member may receive them, for the fuzz target `peers`.

use super::*;
use crate::protocol::wire::to_bytes;
use crate::testing::fuzz::{Part, decoded, joined, pieces};

/// The first byte of each piece is the sender. The message goes to the member that it names, and the responses are
/// dropped.
pub fn messages() -> Part {
    let seeds = || {
        let (mut trio, mut said) = (Trio::new(), Vec::new());
        let mut note = |message: &mut Message| {
            let from = if message.to == 1 { 2 } else { 1 };
            said.push([&[from], &to_bytes(message, 0)[..]].concat());
        };
        trio.members[0].propose(trio.now, "a".into());
        trio.run_for(SECOND / 5, &mut note);
        trio.members[0].remove_voter(trio.now, |peer| peer.raft_id == 3).ok();
        trio.run_for(SECOND / 5, &mut note);
        trio.members[0].transfer_leadership(|_| true);
        trio.run_for(SECOND / 5, &mut note);
        let mut snapshot = Message { kind: 8, to: 2, term: 5, index: 9, log_term: 5, ..Message::default() };
        (snapshot.chunk.membership, snapshot.chunk.total) = (trio.members[0].membership().clone(), 1);
        snapshot.chunk.data = "s".into();
        note(&mut snapshot);
        said.chunks(4).map(joined).collect()
    };
    Part::new("Raft's messages", seeds, |input| {
        let Trio { mut members, mut now, .. } = Trio::new();
        pieces(input).all(|piece| {
            let Some((&from, message)) = piece.split_first() else { return false };
            let Some(message) = decoded::<Message>(message) else { return false };
            let member = &mut members[(message.to.wrapping_sub(1) % 3) as usize];
            member.step(now, (from % 8).into(), message);
            now = now + SECOND * u32::from(from / 8) / 8;
            member.on_time(now);
            while let Some(frame) = member.take_write(now) {
                member.on_written(now, frame);
            }
            member.take_messages();
            true
        })
    })
}
