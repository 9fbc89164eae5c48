//! Tests of the runtime on the real kernel.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::thread::JoinHandleExt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Wake;
use std::time::Duration;

use futures_lite::FutureExt;
use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigHandler, Signal, signal};
use tempfile::TempDir;

use super::readiness::Readiness;
use super::*;
use crate::host::{BLOCK, OpenMode, Priority, Slice, Socket, mailbox, yield_now};

const OPTIONS: SocketOptions = SocketOptions { send_buffer: None, receive_buffer: None, backlog: 50 };

pub fn on_shard<F: Future<Output = ()> + 'static>(test: impl FnOnce(Host) -> F + Send + 'static) {
    let shard = spawn_shard("test".into(), usable_cpus()[0], Duration::ZERO, |host| Box::pin(test(host)));
    shard.unwrap().join().unwrap().unwrap();
}

/// The background job runs at normal priority, because the other tests may leave no idle time.
fn on_shard_and_in_background<F: Future<Output = ()> + 'static>(test: fn(Host) -> F) {
    on_shard(move |host| async move {
        test(host.clone()).await;
        let job = async move |host| AssertUnwindSafe(test(host)).catch_unwind().await;
        host.spawn_background(Priority::Normal, job).await.unwrap();
    });
}

/// A temporary directory beside the test binary, because /tmp is often tmpfs.
fn temp_dir() -> TempDir {
    tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap()
}

fn filled(host: &Host, byte: u8, len: usize) -> Slice {
    let mut buffer = host.allocate(len);
    buffer.fill(byte);
    buffer.freeze()
}

async fn listen(host: &Host) -> (Box<dyn Listener>, u16) {
    loop {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        match host.listen("127.0.0.1", port, OPTIONS).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            listener => return (listener.unwrap(), port),
        }
    }
}

/// Sends back what it reads until the peer closes, with reads of changing sizes.
async fn echo(mut socket: Box<dyn Socket>) {
    let mut buffer = vec![0; 100_000];
    for room in [3, 100_000, 500, 4096, 100_000].into_iter().cycle() {
        let len = poll_fn(|cx| socket.poll_read(cx, &mut buffer[..room])).await.unwrap();
        if len == 0 {
            return;
        }
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            let (front, back) = rest.split_at(rest.len() / 2);
            let parts = [IoSlice::new(front), IoSlice::new(back)];
            rest = &rest[poll_fn(|cx| socket.poll_write(cx, &parts)).await.unwrap()..];
        }
    }
}

#[test]
fn a_file_is_written_reserved_read_and_truncated() {
    on_shard_and_in_background(|host| async move {
        let dir = temp_dir();
        let path = dir.path().join("file");
        let missing = host.disk().open(&path, OpenMode::Existing).await.err().unwrap();
        assert_eq!(missing.kind(), ErrorKind::NotFound);

        let file = host.disk().open(&path, OpenMode::Create).await.unwrap();
        file.write(0, filled(&host, 7, BLOCK)).await.unwrap();
        file.fallocate(3 * BLOCK as u64).await.unwrap();
        file.fsync().await.unwrap();
        let synced = host.disk().open(&path, OpenMode::Dsync).await.unwrap();
        synced.write(2 * BLOCK as u64, filled(&host, 9, BLOCK)).await.unwrap();
        assert_eq!(*file.read(0, 1 << 20).await.unwrap(), [[7; BLOCK], [0; BLOCK], [9; BLOCK]].concat());

        file.truncate(10).await.unwrap();
        let reopened = host.disk().open(&path, OpenMode::Create).await.unwrap();
        assert_eq!(*reopened.read(0, BLOCK).await.unwrap(), [7; 10]);
        assert!(reopened.read(BLOCK as u64, BLOCK).await.unwrap().is_empty());
    });
}

