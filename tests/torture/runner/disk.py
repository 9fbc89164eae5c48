"""A node's own file system, which can be filled, wiped and corrupt."""

import errno
import os
import shutil
import subprocess
from pathlib import Path
from random import Random

DISK_BYTES = 2 << 30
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
    def __init__(self, root: Path, file_system: str) -> None:
        make, mount_options = FILE_SYSTEMS[file_system]
        self.root = root
        self.data = root / "data"
        self.filler = root / "filler"
        root.mkdir()
        image = root.with_suffix(".image")
        with image.open("wb") as file:
            file.truncate(DISK_BYTES)
        try:
            subprocess.run([*make, image], check=True)
            subprocess.run(["mount", "-o", mount_options, image, root], check=True)
        finally:
            # The mount keeps it alive, and goes with the run's last process.
            image.unlink()

    def unmount(self, copy_to: Path | None) -> None:
        if copy_to and self.data.exists():
            subprocess.run(["cp", "-a", "--sparse=always", self.data, copy_to], check=True)
        subprocess.run(["umount", self.root], check=True)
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
