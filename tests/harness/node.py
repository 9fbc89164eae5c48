"""One broker process, with its properties file, log and data in one directory."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.environment import KILL_WITH_PARENT
from harness.launchers import Launcher, launch_ringmill
from harness.properties import Settings, format_properties
from harness.wait import TIMEOUT_SECONDS, wait_until

LOG_TAIL_CHARACTERS = 4000


@dataclass(frozen=True)
class Usage:
    memory: int
    descriptors: int
    disk: int
    files: int


class Node:
    """`wrapper` is a command prefix that must exec its arguments, such as `nsenter`."""

    def __init__(
        self, directory: Path, settings: Settings, *, launcher: Launcher = launch_ringmill, wrapper: Sequence[str] = ()
    ) -> None:
        directory.mkdir()
        self.directory, self.launcher, self.wrapper = directory, launcher, wrapper
        # Changes to these two take effect at the next start.
        self.settings, self.data = dict(settings), directory / "data"
        self.log, self.stdout = directory / "log", directory / "stdout"
        # None before the first start, and after `kill` or `stop`.
        self.process: subprocess.Popen[bytes] | None = None

    def log_dirs(self) -> list[Path]:
        return [self.data]

    def write_properties(self) -> Path:
        properties = self.directory / "server.properties"
        properties.write_text(format_properties(self.settings | {"log.dirs": ",".join(map(str, self.log_dirs()))}))
        return properties

    def start(self) -> None:
        """Starts the process unless it is already started. Does not wait for it to be ready."""
        if self.process:
            return
        command = [*self.wrapper, *KILL_WITH_PARENT, *self.launcher(self.write_properties(), self.data)]
        with self.stdout.open("wb") as stdout, self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=log)

    def has_printed_banner(self) -> bool:
        """ringmill prints its banner to stdout once it accepts clients. Kafka prints none."""
        return self.stdout.stat().st_size > 0

    def await_ready(self) -> None:
        def is_ready() -> bool:
            self.expect_running()
            return self.has_printed_banner()

        wait_until(is_ready, f"{self.directory.name} is ready")

    def expect_running(self) -> None:
        assert self.process, f"{self.directory.name} is not started"
        if (status := self.process.poll()) is not None:
            raise RuntimeError(f"{self.directory.name} exited with status {status}:\n{self.log_tail()}")

    def log_tail(self) -> str:
        return self.log.read_text(errors="replace")[-LOG_TAIL_CHARACTERS:].rstrip() if self.log.exists() else ""

    def send_signal(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def kill(self) -> int | None:
        """Sends SIGKILL. Returns the exit status, or None if the node was not started."""
        return self._end(signal.SIGKILL, None)

    def stop(self, timeout: float = TIMEOUT_SECONDS) -> int | None:
        """Like `kill`, with SIGTERM. Raises `subprocess.TimeoutExpired` if the node is still running at the timeout."""
        return self._end(signal.SIGTERM, timeout)

    def _end(self, number: signal.Signals, timeout: float | None) -> int | None:
        self.send_signal(number)
        status = self.process.wait(timeout) if self.process else None
        self.process = None
        return status

    def usage(self) -> Usage:
        self.expect_running()
        assert self.process
        proc = Path("/proc") / str(self.process.pid)
        resident_pages = int((proc / "statm").read_text().split()[1])
        blocks = []
        for directory, _, names in os.walk(self.data):
            for name in names:
                with suppress(FileNotFoundError):
                    blocks.append(os.stat(f"{directory}/{name}").st_blocks)
        memory, descriptors = resident_pages * os.sysconf("SC_PAGESIZE"), len(os.listdir(proc / "fd"))
        return Usage(memory, descriptors, 512 * sum(blocks), len(blocks))
