//! Tests of a sole voter and its log directory on the simulator. The state machine is just all committed data,
//! concatenated.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;

use super::format::Superblock;
use super::*;
use crate::host::{BLOCK, Host};
use crate::protocol::wire::stored::{self, Stored};
use crate::protocol::wire::{DecodeError, Reader, Wire, Writer, message};
use crate::testing::sim::{Machine, World};

const DIR: &str = "/data/quorum";
const SUPERBLOCK: &str = "/data/quorum/mark";
/// The file of the first generation.
const LOG: &str = "/data/quorum/odd.log";
const NODE: NodeId = NodeId(1);

struct Voter {
    host: Host,
    member: RaftMember,
    dir: RaftLogDir,
    state: Vec<u8>,
}

impl Voter {
    async fn open(host: &Host) -> Result<Self, RaftOpenError> {
        let (dir, log) = RaftLogDir::open(host, DIR.as_ref(), NODE, true).await?;
        let (raft_id, second) = (dir.raft_id(), Duration::from_secs(1));
        let mut member =
            RaftMember::new(raft_id, log, Timing { election_min: second, election_max: 2 * second }, 1, host.now());
        member.bootstrap(
            Membership::from_initial_voters(vec![Peer { node: NODE, raft_id, ..Peer::default() }]),
            Bytes::new(),
        );
        let mut voter = Self { host: host.clone(), member, dir, state: Vec::new() };
        voter.drive().await?;
        Ok(voter)
    }

    /// Lets the member become leader and finish all its writes.
    async fn drive(&mut self) -> io::Result<()> {
        self.member.start_fast_election(self.host.now());
        while let Some(mut frame) = self.member.take_write(self.host.now()) {
            self.dir.store(&mut frame).await.inspect_err(|_| self.member.on_failed_write(self.host.now()))?;
            self.member.on_written(self.host.now(), frame);
        }
        for Committed::Snapshot(data) | Committed::Entry(data) in self.member.take_committed() {
            self.state.extend(data);
        }
        Ok(())
    }

    async fn restart(machine: &Machine) -> Result<Self, RaftOpenError> {
        machine.cut_power();
        Self::open(&machine.boot().host()).await
    }

    async fn commit(&mut self, data: &[u8], need: SpaceClass) -> io::Result<()> {
        self.dir.reserve_space(data.len(), need).await?;
        self.drive().await?;
        self.member.propose(self.host.now(), Bytes::copy_from_slice(data)).unwrap();
        self.drive().await
    }

    async fn compact(&mut self) -> io::Result<()> {
        self.compact_to(self.state.clone().into()).await
    }

    async fn compact_to(&mut self, state: Bytes) -> io::Result<()> {
        let mut frame = self.member.compaction(state);
        self.dir.store(&mut frame).await?;
        self.member.on_compacted(frame);
        Ok(())
    }
}

/// Starts the scenario with "a" and "b" committed, in the third and the fourth block of the log.
fn with_member(scenario: impl AsyncFnOnce(&Machine, Voter)) {
    let world = World::new(1);
    let machine = world.machine("m");
    world.run(async {
        let mut member = Voter::restart(&machine).await.unwrap();
        member.commit(b"a", SpaceClass::Ordinary).await.unwrap();
        member.commit(b"b", SpaceClass::Ordinary).await.unwrap();
        scenario(&machine, member).await;
    });
}

async fn startup_error(machine: &Machine) -> String {
    Voter::restart(machine).await.err().expect("the start is refused").to_string()
}

#[test]
fn entries_and_snapshots_survive_restarts() {
    with_member(async |machine, _| {
        let mut member = Voter::restart(machine).await.unwrap();
        assert_eq!(member.state, b"ab");
        member.compact_to("AB".into()).await.unwrap();
        member.commit(&[b'c'; 3 << 20], SpaceClass::Ordinary).await.unwrap();
        assert!(member.dir.is_due_for_snapshot(1 << 20));

        let mut member = Voter::restart(machine).await.unwrap();
        assert!(member.state == [&b"AB"[..], &[b'c'; 3 << 20]].concat());
        member.compact_to("ABC".into()).await.unwrap();
        assert!(!member.dir.is_due_for_snapshot(1));
        assert_eq!(Voter::restart(machine).await.unwrap().state, b"ABC");
    });
}

