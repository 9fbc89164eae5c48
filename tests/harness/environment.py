"""Paths, addresses and command prefixes that all suites use."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PROJECT = Path(__file__).parents[2]
BUILD = Path(os.environ["TEST_BUILD"])

JVM = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
# A command with this prefix gets SIGKILL when the thread that started it exits.
KILL_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]


def ringmill_binary() -> str:
    return os.environ["RINGMILL"]


def loopback_host() -> str:
    """A loopback address derived from the process id, so that concurrent runs can use the same ports."""
    return f"127.64.{os.getpid() >> 8 & 255}.{os.getpid() % 254 + 1}"


def raise_file_limit() -> None:
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A temporary directory on the build's disk, because /tmp may be a tmpfs, which has no direct I/O."""
    with TemporaryDirectory(prefix="scratch.", dir=BUILD) as directory:
        yield Path(directory)
