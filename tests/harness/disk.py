"""A loop-mounted file system, which can be filled, wiped, corrupted and cut off from power. Needs root."""

import errno
import fcntl
import os
import shutil
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from harness.wait import wait_until

DISK_BYTES = 2 << 30
# FS_IOC_SHUTDOWN of ext4 and XFS, and its flag to write back neither data nor the file system's log.
SHUTDOWN, WITHOUT_FLUSH = 0x8004587D, 2
# The command that makes each, and the options with which it is mounted.
FILE_SYSTEMS = {
    "ext4": (["mkfs.ext4", "-q", "-m0", "-E", "lazy_itable_init,lazy_journal_init"], "loop,noinit_itable"),
    "xfs": (["mkfs.xfs", "-q"], "loop"),
}


def file_system_of(node: int) -> str:
    """XFS for the odd nodes, if the kernel has it. The two differ in how much room they need to grow a file."""
    is_loaded = "xfs" in Path("/proc/filesystems").read_text().split()
    has_xfs = is_loaded or Path("/lib/modules", os.uname().release, "kernel/fs/xfs").exists()
    return "xfs" if has_xfs and node % 2 == 1 else "ext4"


class Disk:
    def __init__(self, root: Path, file_system: str, size: int = DISK_BYTES) -> None:
        """XFS needs a `size` of at least 300 MiB."""
        make, self.mount_options = FILE_SYSTEMS[file_system]
        self.root = root
        self.data = root / "data"
        self.filler = root / "filler"
        root.mkdir()
        image = root.with_suffix(".image")
        self.image = image.open("wb")
        try:
            self.image.truncate(size)
            subprocess.run([*make, image], check=True)
        finally:
            # The open file and the mount keep it alive, and go with the run's last process.
            image.unlink()
        self._mount()

    def _mount(self) -> None:
        image = f"/proc/{os.getpid()}/fd/{self.image.fileno()}"
        subprocess.run(["mount", "--no-canonicalize", "-o", self.mount_options, image, self.root], check=True)

    def _unmount(self) -> None:
        """io_uring can hold the files of a dead process for a moment."""
        wait_until(
            lambda: subprocess.run(["umount", self.root], capture_output=True).returncode == 0,
            f"{self.root} can be unmounted",
        )

    def shut_down(self) -> None:
        """Drops what is only in the page cache, as power loss does. All further I/O fails, until `remount`."""
        directory = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.ioctl(directory, SHUTDOWN, struct.pack("I", WITHOUT_FLUSH))
        finally:
            os.close(directory)

    def remount(self) -> None:
        self._unmount()
        self._mount()

    @contextmanager
    def unmounted(self) -> Iterator[None]:
        """Leaves an empty mount point meanwhile."""
        self._unmount()
        try:
            yield
        finally:
            shutil.rmtree(self.data, ignore_errors=True)
            self._mount()

    def unmount(self, copy_to: Path | None = None) -> None:
        if copy_to and self.data.exists():
            subprocess.run(["cp", "-a", "--sparse=always", self.data, copy_to], check=True)
        self._unmount()
        self.image.close()
        self.root.rmdir()

    def fill(self) -> None:
        with self.filler.open("ab") as file:
            step = DISK_BYTES
            while step >= 4096:
                try:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 2

    def free(self) -> None:
        self.filler.unlink()

    def wipe(self) -> None:
        shutil.rmtree(self.data, ignore_errors=True)

    def files(self, *patterns: str) -> list[Path]:
        """Those that hold anything but zeros."""
        found = sorted(path for pattern in patterns for path in self.data.glob(pattern))
        return [path for path in found if path.read_bytes().strip(b"\0")]


def flip(path: Path, random: Random) -> int:
    """Changes one byte, and says which. It is never a zero, because much of a file may be padding or reserved room."""
    content = path.read_bytes()
    position = random.choice([position for position, byte in enumerate(content) if byte])
    with path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), bytes([content[position] ^ random.randrange(1, 256)]), position)
        os.fsync(file.fileno())
    return position
