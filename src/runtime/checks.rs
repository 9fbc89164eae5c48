//! Startup checks of the machine. Each failure gives the cause and the remedy.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use io_uring::{IoUring, Probe};
use nix::errno::Errno;
use nix::libc::O_DIRECT;
use nix::sys::resource::Resource;

use super::permissions::DIRECTORY_MODE;
use super::{descriptor, has_errno, process};
use crate::host::BLOCK;

/// The oldest Linux that a node supports.
pub const KERNEL_MIN: (u32, u32) = (5, 8);
/// glommio refuses to start with less.
const LOCKED_BYTES_MIN: u64 = 512 << 10;
const MORE_LOCKED_MEMORY: &str = "raise it with `ulimit -l 8192`, LimitMEMLOCK=8M in a systemd unit, or \
                                  `--ulimit memlock=8388608` for Docker";
const USE_ANOTHER_DIR: &str = "set log.dirs to a directory on a disk with a file system such as XFS or ext4";

pub fn check_io_uring() -> Result<(), String> {
    let locked = process::raise_limit(Resource::RLIMIT_MEMLOCK);
    if locked < LOCKED_BYTES_MIN {
        let (needed, limit) = (LOCKED_BYTES_MIN >> 10, locked >> 10);
        return Err(format!(
            "io_uring needs {needed} KiB of locked memory, and the limit is {limit} KiB; {MORE_LOCKED_MEMORY}"
        ));
    }
    let ring = IoUring::new(1).map_err(|error| explain_ring_failure(&error))?;
    // A kernel that cannot be probed lacks some of the operations that we use.
    ring.submitter().register_probe(&mut Probe::new()).map_err(|error| explain_ring_failure(&error))
}

pub(super) fn explain_ring_failure(error: &io::Error) -> String {
    let setting = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    format!("cannot use io_uring: {error}; {}", ring_remedy(error, setting.trim()))
}

pub(super) fn ring_remedy(error: &io::Error, disabled: &str) -> String {
    const SECCOMP: &str = "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile, as \
                           ringmill's seccomp.json does with `--security-opt seccomp=seccomp.json`";
    let (major, minor) = KERNEL_MIN;
    match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::EPERM if matches!(disabled, "1" | "2") => {
            format!("kernel.io_uring_disabled is {disabled}, so run `sysctl kernel.io_uring_disabled=0` as root")
        }
        Errno::EPERM | Errno::EACCES => format!("a security policy blocks it, as most containers' do, so {SECCOMP}"),
        Errno::ENOSYS => format!("use Linux {major}.{minor} or later, built with io_uring; in a container, {SECCOMP}"),
        Errno::ENOMEM => format!("the limit on locked memory may be too low for this many cores; {MORE_LOCKED_MEMORY}"),
        Errno::EMFILE => "the limit on open files is too low, so raise it with `ulimit -n`".into(),
        _ => format!("ringmill needs Linux {major}.{minor} or later"),
    }
}

/// Creates the directory if it is missing, and tries a direct write in it, or a buffered one on tmpfs. A full disk
/// passes, because it can still be read.
pub fn check_direct_io(dir: &Path) -> Result<(), String> {
    let shown = dir.display();
    let unwritable = |error: io::Error| {
        format!("cannot write in the directory {shown}: {error}; let this user write there, or set log.dirs to another")
    };
    create_durably(dir).map_err(unwritable)?;
    if !Path::new("/proc/self/mountinfo").exists() {
        return Err("cannot find this process's mounts in /proc; mount the proc file system there".into());
    }
    let probe = dir.join(format!(".probe-{}", std::process::id()));
    let result = write_one_block(&probe, if descriptor::is_in_memory(dir) { 0 } else { O_DIRECT });
    let _ = fs::remove_file(&probe);
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Ok(()),
        Err(error) if has_errno(&error, Errno::EINVAL) || has_errno(&error, Errno::EOPNOTSUPP) => {
            Err(format!("the file system of {shown} does not support direct I/O (O_DIRECT); {USE_ANOTHER_DIR}"))
        }
        other => other.map_err(unwritable),
    }
}

/// Creates the directory and fsyncs the parents of all new ones. Later code cannot know which of them are new.
fn create_durably(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(&dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(|parent| fs::File::open(parent)?.sync_all())
}

fn write_one_block(path: &Path, flags: i32) -> io::Result<()> {
    #[repr(align(4096))]
    struct Block([u8; BLOCK]);
    let file = fs::File::options().write(true).create(true).truncate(true).custom_flags(flags).open(path)?;
    file.write_all_at(&Block([0; BLOCK]).0, 0)
}