#[test]
fn a_file_knows_of_its_other_links_and_readers() {
    on_shard(|host| async move {
        let dir = temp_dir();
        let path = dir.path().join("file");
        let file = host.disk().open(&path, OpenMode::Create).await.unwrap();
        // A child that another test has forked holds every descriptor until its exec.
        while file.is_open_elsewhere() {
            host.sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(file.link_count().unwrap(), 1);
        std::fs::hard_link(&path, dir.path().join("link")).unwrap();
        let _reader = std::fs::File::open(&path).unwrap();
        assert_eq!((file.link_count().unwrap(), file.is_open_elsewhere()), (2, true));
    });
}

#[test]
fn files_are_direct_and_synced_writes_are_dsync() {
    on_shard(|host| async move {
        let dir = temp_dir();
        let path = dir.path().canonicalize().unwrap().join("file");
        std::fs::write(&path, []).unwrap();
        let _file = host.disk().open(&path, OpenMode::Dsync).await.unwrap();
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        let ours: Vec<_> = descriptors.filter(|fd| fd.path().read_link().is_ok_and(|to| to == path)).collect();
        assert_eq!(ours.len(), 1);
        let info = std::fs::read_to_string(Path::new("/proc/self/fdinfo").join(ours[0].file_name())).unwrap();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
        let wanted = nix::libc::O_DIRECT | nix::libc::O_DSYNC;
        assert_eq!(i32::from_str_radix(flags.trim(), 8).unwrap() & wanted, wanted);
    });
}

#[test]
fn a_file_may_be_removed_while_it_is_being_opened() {
    on_shard(|host| async move {
        let dir = temp_dir();
        let path = dir.path().join("file");
        for head_start in 0..200 {
            std::fs::write(&path, b"x").unwrap();
            let remove = async {
                host.sleep(Duration::from_micros(head_start)).await;
                std::fs::remove_file(&path).unwrap();
            };
            match futures_lite::future::zip(host.disk().open(&path, OpenMode::Existing), remove).await.0 {
                Ok(file) => assert_eq!(*file.read(0, BLOCK).await.unwrap(), *b"x"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound),
            }
        }
    });
}

#[test]
fn directories_small_files_and_locks() {
    on_shard_and_in_background(|host| async move {
        let dir = temp_dir();
        let top = dir.path().join("top");
        host.ensure_dir(&top.join("b")).await.unwrap();
        host.ensure_dir(&top.join("b")).await.unwrap();
        host.replace_file(&top.join("a"), b"abc".to_vec()).await.unwrap();
        let entries = host.disk().list(&top).await.unwrap();
        let listed: Vec<_> = entries.iter().map(|entry| (entry.name.as_str(), entry.is_dir)).collect();
        assert_eq!((listed, entries[0].len), (vec![("a", false), ("b", true)], 3));
        assert_eq!(host.read_if_present(&top.join("a")).await.unwrap().unwrap(), b"abc");
        host.disk().remove_file(&top.join("a")).await.unwrap();
        assert_eq!(host.read_if_present(&top.join("a")).await.unwrap(), None);

        let lock = host.disk().lock(&top.join("lock")).await.unwrap();
        assert_eq!(host.disk().lock(&top.join("lock")).await.unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(lock);
        host.disk().lock(&top.join("lock")).await.unwrap();
    });
}

#[test]
fn small_and_large_messages_come_back_in_order() {
    on_shard(|host| async move {
        let (mut listener, port) = listen(&host).await;
        assert_eq!(host.listen("127.0.0.1", port, OPTIONS).await.err().unwrap().kind(), ErrorKind::AddrInUse);
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.set_nodelay(true).unwrap();
        let (socket, peer) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        assert_eq!(peer, client.local_addr().unwrap());
        let client = thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..500 {
                let mut sent = vec![0; random.choice([1, 200, 4095, 4096, 4097, 8192, 30_000]).unwrap()];
                random.fill(&mut sent);
                client.write_all(&sent).unwrap();
                let mut received = vec![0; sent.len()];
                client.read_exact(&mut received).unwrap();
                assert_eq!(received, sent);
            }
        });
        echo(socket).await;
        client.join().unwrap();
    });
}

