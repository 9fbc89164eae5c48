"""A node with its own network namespace and file systems, whose unexpected exits are recorded in the history."""

import signal
import subprocess
from pathlib import Path

from harness.disk import Disk, file_system_of
from harness.node import Node
from harness.properties import Settings, parse_properties
from torture.history import Crash, Recorder
from torture.runner import network
from torture.runner.brokers import Broker

STOP_TIMEOUT_SECONDS = 20
COMMON_PROPERTIES = Path(__file__).parents[1] / "node.properties"


class TortureNode(Node):
    def __init__(
        self, node_id: int, directory: Path, settings: Settings, broker: Broker, cores: int, record: Recorder
    ) -> None:
        common = parse_properties(COMMON_PROPERTIES.read_text())
        settings = {**common, **settings, **broker.settings, "broker.rack": f"rack-{node_id}"}
        super().__init__(directory, settings, launcher=broker.launcher, wrapper=network.inside(node_id))
        self.id, self.broker, self.cores, self.record = node_id, broker, cores, record
        # The first has the metadata log.
        self.disks = [self.new_disk(index) for index in range(broker.disks)]
        self.data = self.disks[0].data
        self.has_corrupt_file = False

    def new_disk(self, index: int) -> Disk:
        return Disk(self.directory / f"disk-{index}", file_system_of(self.id))

    def log_dirs(self) -> list[Path]:
        return [disk.data for disk in self.disks]

    def start(self) -> None:
        """Also restarts a node that has crashed."""
        self.reap()
        if self.broker.has_cores_setting:
            self.settings["cores"] = self.cores
        super().start()

    def reap(self) -> None:
        """Records the exit of a process that ended by itself."""
        if self.process and (status := self.process.poll()) is not None:
            self.process = None
            self.record_exit(status, after_sigterm=False)

    def kill(self) -> int | None:
        self.has_corrupt_file = self.has_corrupt_file and not self.has_printed_banner()
        status = super().kill()
        if status is not None and status != -signal.SIGKILL:
            self.record_exit(status, after_sigterm=False)
        return status

    def stop(self, timeout: float = STOP_TIMEOUT_SECONDS) -> int | None:
        self.reap()
        self.has_corrupt_file = self.has_corrupt_file and not self.has_printed_banner()
        try:
            status = super().stop(timeout)
        except subprocess.TimeoutExpired:
            if self.broker.stops_without_quorum:
                self.record(Crash(f"node {self.id}", f"did not stop within {timeout} s"))
            return self.kill()
        # A JVM exits with 128 + SIGTERM even after a clean shutdown.
        if status is not None and status not in (0, 128 + signal.SIGTERM):
            self.record_exit(status, after_sigterm=True)
        return status

    def record_exit(self, status: int, after_sigterm: bool) -> None:
        last_line = self.log_tail().rpartition("\n")[2]
        was_repairing = self.has_corrupt_file and not self.has_printed_banner()
        # A start that must rebuild a corrupt file may fail on a full disk, provided that the node reports ENOSPC.
        if not was_repairing or status != 1 or "No space left" not in last_line:
            how = "exited after SIGTERM" if after_sigterm else "exited unexpectedly"
            self.record(Crash(f"node {self.id}", f"{how} with status {status}: {last_line}"))
