//! Tests the guarantees of the simulator that other tests rely on.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io::{ErrorKind, IoSlice};
use std::path::Path;
use std::time::Duration;

use futures_lite::future::{poll_once, zip};

use super::*;
use crate::host::{BLOCK, File, OpenMode, Slice, SocketOptions};

const OPTIONS: SocketOptions = SocketOptions { send_buffer: None, receive_buffer: None, backlog: 50 };
const FILE: &str = "/file";

fn filled(host: &Host, byte: u8, blocks: usize) -> Slice {
    let mut buffer = host.allocate(blocks * BLOCK);
    buffer.fill(byte);
    buffer.freeze()
}

/// A durable file with one block of ones.
async fn synced_file(host: &Host, mode: OpenMode) -> Rc<dyn File> {
    host.replace_file(FILE.as_ref(), vec![1; BLOCK]).await.unwrap();
    host.disk().open(FILE.as_ref(), mode).await.unwrap()
}

/// The distinct results of a scenario over many seeds.
fn results<T: Ord>(scenario: impl AsyncFn(&Machine, &Process, &Host) -> T) -> BTreeSet<T> {
    let run = |seed| {
        let world = World::new(seed);
        let machine = world.machine("m");
        let process = machine.boot();
        world.run(scenario(&machine, &process, &process.host()))
    };
    (0..300).map(run).collect()
}

/// The byte that fills each sector.
fn sectors(machine: &Machine) -> Vec<u8> {
    let byte_of = |sector: &[u8]| {
        assert_eq!(sector, [sector[0]; 512], "a sector never tears");
        sector[0]
    };
    machine.read_file(FILE).chunks(512).map(byte_of).collect()
}

#[test]
fn a_seed_replays_exactly_and_operations_overtake_each_other() {
    let trace = |seed| {
        let world = World::new(seed);
        let (process, trace) = (world.machine("m").boot(), Rc::new(RefCell::new(Vec::new())));
        for task in 0..8 {
            let (host, trace) = (process.host(), trace.clone());
            host.clone().spawn(async move {
                host.disk().list(Path::new("/")).await.unwrap();
                trace.borrow_mut().push((task, host.now(), host.random()));
            });
        }
        world.run(world.host().sleep(Duration::from_secs(3600)));
        trace.take()
    };
    assert_eq!(trace(1), trace(1));
    assert_ne!(trace(1), trace(2));
    assert!(!trace(1).is_sorted());
}

#[test]
#[should_panic(expected = "deadlock with seed 7")]
fn a_deadlock_names_its_seed() {
    let world = World::new(7);
    world.run(world.host().sleep(Duration::MAX));
}

#[test]
fn a_power_cut_tears_unsynced_writes_by_the_sector_and_may_lose_their_length() {
    let seen = results(async |machine, _, host| {
        let file = synced_file(host, OpenMode::Existing).await;
        file.write(0, filled(host, 2, 2)).await.unwrap();
        machine.cut_power();
        sectors(machine)
    });
    assert!(seen.contains(&vec![1; 8]) && seen.contains(&vec![2; 16]) && seen.contains(&vec![2; 8]));
    assert!(seen.iter().any(|file| file.starts_with(&[1, 2])) && seen.iter().any(|file| file.ends_with(&[0, 2])));
    assert!(seen.iter().all(|file| matches!(file.len(), 8 | 16) && !file[..8].contains(&0)));
}

#[test]
fn an_fsync_covers_the_writes_that_had_completed_when_it_began() {
    let seen = results(async |machine, _, host| {
        let file = synced_file(host, OpenMode::Existing).await;
        file.write(BLOCK as u64, filled(host, 2, 1)).await.unwrap();
        let (written, synced) = zip(file.write(0, filled(host, 3, 1)), file.fsync()).await;
        written.and(synced).unwrap();
        machine.cut_power();
        (sectors(machine)[0], sectors(machine)[8..].to_vec())
    });
    assert_eq!(seen, [(1, vec![2; 8]), (3, vec![2; 8])].into());
}