#[test]
fn connect_succeeds_or_is_refused_and_is_cancel_safe() {
    on_shard(|host| async move {
        let (mut listener, port) = listen(&host).await;
        let mut dialled = host.connect("localhost", port, OPTIONS).await.unwrap();
        host.spawn(echo(poll_fn(|cx| listener.poll_accept(cx)).await.unwrap().0));
        poll_fn(|cx| dialled.poll_write(cx, &[IoSlice::new(b"!")])).await.unwrap();
        let mut byte = [0];
        poll_fn(|cx| dialled.poll_read(cx, &mut byte)).await.unwrap();
        assert_eq!(&byte, b"!");
        drop(futures_lite::future::poll_once(host.connect("localhost", port, OPTIONS)).await);

        let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let port = closed.local_addr().unwrap().as_socket().unwrap().port();
        assert_eq!(host.connect("127.0.0.1", port, OPTIONS).await.err().unwrap().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn connect_waits_for_a_delayed_handshake() {
    on_shard(|host| async move {
        let listener = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        listener.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        listener.listen(0).unwrap();
        let port = listener.local_addr().unwrap().as_socket().unwrap().port();
        let _fills_the_backlog = host.connect("127.0.0.1", port, OPTIONS).await.unwrap();
        let mut dial = host.connect("127.0.0.1", port, OPTIONS);
        assert!(host.timeout_at(host.now() + Duration::from_millis(20), &mut dial).await.is_none());
        drop(listener);
        assert_eq!(dial.await.err().unwrap().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn a_writer_waits_for_a_slow_peer_and_fails_when_it_leaves() {
    on_shard(|host| async move {
        let (mut listener, port) = listen(&host).await;
        let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let (mut socket, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        let bytes = vec![0; 1 << 20];
        let mut write = |cx: &mut std::task::Context<'_>| socket.poll_write(cx, &[IoSlice::new(&bytes)]);
        while let Some(written) = futures_lite::future::poll_once(poll_fn(&mut write)).await {
            assert!(written.unwrap() > 0);
        }
        drop(client);
        while poll_fn(&mut write).await.is_ok() {}
        assert_eq!(poll_fn(&mut write).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

/// Sends `bytes` with MSG_ZEROCOPY. Each send in flight holds a clone of the returned `Rc`.
async fn send_zerocopy(socket: &mut dyn Socket, bytes: Vec<u8>) -> Rc<Vec<u8>> {
    let (bytes, mut sent) = (Rc::new(bytes), 0);
    while sent < bytes.len() {
        let parts = [IoSlice::new(&bytes[sent..])];
        sent += poll_fn(|cx| socket.poll_write_zerocopy(cx, &parts, &|_| Box::new(bytes.clone()))).await.unwrap();
    }
    bytes
}

#[test]
fn zerocopy_bytes_arrive_and_are_released_and_loopback_disables_zerocopy() {
    on_shard(|host| async move {
        let (mut listener, port) = listen(&host).await;
        let expected: Vec<u8> = (0..8_000_000_u32).map(|at| (at % 251) as u8).collect();
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let reader = thread::spawn(move || {
            let mut received = vec![0; 8_000_000];
            client.read_exact(&mut received).map(|()| received)
        });
        let (mut socket, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        assert!(socket.supports_zerocopy());
        let sent_buffer = send_zerocopy(&mut *socket, expected.clone()).await;
        assert_eq!(poll_fn(|cx| socket.poll_read(cx, &mut [0])).await.unwrap(), 0);
        assert!(reader.join().unwrap().unwrap() == expected);
        assert_eq!((Rc::strong_count(&sent_buffer), socket.supports_zerocopy()), (1, false));
    });
}

#[test]
fn a_zerocopy_buffer_outlives_its_connection_until_the_peer_has_the_bytes() {
    on_shard(|host| async move {
        let (mut listener, port) = listen(&host).await;
        let client = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        client.set_recv_buffer_size(4096).unwrap();
        client.connect(&std::net::SocketAddr::from(([127, 0, 0, 1], port)).into()).unwrap();
        let (mut socket, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        let sent_buffer = send_zerocopy(&mut *socket, vec![7; 40_000]).await;
        drop(socket);
        assert!(Rc::strong_count(&sent_buffer) > 1);
        let mut received = Vec::new();
        (&client).read_to_end(&mut received).unwrap();
        assert!(received == *sent_buffer);
        while Rc::strong_count(&sent_buffer) > 1 {
            host.sleep(Duration::from_millis(1)).await;
        }
    });
}

#[test]
fn timers_fire_in_order_even_while_a_task_is_always_ready() {
    struct Note(u64, mailbox::Sender<u64>);
    impl Wake for Note {
        fn wake(self: Arc<Self>) {
            self.1.try_send(self.0);
        }
    }
    on_shard(|host| async move {
        host.spawn(async {
            loop {
                yield_now().await;
            }
        });
        let (sender, fired) = mailbox::queue(8);
        let start = host.now();
        let at = |millis| start + Duration::from_millis(millis);
        let set = |millis| host.set_timer(at(millis), Arc::new(Note(millis, sender.clone())).into());
        let [_, _, cancelled, ..] = [u64::MAX, 30, 5, 10, 20].map(set);
        host.cancel_timer(cancelled);
        for millis in [10, 20, 30] {
            assert_eq!(fired.receive().await, Ok(millis));
            assert!(host.now() >= at(millis));
        }
    });
}

/// See [`PREEMPTION_TIMER`], whose default is 100 ms.
#[test]
fn a_shard_that_loses_its_cpu_for_long_still_fires_its_timers() {
    static PAUSES: AtomicU64 = AtomicU64::new(0);
    static TICKS: AtomicU64 = AtomicU64::new(0);
    const PAUSES_MAX: u64 = 40;
    extern "C" fn pause(_: libc::c_int) {
        thread::sleep(Duration::from_millis(105));
        PAUSES.fetch_add(1, Ordering::SeqCst);
    }
    fn await_count(counter: &AtomicU64, count: u64) {
        for _ in 0..60_000 {
            if counter.load(Ordering::SeqCst) >= count {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
        panic!("the shard hangs after pause {}", PAUSES.load(Ordering::SeqCst));
    }
    let tick = |host: Host| -> LocalFuture<'static, ()> {
        Box::pin(async move {
            while PAUSES.load(Ordering::SeqCst) <= PAUSES_MAX {
                host.sleep(Duration::from_micros(5)).await;
                TICKS.fetch_add(1, Ordering::SeqCst);
            }
        })
    };
    // SAFETY: the handler only sleeps and counts.
    unsafe { signal(Signal::SIGUSR1, SigHandler::Handler(pause)) }.unwrap();
    let shard = spawn_shard("test".into(), usable_cpus()[0], Duration::ZERO, tick).unwrap();
    for pauses in 1..=PAUSES_MAX + 1 {
        await_count(&TICKS, TICKS.load(Ordering::SeqCst) + 10);
        // SAFETY: the thread has not been joined, so its id is valid.
        assert_eq!(unsafe { libc::pthread_kill(shard.as_pthread_t(), libc::SIGUSR1) }, 0);
        await_count(&PAUSES, pauses);
    }
    shard.join().unwrap().unwrap();
}

#[test]
fn background_jobs_take_turns_and_sleep() {
    on_shard(|host| async move {
        let (sender, receiver) = mailbox::queue(1);
        let receive = host.spawn_background(Priority::Normal, async move |_| receiver.receive().await);
        let send = host.spawn_background(Priority::Normal, async move |host| {
            let at = host.now() + Duration::from_millis(5);
            host.sleep_until(at).await;
            sender.try_send(host.now() >= at);
        });
        assert_eq!(futures_lite::future::zip(receive, send).await.0, Ok(true));
    });
}

/// Mounts a new XFS where only this thread and those that it starts can see it. That needs root and `mkfs.xfs`.
fn mount_xfs(image: &Path, mount_point: &Path) -> bool {
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    std::fs::File::create(image).unwrap().set_len(300 << 20).unwrap();
    std::fs::create_dir(mount_point).unwrap();
    unshare(CloneFlags::CLONE_NEWNS).is_ok()
        && succeeds(Command::new("mount").args(["--make-rprivate", "/"]))
        && succeeds(Command::new("mkfs.xfs").arg(image))
        && succeeds(Command::new("mount").args(["-o", "loop"]).args([image, mount_point]))
}

#[test]
fn a_file_on_xfs_grows_when_less_is_free_than_it_holds() {
    let dir = temp_dir();
    let mount_point = dir.path().join("xfs");
    if !mount_xfs(&dir.path().join("image"), &mount_point) {
        return eprintln!("skipped: this test needs root, loop devices and mkfs.xfs");
    }
    let path = mount_point.join("file");
    on_shard(move |host| async move {
        let file = host.disk().open(&path, OpenMode::Create).await.unwrap();
        let len = (host.disk().space(&path).await.unwrap().1 - (16 << 20)).next_multiple_of(BLOCK as u64);
        file.fallocate(len).await.unwrap();
        file.fallocate(len + BLOCK as u64).await.unwrap();
        file.write(len, filled(&host, 7, BLOCK)).await.unwrap();
        assert_eq!(file.fallocate(2 * len).await.unwrap_err().kind(), ErrorKind::StorageFull);
    });
    assert!(Command::new("umount").arg("--lazy").arg(mount_point).status().unwrap().success());
}

#[test]
fn a_spawned_task_starts_only_after_its_caller_pauses() {
    on_shard(|host| async move {
        let started = Rc::new(Cell::new(false));
        let flag = started.clone();
        host.spawn(async move { flag.set(true) });
        assert!(!started.get());
        yield_now().await;
        assert!(started.get());
    });
}

#[test]
fn a_task_that_yields_runs_less_often_than_tasks_that_wake_each_other_but_does_not_starve() {
    on_shard(|host| async move {
        let (steps, mut round_trips) = (Rc::new(Cell::new(0)), 0);
        let counter = steps.clone();
        host.spawn(async move {
            loop {
                counter.update(|count| count + 1);
                yield_now().await;
            }
        });
        while steps.get() < 10 || round_trips < 10_000 {
            host.uncancellable(async {}).await;
            round_trips += 1;
        }
        // In a single queue, it would take two steps per round trip.
        assert!(steps.get() < round_trips, "{} steps in {round_trips} round trips", steps.get());
    });
}

#[test]
fn shards_are_pinned_wake_each_other_and_end_with_their_main() {
    let cpu = *usable_cpus().last().unwrap();
    let (sender, receiver) = mailbox::queue(1);
    let main = move |host: Host| -> LocalFuture<'static, ()> {
        Box::pin(async move {
            host.spawn(host.sleep(Duration::MAX));
            sender.send(usable_cpus()).await.unwrap();
            sender.send(on_blocking_pool(|| Ok(usable_cpus())).await.unwrap()).await.unwrap();
        })
    };
    let other = spawn_shard("other".into(), cpu, Duration::ZERO, main).unwrap();
    on_shard(move |_| async move {
        assert_eq!(receiver.receive().await.unwrap(), [cpu]);
        assert_eq!(receiver.receive().await.unwrap(), [cpu]);
    });
    other.join().unwrap().unwrap();
}

#[test]
fn a_shard_that_polls_does_not_sleep() {
    let sleeps = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
    let main = move |host: Host| -> LocalFuture<'static, ()> {
        Box::pin(async move {
            // It may have to wait for a lock of the kernel's now and then.
            let mut without_sleep = 0;
            for _ in 0..50 {
                let before = sleeps();
                host.sleep(Duration::from_millis(2)).await;
                without_sleep += usize::from(sleeps() == before);
            }
            assert!(without_sleep > 10, "{without_sleep}");
        })
    };
    spawn_shard("test".into(), usable_cpus()[0], Duration::from_hours(1), main).unwrap().join().unwrap().unwrap();
}

#[test]
fn a_cpu_that_does_not_exist_is_named() {
    let shard = spawn_shard("test".into(), 5000, Duration::ZERO, |_| unreachable!()).unwrap();
    assert!(shard.join().unwrap().unwrap_err().contains("CPU 5000"));
}

#[test]
fn the_direct_io_check_leaves_only_the_directory_and_names_a_bad_one() {
    let top = temp_dir();
    let data = top.path().join("new/data");
    assert_eq!(check_direct_io(&data), Ok(()));
    assert_eq!(std::fs::read_dir(&data).unwrap().count(), 0);
    std::fs::write(data.join("file"), []).unwrap();
    assert!(check_direct_io(&data.join("file")).unwrap_err().contains("cannot write in the directory"));
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    assert_eq!(check_direct_io(in_memory.path()), Ok(()));
    assert!(is_in_memory(&in_memory.path().join("new/data")) && !is_in_memory(Path::new("/proc")));
}

#[test]
fn a_blocked_ring_gets_the_remedy_for_its_cause() {
    assert_eq!(check_io_uring(), Ok(()));
    assert!(checks::ring_remedy(&Errno::EPERM.into(), "2").contains("sysctl kernel.io_uring_disabled=0"));
    assert!(checks::ring_remedy(&Errno::EPERM.into(), "0").contains("seccomp"));
    let oldest = format!("Linux {}.{} or later", KERNEL_MIN.0, KERNEL_MIN.1);
    assert!(checks::ring_remedy(&Errno::ENOSYS.into(), "").contains(&oldest));
    assert!(include_str!("../../README.md").contains(&oldest));
}

#[test]
fn a_listener_on_the_ipv4_wildcard_takes_ipv6_too() {
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let port = listen_for_metrics("0.0.0.0", 0).unwrap();
    let connects = |host| std::net::TcpStream::connect((host, port.local_addr().unwrap().port())).is_ok();
    assert_eq!((connects("127.0.0.1"), connects("::1")), (true, has_ipv6));
}

#[test]
fn an_exceeded_quota_is_a_full_disk() {
    assert_eq!(quota_to_storage_full(Errno::EDQUOT.into()).kind(), ErrorKind::StorageFull);
}

#[test]
fn a_socket_operation_is_tried_again_after_eintr_and_eagain() {
    on_shard(|_| async {
        let (always_writable, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        for (errno, expected) in [(Errno::EINTR, Some(7)), (Errno::EAGAIN, Some(7)), (Errno::ECONNRESET, None)] {
            let (mut results, mut writable) = ([Err(errno.into()), Ok(7)].into_iter(), Readiness::for_writing());
            let result = poll_fn(|cx| writable.poll_call(cx, &always_writable, || results.next().unwrap())).await;
            assert_eq!(result.ok(), expected);
        }
    });
}

#[test]
fn more_operations_than_the_ring_holds_all_complete() {
    on_shard(|host| async move {
        let dir = temp_dir();
        let file = host.disk().open(&dir.path().join("file"), OpenMode::Create).await.unwrap();
        file.write(0, filled(&host, 7, BLOCK)).await.unwrap();
        let reads = futures_util::future::join_all((0..5000).map(|_| file.read(0, BLOCK))).await;
        assert!(reads.into_iter().all(|read| *read.unwrap() == [7; BLOCK]));
    });
}

#[test]
fn a_socket_that_is_dropped_while_it_waits_closes() {
    on_shard(|host| async move {
        let (mut listener, port) = listen(&host).await;
        let mut dialled = host.connect("127.0.0.1", port, OPTIONS).await.unwrap();
        let (mut accepted, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        let read = poll_fn(|cx| accepted.poll_read(cx, &mut [0]));
        assert!(host.timeout_at(host.now() + Duration::from_millis(1), read).await.is_none());
        drop(accepted);
        assert_eq!(poll_fn(|cx| dialled.poll_read(cx, &mut [0])).await.unwrap(), 0);
    });
}

#[test]
fn a_direct_read_sees_buffered_writes() {
    on_shard_and_in_background(|host| async move {
        let dir = temp_dir();
        let path = dir.path().join("file");
        let direct = host.disk().open(&path, OpenMode::Create).await.unwrap();
        direct.write(0, filled(&host, 7, BLOCK)).await.unwrap();
        let buffered = host.disk().open(&path, OpenMode::Buffered).await.unwrap();
        buffered.write_buffered(1, &mut [IoSlice::new(&[1, 2]), IoSlice::new(&[3]), IoSlice::new(&[])]).unwrap();
        assert_eq!(direct.read(0, BLOCK).await.unwrap()[..5], [7, 1, 2, 3, 7]);
    });
}

#[test]
fn a_write_to_a_half_closed_peer_that_does_not_read_does_not_spin() {
    on_shard(|host| async move {
        let (mut listener, port) = listen(&host).await;
        let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.shutdown(std::net::Shutdown::Write).unwrap();
        let (mut socket, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        let (bytes, start, mut waits) = (vec![0; 1 << 20], host.now(), 0);
        let write_for_ever = poll_fn(|cx| {
            while socket.poll_write(cx, &[IoSlice::new(&bytes)]).map(Result::unwrap).is_ready() {}
            waits += 1;
            std::task::Poll::<()>::Pending
        });
        host.timeout_at(start + Duration::from_millis(100), write_for_ever).await;
        assert!(waits < 1000, "{waits}");
    });
}
