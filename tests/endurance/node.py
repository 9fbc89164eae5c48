"""A ringmill process at a loopback address of the run's own, and what it uses."""

import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

HOST = f"127.65.{os.getpid() >> 8 & 255}.{os.getpid() % 254 + 1}"


@dataclass(frozen=True)
class Usage:
    memory: int
    descriptors: int
    disk: int
    files: int


class Node:
    def __init__(self, folder: Path, settings: Mapping[str, object], cgroup: Path | None = None) -> None:
        folder.mkdir()
        self.data, self.log, self.banner = folder / "data", folder / "log", folder / "banner"
        properties = folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in {**settings, "log.dirs": self.data}.items()))
        command = ["setpriv", "--pdeathsig", "KILL", os.environ["RINGMILL"], "serve", str(properties)]
        if cgroup:
            command = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(cgroup / "cgroup.procs"), *command]
        with self.banner.open("w") as banner, self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=banner, stderr=log)

    def expect_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            raise RuntimeError(f"a node has ended with status {status}:\n{self.log.read_text()[-2000:]}")

    def await_ready(self) -> None:
        while not self.banner.stat().st_size:
            self.expect_alive()
            time.sleep(0.1)

    def usage(self) -> Usage:
        self.expect_alive()
        process = Path("/proc") / str(self.process.pid)
        pages = int((process / "statm").read_text().split()[1])
        blocks = []
        for folder, _, names in os.walk(self.data):
            for name in names:
                with suppress(FileNotFoundError):
                    blocks.append(os.stat(f"{folder}/{name}").st_blocks)
        memory, descriptors = pages * os.sysconf("SC_PAGESIZE"), len(os.listdir(process / "fd"))
        return Usage(memory, descriptors, 512 * sum(blocks), len(blocks))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the build's disk, because a tmpfs has no direct I/O."""
    with TemporaryDirectory(dir=os.environ["ENDURANCE_BUILD"]) as folder:
        yield Path(folder)
