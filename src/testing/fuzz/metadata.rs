//! Fuzzes the metadata log's files, and the records in its entries and snapshots.

use std::path::Path;
use std::time::Duration;

use super::{Part, checksums, joined, pieces, sample};
use crate::cluster::metadata::{self, Image};
use crate::cluster::raft::{Committed, RaftLogDir, RaftMember, Timing};
use crate::model::NodeId;
use crate::testing::sim::World;

/// The first piece is the `mark` file, and each of the others is a log frame. A Raft member starts on them, and becomes
/// leader if it can.
pub fn log() -> Part {
    let seeds = || {
        let frames =
            |name| checksums::raft_frames(sample::files(name).next().expect("the sample has a metadata log").1);
        vec![joined(frames("/mark").take(1).chain(frames("/odd.log")))]
    };
    let part = Part::new("the metadata log", seeds, |input| {
        let mut blocks = pieces(input).take(64).map(|piece| checksums::padded(checksums::sealed(piece)));
        let (world, dir) = (World::new(1), Path::new("/"));
        let (host, mark) = (world.host(), blocks.next().unwrap_or_default());
        world.run(async {
            host.disk().write_file(&dir.join("mark"), mark).await.unwrap();
            host.disk().write_file(&dir.join("odd.log"), Vec::from_iter(blocks).concat()).await.unwrap();
            let Ok((dir, log)) = RaftLogDir::open(&host, dir, NodeId(1), false).await else { return false };
            let timing = Timing { election_min: Duration::from_secs(1), election_max: Duration::from_secs(2) };
            let mut member = RaftMember::new(dir.raft_id(), log, timing, 1, host.now());
            member.start_fast_election(host.now());
            while let Some(mut frame) = member.take_write(host.now()) {
                dir.store(&mut frame).await.unwrap();
                member.on_written(host.now(), frame);
            }
            let (mut image, committed) = (Image::default(), member.take_committed());
            committed.iter().all(|(Committed::Snapshot(data) | Committed::Entry(data))| replay(&mut image, data))
                && image.topic("t").is_some()
        })
    });
    Part { mutations: 50, ..part }
}

/// Each piece is a log entry. The resulting image must survive a snapshot round trip.
pub fn records() -> Part {
    let seeds = || {
        let (entries, mut image) = (crate::cluster::controller::fuzz::entries(), Image::default());
        entries.iter().for_each(|entry| assert!(replay(&mut image, entry)));
        vec![joined(entries), metadata::encode(image.snapshot()).into()]
    };
    Part::new("metadata records", seeds, |input| {
        let (mut image, mut copy) = (Image::default(), Image::default());
        let is_accepted = pieces(input).all(|piece| replay(&mut image, &checksums::sealed(piece)));
        let snapshot = metadata::encode(image.snapshot());
        assert!(replay(&mut copy, &snapshot), "a snapshot is refused");
        assert!(copy.topics().eq(image.topics()) && copy.nodes().eq(image.nodes()));
        assert!(copy.acls().all() == image.acls().all() && copy.load() == image.load());
        is_accepted
    })
}

fn replay(image: &mut Image, data: &[u8]) -> bool {
    image.replay_stored(data).is_ok()
}
