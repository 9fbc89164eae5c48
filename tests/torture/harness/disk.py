"""A node's own file system, which can be filled, wiped and damaged."""

import errno
import os
import shutil
import subprocess
from pathlib import Path
from random import Random

DISK_BYTES = 2 << 30


class Disk:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.data = root / "data"
        self.filler = root / "filler"
        root.mkdir()
        image = root.with_suffix(".image")
        with image.open("wb") as file:
            file.truncate(DISK_BYTES)
        try:
            subprocess.run(["mkfs.ext4", "-q", "-m0", "-E", "lazy_itable_init,lazy_journal_init", image], check=True)
            subprocess.run(["mount", "-o", "loop,noinit_itable", image, root], check=True)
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