#[test]
fn a_synced_write_covers_itself_alone() {
    let seen = results(async |machine, _, host| {
        let synced = synced_file(host, OpenMode::Dsync).await;
        let plain = host.disk().open(FILE.as_ref(), OpenMode::Existing).await.unwrap();
        plain.write(0, filled(host, 2, 2)).await.unwrap();
        synced.write(BLOCK as u64, filled(host, 3, 1)).await.unwrap();
        machine.cut_power();
        (sectors(machine)[0], sectors(machine)[8..].to_vec())
    });
    assert_eq!(seen, [(1, vec![3; 8]), (2, vec![3; 8])].into());
}

#[test]
fn unsynced_directory_entries_persist_independently_and_a_rename_is_atomic() {
    let seen = results(async |machine, _, host| {
        synced_file(host, OpenMode::Existing).await;
        host.disk().write_file("/new".as_ref(), vec![2]).await.unwrap();
        host.disk().rename(FILE.as_ref(), "/moved".as_ref()).await.unwrap();
        machine.cut_power();
        machine.paths().iter().map(|path| path.display().to_string()).collect::<String>()
    });
    assert_eq!(seen, ["/file", "/file/new", "/moved", "/moved/new"].map(String::from).into());
}

#[test]
fn a_kill_keeps_completed_writes_and_perhaps_one_in_flight() {
    let seen = results(async |machine, process, host| {
        let file = synced_file(host, OpenMode::Existing).await;
        file.write(0, filled(host, 2, 1)).await.unwrap();
        assert!(poll_once(file.write(0, filled(host, 3, 1))).await.is_none());
        process.kill();
        let survived = sectors(machine);
        let next = machine.boot().host();
        next.disk().open(FILE.as_ref(), OpenMode::Existing).await.unwrap().fsync().await.unwrap();
        machine.cut_power();
        assert_eq!(sectors(machine), survived);
        survived
    });
    assert_eq!(seen, [vec![2; 8], vec![3; 8]].into());
}

