//! The process and its threads: CPU affinity, resource limits, signals and exit.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use std::sync::LazyLock;

use core_affinity::CoreId;
use nix::libc;
use nix::sched::CpuSet;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::utsname::uname;

use crate::model::Uuid;

/// The CPUs that the calling thread may run on, in order.
pub fn usable_cpus() -> Vec<usize> {
    // The call fails only on a machine with more CPUs than a `CpuSet` can name.
    match core_affinity::get_core_ids() {
        Some(cores) => cores.iter().map(|core| core.id).collect(),
        None => (0..CpuSet::count()).collect(),
    }
}

/// Whether a thread can be pinned to the CPU. `isolcpus` keeps a CPU out of the inherited mask, but allows that.
pub fn can_run_on(cpu: usize) -> bool {
    std::thread::spawn(move || pin_to_cpu(cpu)).join().expect("it does not panic")
}

pub fn host_name() -> String {
    uname().expect("uname cannot fail").nodename().to_string_lossy().into_owned()
}

/// The kernel's boot id. If it is unreadable, each process gets a random one, and so assumes that the machine has
/// rebooted.
pub(super) fn boot_id() -> Uuid {
    static BOOT: LazyLock<Uuid> = LazyLock::new(|| {
        let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let id = u128::from_str_radix(&text.trim().replace('-', ""), 16);
        Uuid(id.unwrap_or_else(|_| fastrand::u128(..)).to_be_bytes())
    });
    *BOOT
}

/// Raises the limit on open files as far as an ordinary user may, and returns it.
pub fn raise_file_limit() -> u64 {
    raise_limit(Resource::RLIMIT_NOFILE)
}

pub(super) fn raise_limit(resource: Resource) -> u64 {
    let (soft, hard) = getrlimit(resource).expect("the resource exists");
    setrlimit(resource, hard, hard).map_or(soft, |()| hard)
}

/// Pins the calling thread, and the threads and processes that it starts later. It neither allocates nor locks.
pub fn pin_to_cpu(cpu: usize) -> bool {
    // `core_affinity` panics on a CPU that its set cannot name.
    cpu < CpuSet::count() && core_affinity::set_for_current(CoreId { id: cpu })
}

/// Pins the calling thread. Its memory then comes from that CPU's NUMA node, whatever policy the process was started
/// with.
pub(super) fn pin_shard(cpu: usize) -> Result<(), String> {
    const MPOL_LOCAL: libc::c_int = 4;
    // SAFETY: this policy takes no mask. A kernel without NUMA refuses the call, and has only local memory.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, MPOL_LOCAL, std::ptr::null::<libc::c_ulong>(), 0_usize) };
    let error = || format!("cannot run on CPU {cpu}; name only CPUs in cpu.list that this process may use");
    pin_to_cpu(cpu).then_some(()).ok_or_else(error)
}

/// Lowers the calling thread's scheduling priority. Failure is harmless: the thread keeps its priority.
pub(super) fn lower_thread_priority(policy: libc::c_int, niceness: libc::c_int) {
    // SAFETY: the parameter is valid for the call, and on Linux both calls concern this thread alone.
    unsafe {
        libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 0 });
        libc::nice(niceness);
    }
}

/// Ignores SIGPIPE and SIGXFSZ, so that such writes fail instead of killing the process. Also ignores SIGIO, which is
/// sent when another process opens a file on which we hold a lease.
pub(super) fn ignore_write_signals() {
    for ignored in [Signal::SIGPIPE, Signal::SIGXFSZ, Signal::SIGIO] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { signal(ignored, SigHandler::SigIgn) }.expect("these signals can be ignored");
    }
}

/// Call this before any other thread exists: threads inherit the blocked signals, and one that does not block them
/// would end the process.
pub fn block_stop_signals() -> SigSet {
    let signals = Signal::SIGTERM | Signal::SIGINT;
    signals.thread_block().expect("these signals can be blocked");
    signals
}

/// Calls `action`, which must not block, on the first SIGTERM or SIGINT, and exits on the second. Any other thread must
/// have blocked them.
pub fn on_stop_signal(action: impl Fn() + Send + 'static) {
    let signals = block_stop_signals();
    let wait = |signals: SigSet| signals.wait().expect("these signals can be awaited");
    let watch = move || {
        wait(signals);
        // Called directly: starting a thread takes process-wide locks, which a starved background thread can hold for
        // long.
        action();
        exit_at_once(128 + wait(signals) as i32);
    };
    std::thread::Builder::new().name("signals".into()).spawn(watch).expect("a process can start its second thread");
}

/// Exits without running destructors or other threads, as a crash would.
pub(super) fn exit_at_once(status: i32) -> ! {
    super::log::flush_log();
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Starts a child that gets SIGTERM when the calling thread ends, however it ends. It has its own process group, so
/// that Ctrl-C reaches it only once, through us.
pub fn spawn_child(command: &mut Command) -> std::io::Result<Child> {
    let parent = nix::unistd::getpid();
    let stop_with_parent = move || {
        nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
        if nix::unistd::getppid() == parent { Ok(()) } else { Err(nix::errno::Errno::ESRCH.into()) }
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(stop_with_parent) }.process_group(0).spawn()
}

/// The child must not have been waited for yet, or its pid may have been reused.
pub fn send_sigterm(child: &Child) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGTERM);
}
