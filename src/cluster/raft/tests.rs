//! A sole voter and its folder on the simulator. Its state here is simply all committed data, joined.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;

use super::format::{Frame, Mark};
use super::*;
use crate::host::{BLOCK, Host};
use crate::protocol::wire::stored::{self, Stored};
use crate::protocol::wire::{DecodeError, Reader, Wire, Writer, message};
use crate::testing::sim::{Machine, World};

const FOLDER: &str = "/data/quorum";
const MARK: &str = "/data/quorum/mark";
/// The file of the first generation.
const LOG: &str = "/data/quorum/odd.log";
const NODE: NodeId = NodeId(1);

struct Voter {
    host: Host,
    member: Member,
    folder: Folder,
    state: Vec<u8>,
}

impl Voter {
    async fn open(host: &Host) -> Result<Self, OpenError> {
        let (folder, log) = Folder::open(host, FOLDER.as_ref(), NODE, true).await?;
        let (raft_id, second) = (folder.raft_id(), Duration::from_secs(1));
        let mut member =
            Member::new(raft_id, log, Timing { election_min: second, election_max: 2 * second }, 1, host.now());
        member.found(Roster::founded_by(vec![Peer { node: NODE, raft_id, ..Peer::default() }]), Bytes::new());
        let mut voter = Self { host: host.clone(), member, folder, state: Vec::new() };
        voter.settle().await?;
        Ok(voter)
    }

    /// Lets it lead, and write all that it wants to.
    async fn settle(&mut self) -> io::Result<()> {
        self.member.hurry(self.host.now());
        while let Some(mut frame) = self.member.take_write(self.host.now()) {
            self.folder.store(&mut frame).await.inspect_err(|_| self.member.on_failed_write(self.host.now()))?;
            self.member.on_written(self.host.now(), frame);
        }
        for Committed::Snapshot(data) | Committed::Entry(data) in self.member.take_committed() {
            self.state.extend(data);
        }
        Ok(())
    }

    async fn restart(machine: &Machine) -> Result<Self, OpenError> {
        machine.cut_power();
        Self::open(&machine.boot().host()).await
    }

    async fn commit(&mut self, data: &[u8], need: Need) -> io::Result<()> {
        self.folder.make_room(data.len(), need).await?;
        self.settle().await?;
        self.member.propose(self.host.now(), Bytes::copy_from_slice(data)).unwrap();
        self.settle().await
    }

    async fn compact(&mut self) -> io::Result<()> {
        self.compact_to(self.state.clone().into()).await
    }

    async fn compact_to(&mut self, state: Bytes) -> io::Result<()> {
        let mut frame = self.member.compaction(state);
        self.folder.store(&mut frame).await?;
        self.member.on_compacted(frame);
        Ok(())
    }
}

/// Starts the story with "a" and "b" committed, in the third and the fourth block of the log.
fn with_member(story: impl AsyncFnOnce(&Machine, Voter)) {
    let world = World::new(1);
    let machine = world.machine("m");
    world.run(async {
        let mut member = Voter::restart(&machine).await.unwrap();
        member.commit(b"a", Need::Ordinary).await.unwrap();
        member.commit(b"b", Need::Ordinary).await.unwrap();
        story(&machine, member).await;
    });
}

async fn refusal(machine: &Machine) -> String {
    Voter::restart(machine).await.err().expect("the start is refused").to_string()
}

#[test]
fn entries_and_snapshots_survive_restarts() {
    with_member(async |machine, _| {
        let mut member = Voter::restart(machine).await.unwrap();
        assert_eq!(member.state, b"ab");
        member.compact_to("AB".into()).await.unwrap();
        member.commit(&[b'c'; 3 << 20], Need::Ordinary).await.unwrap();
        assert!(member.folder.is_due_for_snapshot(1 << 20));

        let mut member = Voter::restart(machine).await.unwrap();
        assert!(member.state == [&b"AB"[..], &[b'c'; 3 << 20]].concat());
        member.compact_to("ABC".into()).await.unwrap();
        assert!(!member.folder.is_due_for_snapshot(1));
        assert_eq!(Voter::restart(machine).await.unwrap().state, b"ABC");
    });
}

/// What a recovery may find: all that was acknowledged, and perhaps one of the entries tried since.
#[derive(Default)]
struct Promises {
    state: Vec<u8>,
    doubtful: Vec<Vec<u8>>,
}

