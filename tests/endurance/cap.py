"""A memory limit that the kernel enforces, as in a container."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


class Cap:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_v1 = (folder / "memory.limit_in_bytes").exists()

    def limit_to(self, limit: int) -> None:
        if self.is_v1:
            # The first version counts socket buffers apart, and only once they have a limit. That limit would squeeze
            # them, so it is out of reach, and `peak` adds them.
            (self.folder / "memory.kmem.tcp.limit_in_bytes").write_text(str(1 << 40))
        (self.folder / ("memory.limit_in_bytes" if self.is_v1 else "memory.max")).write_text(str(limit))
        if (swap := self.folder / ("memory.swappiness" if self.is_v1 else "memory.swap.max")).exists():
            swap.write_text("0")

    def peaks(self) -> dict[str, int]:
        """The most that was ever in use, in parts that add up to no less than that."""
        files = {"in all": "memory.peak"}
        if self.is_v1:
            files = {"process": "memory.max_usage_in_bytes", "socket buffers": "memory.kmem.tcp.max_usage_in_bytes"}
        return {part: int((self.folder / name).read_text()) for part, name in files.items()}


def parent() -> Path:
    """Our own cgroup. Under the second version, one that has processes can have no children with limits."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return Path(f"{ROOT}/memory{own['memory']}") if "memory" in own else Path(f"{ROOT}{Path(own['']).parent}")


@contextmanager
def memory_cap(limit: int) -> Iterator[Cap]:
    folder = parent() / f"ringmill-siege-{os.getpid()}"
    folder.mkdir()
    try:
        cap = Cap(folder)
        cap.limit_to(limit)
        yield cap
    finally:
        folder.rmdir()
