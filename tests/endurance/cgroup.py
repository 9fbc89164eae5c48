"""A memory limit that the kernel enforces, as in a container."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


class MemoryCgroup:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.is_v1 = (directory / "memory.limit_in_bytes").exists()

    def set_limit(self, limit: int) -> None:
        if self.is_v1:
            # cgroup v1 counts socket buffers separately, and only once they have a limit. That limit would squeeze
            # them, so it is out of reach, and `peak` adds them.
            (self.directory / "memory.kmem.tcp.limit_in_bytes").write_text(str(1 << 40))
        (self.directory / ("memory.limit_in_bytes" if self.is_v1 else "memory.max")).write_text(str(limit))
        if (swap := self.directory / ("memory.swappiness" if self.is_v1 else "memory.swap.max")).exists():
            swap.write_text("0")

    def wrapper(self) -> list[str]:
        """A command prefix that runs the command in this cgroup."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.directory / "cgroup.procs")]

    def peaks(self) -> dict[str, int]:
        """The most that was ever in use, in parts that add up to no less than that."""
        files = {"in all": "memory.peak"}
        if self.is_v1:
            files = {"process": "memory.max_usage_in_bytes", "socket buffers": "memory.kmem.tcp.max_usage_in_bytes"}
        return {part: int((self.directory / name).read_text()) for part, name in files.items()}


def parent() -> Path:
    """Our own cgroup. Under cgroup v2, one that has processes can have no children with limits."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return Path(f"{ROOT}/memory{own['memory']}") if "memory" in own else Path(f"{ROOT}{Path(own['']).parent}")


@contextmanager
def memory_cgroup(limit: int) -> Iterator[MemoryCgroup]:
    directory = parent() / f"ringmill-overload-{os.getpid()}"
    directory.mkdir()
    try:
        cgroup = MemoryCgroup(directory)
        cgroup.set_limit(limit)
        yield cgroup
    finally:
        directory.rmdir()