#[test]
fn a_dead_process_frees_its_resources_and_its_destructors_have_no_effect() {
    struct DeletesOnDrop(Host);
    impl Drop for DeletesOnDrop {
        fn drop(&mut self) {
            let host = self.0.clone();
            assert!(futures_lite::future::block_on(poll_once(host.disk().remove_file(FILE.as_ref()))).is_none());
            self.0.spawn(async move { host.disk().remove_file(FILE.as_ref()).await.unwrap() });
        }
    }
    let seen = results(async |machine, process, host| {
        let file = synced_file(host, OpenMode::Existing).await;
        let _held = (host.disk().lock(FILE.as_ref()).await.unwrap(), host.listen("", 1, OPTIONS).await.unwrap());
        let next = machine.boot().host();
        assert_eq!(next.disk().lock(FILE.as_ref()).await.unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(next.listen("", 1, OPTIONS).await.err().unwrap().kind(), ErrorKind::AddrInUse);
        let guard = DeletesOnDrop(host.clone());
        host.spawn(async move { guard.0.fsync_file(&*file, FILE.as_ref()).await.unwrap() });
        machine.fail_next_sync();
        assert_eq!(process.run(std::future::pending::<()>()).await, None);

        next.sleep(Duration::from_secs(1)).await;
        next.disk().lock(FILE.as_ref()).await.unwrap();
        next.listen("", 1, OPTIONS).await.unwrap();
        (process.halted().unwrap(), sectors(machine), machine.stats().open_files)
    });
    assert_eq!(seen, [("cannot sync /file: simulated input/output error".into(), vec![1; 8], 0)].into());
}

#[test]
fn a_full_disk_takes_only_what_was_reserved_and_a_failed_write_leaves_anything() {
    let seen = results(async |machine, _, host| {
        let file = synced_file(host, OpenMode::Existing).await;
        file.fallocate(1 << 30).await.unwrap();
        assert_eq!(machine.file_len(FILE), 1 << 30);
        machine.set_capacity(Some(machine.used_bytes()));
        file.write(1 << 29, filled(host, 2, 1)).await.unwrap();
        assert_eq!(file.write(1 << 30, filled(host, 2, 1)).await.unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(file.fallocate(2 << 30).await.unwrap_err().kind(), ErrorKind::StorageFull);
        machine.fail_writes(true);
        file.write(0, filled(host, 2, 1)).await.unwrap_err();
        machine.fail_writes(false);
        file.truncate(1024).await.unwrap();
        file.write(BLOCK as u64, filled(host, 3, 1)).await.unwrap();
        assert_eq!(sectors(machine)[2..], [[0; 6].as_slice(), &[3; 8]].concat());
        sectors(machine)[..2].to_vec()
    });
    assert_eq!(seen, [[1, 1], [1, 2], [2, 1], [2, 2]].map(Vec::from).into());
}

#[test]
fn a_file_grows_by_one_block_when_only_one_is_free() {
    results(async |machine, _, host| {
        let file = synced_file(host, OpenMode::Existing).await;
        file.fallocate(1 << 20).await.unwrap();
        machine.set_capacity(Some(machine.used_bytes() + BLOCK as u64));
        let len = (1 << 20) + BLOCK as u64;
        let raw = host.raw_disk().open(FILE.as_ref(), OpenMode::Existing).await.unwrap();
        assert_eq!(raw.fallocate(0..len).await.unwrap_err().kind(), ErrorKind::StorageFull);
        file.fallocate(len).await.unwrap();
        assert_eq!(machine.file_len(FILE), len);
    });
}

#[test]
fn an_interrupted_disk_fails_and_shortens_single_attempts() {
    let seen = results(async |machine, _, host| {
        synced_file(host, OpenMode::Existing).await;
        let raw = host.raw_disk().open(FILE.as_ref(), OpenMode::Existing).await.unwrap();
        machine.interrupt_disk(Some(2));
        let read = raw.read(0, BLOCK).await.map(|bytes| bytes.len() == BLOCK);
        let written = raw.write(0, filled(host, 2, 1)).await;
        let landed = *written.as_ref().unwrap_or(&0) / 512;
        assert_eq!(sectors(machine), [vec![2; landed], vec![1; 8 - landed]].concat());
        [read, written.map(|len| len == BLOCK)].map(|result| result.map_err(|error| error.kind()))
    });
    let each = [Ok(true), Ok(false), Err(ErrorKind::Interrupted), Err(ErrorKind::WouldBlock)];
    assert_eq!(seen, each.iter().flat_map(|&read| each.map(|written| [read, written])).collect());
}

#[test]
fn callers_see_nothing_of_an_interrupted_disk() {
    results(async |machine, _, host| {
        machine.interrupt_disk(Some(2));
        let (disk, path) = (host.disk(), Path::new("/a/file"));
        host.ensure_dir("/a/b".as_ref()).await.unwrap();
        let _lock = disk.lock("/lock".as_ref()).await.unwrap();
        host.replace_file(path, vec![1]).await.unwrap();
        let (file, mut buffer) = (disk.open(path, OpenMode::Dsync).await.unwrap(), host.allocate(16 * BLOCK));
        fastrand::Rng::with_seed(host.random()).fill(&mut buffer);
        let bytes = buffer.freeze();
        file.fallocate(4 * BLOCK as u64).await.unwrap();
        file.write(0, bytes.clone()).await.unwrap();
        assert!(*file.read(0, 16 * BLOCK).await.unwrap() == *bytes);
        assert!(*file.read(BLOCK as u64, 32 * BLOCK).await.unwrap() == bytes[BLOCK..]);
        let len = 9 * BLOCK + 700;
        file.truncate(len as u64).await.unwrap();
        file.fsync().await.unwrap();
        assert!(*file.read(0, 16 * BLOCK).await.unwrap() == bytes[..len]);
        assert!(file.read(10 * BLOCK as u64, BLOCK).await.unwrap().is_empty());
        assert!(disk.read_file(path).await.unwrap() == bytes[..len]);
        assert_eq!(disk.file_len(path).await.unwrap(), len as u64);
        disk.space(path).await.unwrap();
        disk.remove_file(path).await.unwrap();
        disk.remove_dir("/a/b".as_ref()).await.unwrap();
        assert_eq!(disk.list("/a".as_ref()).await.unwrap(), []);
        assert!(machine.stats().interruptions > 0);
    });
}

#[test]
fn an_operation_that_never_makes_progress_fails_in_the_end() {
    results(async |machine, _, host| {
        let file = synced_file(host, OpenMode::Existing).await;
        machine.interrupt_disk(Some(1));
        let kind = file.read(0, BLOCK).await.err().unwrap().kind();
        assert!(matches!(kind, ErrorKind::Interrupted | ErrorKind::WouldBlock));
    });
}

#[test]
fn read_errors_last_until_their_blocks_are_written_or_the_file_is_replaced() {
    async fn readable_blocks(host: &Host) -> Vec<bool> {
        let (file, mut readable) = (host.disk().open(FILE.as_ref(), OpenMode::Existing).await.unwrap(), Vec::new());
        for block in 0..4 {
            readable.push(file.read(block * BLOCK as u64, BLOCK).await.is_ok());
        }
        assert_eq!(file.read(0, 4 * BLOCK).await.is_ok(), !readable.contains(&false));
        assert_eq!(host.disk().read_file(FILE.as_ref()).await.is_ok(), !readable.contains(&false));
        readable
    }
    results(async |machine, _, host| {
        host.replace_file(FILE.as_ref(), vec![1; 4 * BLOCK]).await.unwrap();
        machine.fail_reads(FILE, 2 * BLOCK as u64 - 1..2 * BLOCK as u64 + 1);
        machine.cut_power();
        let host = &machine.boot().host();
        assert_eq!(readable_blocks(host).await, [true, false, false, true]);
        let file = host.disk().open(FILE.as_ref(), OpenMode::Existing).await.unwrap();
        file.write(BLOCK as u64, filled(host, 1, 1)).await.unwrap();
        assert_eq!(readable_blocks(host).await, [true, true, false, true]);
        host.replace_file(FILE.as_ref(), vec![2; 4 * BLOCK]).await.unwrap();
        assert_eq!(readable_blocks(host).await, [true; 4]);
        machine.fail_reads(FILE, 0..u64::MAX);
        assert_eq!(readable_blocks(host).await, [false; 4]);
        machine.clear_read_errors();
        assert_eq!((readable_blocks(host).await, sectors(machine)), (vec![true; 4], vec![2; 32]));
    });
}

#[test]
fn a_failed_fsync_may_lose_or_tear_the_unsynced_writes_of_its_file_within_one_boot() {
    for mode in [OpenMode::Existing, OpenMode::Dsync] {
        let seen = results(async |machine, _, host| {
            let (file, boot) = (synced_file(host, mode).await, host.boot_id());
            let other = host.disk().open("/other".as_ref(), OpenMode::Create).await.unwrap();
            other.write(0, filled(host, 3, 1)).await.unwrap();
            machine.fail_next_sync();
            async {
                file.write(0, filled(host, 2, 1)).await?;
                file.fsync().await
            }
            .await
            .unwrap_err();
            file.fsync().await.unwrap();
            assert_eq!((machine.boot().host().boot_id(), machine.read_file("/other")), (boot, vec![3; BLOCK]));
            sectors(machine)
        });
        assert!(seen.contains(&vec![1; 8]) && seen.contains(&vec![2; 8]) && seen.len() > 2);
    }
}

#[test]
#[should_panic(expected = "not whole blocks")]
fn an_unaligned_read_is_a_bug() {
    results(async |_, _, host| synced_file(host, OpenMode::Existing).await.read(512, BLOCK).await.is_ok());
}

#[test]
fn a_connection_is_bounded_delivers_everything_in_pieces_and_tells_copies_apart() {
    let world = World::new(3);
    let machine = world.machine("m");
    let process = machine.boot();
    let host = process.host();
    world.run(async {
        assert_eq!(world.connect("m", 1).await.err().unwrap().kind(), ErrorKind::ConnectionRefused);
        let mut listener = host.listen("", 1, OPTIONS).await.unwrap();
        let mut client = world.connect("m", 1).await.unwrap();
        let (mut server, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        let mut buffer = host.allocate(1 << 20);
        world.rng().fill(&mut buffer);
        let copy = buffer[..100].to_vec();
        let mut parts = [IoSlice::new(&copy), IoSlice::new(&buffer[100..])];
        let (mut rest, mut sent) = (&mut parts[..], 0);
        while let Some(len) = poll_once(poll_fn(|cx| server.poll_write(cx, rest))).await {
            sent += *len.as_ref().unwrap();
            IoSlice::advance_slices(&mut rest, len.unwrap());
        }
        assert!(sent < buffer.len());
        assert_eq!(
            (machine.stats().bytes_sent, machine.stats().bytes_sent_from_buffers),
            (sent as u64, sent as u64 - 100)
        );

        process.kill();
        let (mut received, mut room, mut sizes) = (Vec::new(), [0; 2000], BTreeSet::new());
        while let len @ 1.. = poll_fn(|cx| client.poll_read(cx, &mut room)).await.unwrap() {
            received.extend_from_slice(&room[..len]);
            sizes.insert(len);
        }
        assert!(received == buffer[..sent] && sizes.len() > 3);
        let late = poll_fn(|cx| client.poll_write(cx, &[IoSlice::new(b"x")])).await;
        assert_eq!(late.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

/// Connects the tester to machine `m`. Returns the accepting process, the tester's socket and that process's socket.
async fn connected(world: &World) -> (Process, Box<dyn Socket>, Box<dyn Socket>) {
    let process = world.machine("m").boot();
    let mut listener = process.host().listen("", 1, OPTIONS).await.unwrap();
    let near = world.connect("m", 1).await.unwrap();
    (process, near, poll_fn(|cx| listener.poll_accept(cx)).await.unwrap().0)
}

async fn send_byte(socket: &mut Box<dyn Socket>, byte: u8) {
    poll_fn(|cx| socket.poll_write(cx, &[IoSlice::new(&[byte])])).await.unwrap();
}

/// The result of `future` if it completes within a second, with errors reduced to their kind.
async fn within_a_second<T>(
    world: &World,
    future: impl Future<Output = io::Result<T>>,
) -> Option<Result<T, ErrorKind>> {
    Some(
        world
            .host()
            .timeout_at(world.host().now() + Duration::from_secs(1), future)
            .await?
            .map_err(|error| error.kind()),
    )
}

/// The next byte, or 0 at EOF.
async fn recv_byte(socket: &mut Box<dyn Socket>) -> io::Result<u8> {
    let mut byte = [0];
    poll_fn(|cx| socket.poll_read(cx, &mut byte)).await.map(|_| byte[0])
}

async fn dial(world: &World) -> io::Result<()> {
    world.connect("m", 1).await.map(drop)
}

#[test]
fn a_cut_route_holds_back_data_eof_and_handshakes_until_it_heals() {
    let world = World::new(1);
    world.run(async {
        let (process, mut near, mut far) = connected(&world).await;
        world.route("m", TESTER).cut();
        send_byte(&mut near, 1).await;
        send_byte(&mut far, 2).await;
        assert_eq!(within_a_second(&world, recv_byte(&mut far)).await, Some(Ok(1)));
        process.kill();
        assert_eq!(
            (within_a_second(&world, recv_byte(&mut near)).await, within_a_second(&world, dial(&world)).await),
            (None, None)
        );
        send_byte(&mut near, 3).await;

        let (received, ()) = zip(zip(recv_byte(&mut near), within_a_second(&world, dial(&world))), async {
            world.host().sleep(Duration::from_millis(1)).await;
            world.heal();
        })
        .await;
        assert_eq!((received.0.unwrap(), received.1), (2, Some(Err(ErrorKind::ConnectionRefused))));
        assert_eq!(within_a_second(&world, recv_byte(&mut near)).await, Some(Ok(0)));
    });
}

#[test]
fn a_delay_keeps_the_order_and_a_reset_loses_data_in_flight() {
    let world = World::new(1);
    world.run(async {
        let (_, mut near, mut far) = connected(&world).await;
        world.route("m", TESTER).delay(Duration::from_millis(1500));
        send_byte(&mut far, 1).await;
        world.heal();
        send_byte(&mut far, 2).await;
        for expected in [None, Some(Ok(1)), Some(Ok(2))] {
            assert_eq!(within_a_second(&world, recv_byte(&mut near)).await, expected);
        }
        world.route("m", TESTER).cut();
        send_byte(&mut far, 3).await;
        world.reset(TESTER, "m");
        for end in [&mut near, &mut far] {
            assert_eq!(within_a_second(&world, recv_byte(end)).await, Some(Err(ErrorKind::ConnectionReset)));
        }
    });
}

#[test]
fn a_machine_without_power_is_silent_and_comes_back_as_another_boot() {
    let world = World::new(1);
    world.run(async {
        let (process, mut near, _far) = connected(&world).await;
        let (machine, boot) = (world.machine("m"), process.host().boot_id());
        assert_eq!(machine.boot().host().boot_id(), boot);
        machine.cut_power();
        send_byte(&mut near, 1).await;
        assert_eq!(
            (within_a_second(&world, recv_byte(&mut near)).await, within_a_second(&world, dial(&world)).await),
            (None, None)
        );
        assert_ne!(machine.boot().host().boot_id(), boot);
        assert_eq!(within_a_second(&world, recv_byte(&mut near)).await, Some(Err(ErrorKind::ConnectionReset)));
        assert_eq!(within_a_second(&world, dial(&world)).await, Some(Err(ErrorKind::ConnectionRefused)));
    });
}

#[test]
fn a_frozen_process_misses_its_timers_and_keeps_clocks_of_its_own() {
    const SECOND: Duration = Duration::from_secs(1);
    let world = World::new(1);
    world.run(async {
        world.host().sleep(100 * SECOND).await;
        let (process, woke) = (world.machine("m").boot(), Rc::new(RefCell::new(None)));
        let (host, theirs) = (process.host(), woke.clone());
        process.host().spawn(async move {
            host.sleep(2 * SECOND).await;
            theirs.replace(Some((host.now() - crate::host::Instant::default()).as_secs()));
        });
        world.host().sleep(SECOND).await;
        process.freeze();
        world.host().sleep(4 * SECOND).await;
        world.machine("m").jump_clock(-7000);
        process.thaw();
        world.host().sleep(SECOND).await;
        assert_eq!(woke.take(), Some(5));
        assert_eq!(world.host().wall_time().since(process.host().wall_time()), 7 * SECOND);
    });
}

#[test]
fn a_sync_of_the_file_system_covers_every_file_and_directory_unless_it_fails() {
    let after_power_loss = |syncs: bool, fails: bool| {
        results(async |machine, process, host| {
            let file_system = host.disk().open_file_system("/".as_ref()).await.unwrap();
            host.disk().create_dir("/dir".as_ref()).await.unwrap();
            host.disk().write_file_unsynced("/dir/file".as_ref(), vec![1; 10]).await.unwrap();
            if fails {
                machine.fail_next_sync();
            }
            if syncs {
                process.run(file_system.sync()).await;
            }
            assert_eq!(process.halted().is_some(), fails);
            machine.cut_power();
            machine.paths().first().is_some_and(|path| machine.read_file(path) == [1; 10])
        })
    };
    assert_eq!(after_power_loss(true, false), BTreeSet::from([true]));
    assert_eq!([after_power_loss(false, false), after_power_loss(true, true)].map(|it| it.len()), [2, 2]);
}
