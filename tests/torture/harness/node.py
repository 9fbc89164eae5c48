"""One node's process."""

import signal
import subprocess
from pathlib import Path

from harness import network
from harness.brokers import Broker
from harness.disk import Disk, file_system_of
from history import Crash, Recorder

STOP_SECONDS = 20


class Node:
    def __init__(self, number: int, home: Path, broker: Broker, cores: int, record: Recorder) -> None:
        self.id, self.home, self.broker, self.cores, self.record = number, home, broker, cores, record
        home.mkdir()
        self.disk = Disk(home / "disk", file_system_of(number))
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Does nothing if it runs."""
        self.reap()
        if not self.process:
            command = self.broker.prepare(self.home, self.id, self.disk.data, self.cores)
            with (self.home / "banner").open("wb") as banner, (self.home / "log").open("ab") as log:
                self.process = subprocess.Popen(
                    [*network.inside(self.id), *command], stdin=subprocess.DEVNULL, stdout=banner, stderr=log
                )

    def reap(self) -> None:
        """Notes an end that nobody asked for."""
        if self.process and self.process.poll() is not None:
            self.judge(self.process.returncode, was_told=False)

    def judge(self, status: int, was_told: bool) -> None:
        self.process = None
        last_words = (self.home / "log").read_text(errors="replace").rstrip().rpartition("\n")[2]
        has_served = (self.home / "banner").stat().st_size > 0
        # A start or a stop may fail on a full disk, if it says so.
        if (has_served and not was_told) or status != 1 or "No space left" not in last_words:
            how = "was told to stop, and ended" if was_told else "ended by itself"
            self.record(Crash(f"node {self.id}", f"{how} with status {status}: {last_words}"))

    def send(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        if self.process and self.process.wait() != -signal.SIGKILL:
            self.reap()
        self.process = None

    def stop(self) -> None:
        self.reap()
        if not self.process:
            return
        self.send(signal.SIGTERM)
        try:
            # A JVM ends with the signal's number even when all has gone well.
            if (status := self.process.wait(STOP_SECONDS)) not in (0, 128 + signal.SIGTERM):
                self.judge(status, was_told=True)
            self.process = None
        except subprocess.TimeoutExpired:
            if self.broker.stops_without_quorum:
                self.record(Crash(f"node {self.id}", f"did not stop within {STOP_SECONDS} s"))
            self.kill()