/// What recovery may find: everything that was acknowledged, and perhaps one of the entries attempted since.
#[derive(Default)]
struct Expected {
    state: Vec<u8>,
    in_doubt: Vec<Vec<u8>>,
}

async fn work_forever(machine: &Machine, host: &Host, random: &mut fastrand::Rng, expected: &mut Expected) {
    let mut member = Voter::open(host).await.unwrap();
    let extra = member.state.strip_prefix(&expected.state[..]).expect("nothing acknowledged is lost");
    assert!(extra.is_empty() || expected.in_doubt.iter().any(|entry| entry == extra), "nothing is made up");
    *expected = Expected { state: member.state.clone(), in_doubt: Vec::new() };
    loop {
        machine.fail_writes(false);
        let mut entry = vec![0; random.choice([1, 100, 5000]).unwrap()];
        random.fill(&mut entry);
        expected.in_doubt.push(entry.clone());
        let (compacts, fault_delay) = (random.u8(..4) == 0, Duration::from_micros(random.u64(..5000)));
        let fault = async {
            host.sleep(fault_delay).await;
            machine.fail_writes(true);
            std::future::pending().await
        };
        let work = async {
            if member.commit(&entry, SpaceClass::Ordinary).await.is_ok() {
                expected.state.extend(&entry);
                expected.in_doubt.clear();
            }
            assert!(member.state == expected.state);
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
        let (machine, mut random, mut expected) = (world.machine("m"), world.rng(), Expected::default());
        for _ in 0..12 {
            let process = machine.boot();
            let (host, end) = (process.host(), process.host().now() + Duration::from_micros(random.u64(..25_000)));
            world.run(host.timeout_at(end, work_forever(&machine, &host, &mut random, &mut expected)));
            machine.fail_writes(false);
            if random.bool() { machine.cut_power() } else { process.kill() }
        }
        committed += expected.state.len();
    }
    assert!(committed > 1 << 20, "the crashes left time for work");
}

#[test]
fn corruption_is_reported_with_its_file_and_position() {
    for (block, byte) in [(0, 0), (2, 7), (3, 30)] {
        with_member(async |machine, _| {
            let position = block * BLOCK as u64;
            machine.flip_byte(LOG, position + byte);
            let error = startup_error(machine).await;
            assert!(error.starts_with(&format!("{LOG} is corrupt at byte {position}: ")), "{error}");
        });
    }
}

#[test]
fn a_log_that_has_lost_its_last_frame_is_corrupt_and_not_torn() {
    with_member(async |machine, _| {
        let bytes = machine.read_file(LOG)[..3 * BLOCK].to_vec();
        machine.boot().host().replace_file(LOG.as_ref(), bytes).await.unwrap();
        assert!(startup_error(machine).await.contains("odd.log is corrupt at byte 12288"));
    });
}

#[test]
fn the_superblock_survives_corruption_of_one_copy() {
    with_member(async |machine, _| {
        for copy in [0, BLOCK as u64] {
            machine.flip_byte(SUPERBLOCK, copy + 20);
            assert_eq!(Voter::restart(machine).await.unwrap().state, b"ab");
        }
        machine.flip_byte(SUPERBLOCK, 20);
        machine.flip_byte(SUPERBLOCK, BLOCK as u64 + 20);
        assert!(startup_error(machine).await.contains("mark is corrupt at byte 0: its checksum does not match"));
    });
}

#[test]
fn a_lost_file_never_bootstraps_a_new_quorum() {
    for path in [SUPERBLOCK, LOG] {
        with_member(async |machine, _| {
            machine.remove(path);
            assert!(startup_error(machine).await.contains(&format!("has lost its file {path}")));
        });
    }
}

#[test]
fn a_directory_that_is_empty_or_another_nodes_is_refused() {
    with_member(async |machine, _| {
        let host = machine.boot().host();
        let other = RaftLogDir::open(&host, DIR.as_ref(), NodeId(2), true).await;
        assert!(matches!(other, Err(RaftOpenError::OtherNode { owner: NODE, node: NodeId(2), .. })));
        machine.remove(DIR);
        assert!(matches!(RaftLogDir::open(&host, DIR.as_ref(), NODE, false).await, Err(RaftOpenError::Empty(_))));
        assert!(machine.paths().is_empty());
    });
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    message! {
        struct NextSuperblock {
            anything: i32,
        }
    }
    impl Stored for NextSuperblock {
        const MAGIC: [u8; 4] = Superblock::MAGIC;
        const VERSION: i16 = Superblock::VERSION + 1;
    }
    with_member(async |machine, _| {
        let newer = stored::seal(&NextSuperblock::default());
        machine.boot().host().replace_file(SUPERBLOCK.as_ref(), newer.clone()).await.unwrap();
        assert!(startup_error(machine).await.contains("a newer ringmill wrote it in format 1"));
        assert_eq!(machine.read_file(SUPERBLOCK), newer);
    });
}

#[test]
fn a_full_disk_rejects_ordinary_entries_and_keeps_accepting_vital_ones() {
    with_member(async |machine, mut member| {
        machine.set_capacity(Some(0));
        let refused = member.commit(&[0; 1 << 20], SpaceClass::Ordinary).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::StorageFull);
        for round in 0..1000 {
            if round % 100 == 0 {
                member = Voter::restart(machine).await.unwrap();
            }
            member.commit(b"v", SpaceClass::Vital).await.unwrap();
            if member.dir.is_due_for_snapshot(u64::MAX) {
                member.compact().await.unwrap();
            }
        }
        assert_eq!(member.state, [&b"ab"[..], &[b'v'; 1000]].concat());
        machine.set_capacity(None);
        member.commit(&[0; 1 << 20], SpaceClass::Ordinary).await.unwrap();
    });
}