async fn work_for_ever(machine: &Machine, host: &Host, random: &mut fastrand::Rng, promises: &mut Promises) {
    let mut member = Voter::open(host).await.unwrap();
    let extra = member.state.strip_prefix(&promises.state[..]).expect("nothing acknowledged is lost");
    assert!(extra.is_empty() || promises.doubtful.iter().any(|entry| entry == extra), "nothing is made up");
    *promises = Promises { state: member.state.clone(), doubtful: Vec::new() };
    loop {
        machine.fail_writes(false);
        let mut entry = vec![0; random.choice([1, 100, 5000]).unwrap()];
        random.fill(&mut entry);
        promises.doubtful.push(entry.clone());
        let (compacts, fault_delay) = (random.u8(..4) == 0, Duration::from_micros(random.u64(..5000)));
        let fault = async {
            host.sleep(fault_delay).await;
            machine.fail_writes(true);
            std::future::pending().await
        };
        let work = async {
            if member.commit(&entry, Need::Ordinary).await.is_ok() {
                promises.state.extend(&entry);
                promises.doubtful.clear();
            }
            assert!(member.state == promises.state);
            if compacts {
                let _ = member.compact().await;
            }
        };
        futures_lite::future::or(work, fault).await;
    }
}

#[test]
fn crashes_and_failed_writes_at_random_points_lose_nothing_that_was_committed() {
    let mut committed = 0;
    for seed in 0..150 {
        let world = World::new(seed);
        let (machine, mut random, mut promises) = (world.machine("m"), world.rng(), Promises::default());
        for _ in 0..12 {
            let process = machine.boot();
            let (host, end) = (process.host(), process.host().now() + Duration::from_micros(random.u64(..25_000)));
            world.run(host.until(end, work_for_ever(&machine, &host, &mut random, &mut promises)));
            machine.fail_writes(false);
            if random.bool() { machine.cut_power() } else { process.kill() }
        }
        committed += promises.state.len();
    }
    assert!(committed > 1 << 20, "the crashes left time for work");
}

#[test]
fn damage_is_reported_with_its_file_and_position() {
    for (block, byte) in [(0, 0), (2, 7), (3, 30)] {
        with_member(async |machine, _| {
            let position = block * BLOCK as u64;
            machine.flip_byte(LOG, position + byte);
            let refusal = refusal(machine).await;
            assert!(refusal.starts_with(&format!("{LOG} is damaged at byte {position}: ")), "{refusal}");
        });
    }
}

#[test]
fn a_log_that_has_lost_its_last_frame_is_damaged_and_not_torn() {
    with_member(async |machine, _| {
        let bytes = machine.read_file(LOG)[..3 * BLOCK].to_vec();
        machine.boot().host().replace_file(LOG.as_ref(), bytes).await.unwrap();
        assert!(refusal(machine).await.contains("odd.log is damaged at byte 12288"));
    });
}

#[test]
fn the_mark_survives_damage_to_one_copy() {
    with_member(async |machine, _| {
        for copy in [0, BLOCK as u64] {
            machine.flip_byte(MARK, copy + 20);
            assert_eq!(Voter::restart(machine).await.unwrap().state, b"ab");
        }
        machine.flip_byte(MARK, 20);
        machine.flip_byte(MARK, BLOCK as u64 + 20);
        assert!(refusal(machine).await.contains("mark is damaged at byte 0: its checksum does not match"));
    });
}

#[test]
fn a_lost_file_never_founds_a_new_quorum() {
    for path in [MARK, LOG] {
        with_member(async |machine, _| {
            machine.remove(path);
            assert!(refusal(machine).await.contains(&format!("has lost its file {path}")));
        });
    }
}

#[test]
fn a_folder_that_is_empty_or_another_nodes_is_refused() {
    with_member(async |machine, _| {
        let host = machine.boot().host();
        let other = Folder::open(&host, FOLDER.as_ref(), NodeId(2), true).await;
        assert!(matches!(other, Err(OpenError::OtherNode { owner: NODE, node: NodeId(2), .. })));
        machine.remove(FOLDER);
        assert!(matches!(Folder::open(&host, FOLDER.as_ref(), NODE, false).await, Err(OpenError::Empty(_))));
        assert!(machine.paths().is_empty());
    });
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    message! {
        struct NextMark {
            anything: i32,
        }
    }
    impl Stored for NextMark {
        const MAGIC: [u8; 4] = Mark::MAGIC;
        const VERSION: i16 = Mark::VERSION + 1;
    }
    with_member(async |machine, _| {
        let newer = stored::seal(&NextMark::default());
        machine.boot().host().replace_file(MARK.as_ref(), newer.clone()).await.unwrap();
        assert!(refusal(machine).await.contains("a newer ringmill wrote it in format 1"));
        assert_eq!(machine.read_file(MARK), newer);
    });
}