#[test]
fn a_backup_of_hard_links_does_not_change_with_the_log() {
    with_member(async |machine, mut member| {
        let files = [(SUPERBLOCK, "/mark"), (LOG, "/log")];
        files.iter().for_each(|(live, backup)| machine.hard_link(live, backup));
        let before = files.map(|(_, backup)| machine.read_file(backup));
        member.commit(b"c", SpaceClass::Ordinary).await.unwrap();
        assert!(files.map(|(_, backup)| machine.read_file(backup)) == before);
        assert_eq!(Voter::restart(machine).await.unwrap().state, b"abc");
    });
}

#[test]
fn a_failed_fsync_stops_the_node() {
    with_member(async |machine, _| {
        let process = machine.boot();
        let mut member = Voter::open(&process.host()).await.unwrap();
        machine.fail_next_sync();
        assert!(process.run(member.commit(b"c", SpaceClass::Vital)).await.is_none());
        assert!(process.halted().unwrap().starts_with(&format!("cannot sync {LOG}")));
    });
}

#[test]
fn a_frame_of_format_0_is_refused() {
    /// The same fields, sealed as version 0.
    struct OldFrame(RaftFrame);
    impl Wire for OldFrame {
        fn blank() -> Self {
            Self(RaftFrame::blank())
        }
        fn encode(&self, writer: &mut Writer) {
            self.0.encode(writer);
        }
        fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
            RaftFrame::decode(reader).map(Self)
        }
    }
    impl Stored for OldFrame {
        const MAGIC: [u8; 4] = RaftFrame::MAGIC;
        const VERSION: i16 = 0;
    }
    with_member(async |machine, _| {
        let mut log = machine.read_file(LOG);
        for block in log.chunks_mut(BLOCK).take(4) {
            let old = stored::seal(&OldFrame(stored::open(block).unwrap()));
            block[..old.len()].copy_from_slice(&old);
        }
        machine.boot().host().replace_file(LOG.as_ref(), log).await.unwrap();
        assert!(startup_error(machine).await.contains("its values are impossible"));
    });
}

#[test]
fn a_frame_that_is_intact_but_does_not_continue_the_log_is_corruption() {
    let mutations: [fn(&mut RaftFrame); 5] = [
        |frame| frame.blocks = 0,
        |frame| frame.entries[0].index += 1,
        |frame| frame.entries[0].term += 1,
        |frame| frame.hard_state.commit = 1000,
        |frame| frame.snapshot.index = 1,
    ];
    for mutate in mutations {
        with_member(async |machine, _| {
            let mut bytes = machine.read_file(LOG);
            let mut frame: RaftFrame = stored::open(&bytes[3 * BLOCK..]).unwrap();
            mutate(&mut frame);
            let sealed = stored::seal(&frame);
            bytes[3 * BLOCK..][..sealed.len()].copy_from_slice(&sealed);
            machine.boot().host().disk().write_file(LOG.as_ref(), bytes).await.unwrap();
            assert!(startup_error(machine).await.contains("its values are impossible"));
        });
    }
}