#[test]
fn a_full_disk_refuses_ordinary_entries_and_takes_vital_ones_without_end() {
    with_member(async |machine, mut member| {
        machine.set_capacity(Some(0));
        let refused = member.commit(&[0; 1 << 20], Need::Ordinary).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::StorageFull);
        for round in 0..1000 {
            if round % 100 == 0 {
                member = Voter::restart(machine).await.unwrap();
            }
            member.commit(b"v", Need::Vital).await.unwrap();
            if member.folder.is_due_for_snapshot(u64::MAX) {
                member.compact().await.unwrap();
            }
        }
        assert_eq!(member.state, [&b"ab"[..], &[b'v'; 1000]].concat());
        machine.set_capacity(None);
        member.commit(&[0; 1 << 20], Need::Ordinary).await.unwrap();
    });
}

#[test]
fn a_backup_of_hard_links_does_not_change_with_the_log() {
    with_member(async |machine, mut member| {
        let files = [(MARK, "/mark"), (LOG, "/log")];
        files.iter().for_each(|(live, backup)| machine.hard_link(live, backup));
        let before = files.map(|(_, backup)| machine.read_file(backup));
        member.commit(b"c", Need::Ordinary).await.unwrap();
        assert!(files.map(|(_, backup)| machine.read_file(backup)) == before);
        assert_eq!(Voter::restart(machine).await.unwrap().state, b"abc");
    });
}

#[test]
fn a_failed_sync_stops_the_node() {
    with_member(async |machine, _| {
        let process = machine.boot();
        let mut member = Voter::open(&process.host()).await.unwrap();
        machine.fail_next_sync();
        assert!(process.run(member.commit(b"c", Need::Vital)).await.is_none());
        assert!(process.halted().unwrap().starts_with(&format!("cannot sync {LOG}")));
    });
}

#[test]
fn a_log_of_format_0_is_a_quorum_of_one() {
    /// The same fields, written as version 0 has them.
    struct OldFrame(Frame);
    impl Wire for OldFrame {
        fn blank() -> Self {
            Self(Frame::blank())
        }
        fn encode(&self, writer: &mut Writer) {
            self.0.encode(writer);
        }
        fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
            Frame::decode(reader).map(Self)
        }
    }
    impl Stored for OldFrame {
        const MAGIC: [u8; 4] = Frame::MAGIC;
        const VERSION: i16 = 0;
    }
    with_member(async |machine, _| {
        let mut log = machine.read_file(LOG);
        for block in log.chunks_mut(BLOCK).take(4) {
            let old = stored::seal(&OldFrame(stored::open(block).unwrap()));
            block[..old.len()].copy_from_slice(&old);
        }
        machine.boot().host().replace_file(LOG.as_ref(), log).await.unwrap();
        Voter::restart(machine).await.unwrap().commit(b"c", Need::Ordinary).await.unwrap();
        assert_eq!(Voter::restart(machine).await.unwrap().state, b"abc");
    });
}

#[test]
fn a_frame_that_is_intact_but_does_not_continue_the_log_is_damage() {
    let spoilers: [fn(&mut Frame); 5] = [
        |frame| frame.blocks = 0,
        |frame| frame.entries[0].index += 1,
        |frame| frame.entries[0].term += 1,
        |frame| frame.hard_state.commit = 1000,
        |frame| frame.snapshot.index = 1,
    ];
    for spoil in spoilers {
        with_member(async |machine, _| {
            let mut bytes = machine.read_file(LOG);
            let mut frame: Frame = stored::open(&bytes[3 * BLOCK..]).unwrap();
            spoil(&mut frame);
            let sealed = stored::seal(&frame);
            bytes[3 * BLOCK..][..sealed.len()].copy_from_slice(&sealed);
            machine.boot().host().disk().write_file(LOG.as_ref(), bytes).await.unwrap();
            assert!(refusal(machine).await.contains("its values are impossible"));
        });
    }
}
