"""A cluster whose every log directory is a file system of its own, and the operator's commands against it."""

import json
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.cluster import Cluster, Topology
from harness.disk import Disk, file_system_of
from harness.environment import ringmill_binary, scratch_directory
from harness.node import Node
from harness.properties import Settings, parse_properties
from harness.wait import TIMEOUT_SECONDS, NotReady, retry
from harness.wire import Address
from runbook.procedure import Procedure

DISK_BYTES = 512 << 20
PARTITIONS = 3
COMMON_PROPERTIES = Path(__file__).with_name("node.properties")


def host_of(node: int, site: int = 0) -> str:
    """The run has its own network namespace, so every node can have the manual's ports."""
    return f"127.0.{site}.{node}"


class RunbookNode(Node):
    def __init__(self, node_id: int, directory: Path, settings: Settings, disks: int, disk_bytes: int) -> None:
        super().__init__(directory, settings)
        self.id, self.disk_bytes = node_id, disk_bytes
        # Their `data` directories are `log.dirs` at the next start.
        self.disks = [self.new_disk(index) for index in range(disks)]

    def new_disk(self, index: int) -> Disk:
        """XFS on odd nodes if the disk is large enough for it, and otherwise ext4."""
        file_system = file_system_of(self.id) if self.disk_bytes >= 300 << 20 else "ext4"
        return Disk(self.directory / f"disk-{index}", file_system, self.disk_bytes)

    def log_dirs(self) -> list[Path]:
        return [disk.data for disk in self.disks]

    def replace_disk(self, index: int) -> None:
        """Mounts an empty file system at the same path. The node must have no file open on the old one."""
        self.disks[index].unmount()
        self.disks[index] = self.new_disk(index)

    def replace_machine(self) -> None:
        """Leaves the node stopped, with empty disks."""
        self.kill()
        for index in range(len(self.disks)):
            self.replace_disk(index)

    def move_metadata_log_aside(self) -> None:
        log = self.log_dirs()[0] / "__cluster_metadata"
        log.rename(log.with_name("__cluster_metadata.old"))

    def await_log(self, text: str) -> None:
        def check() -> None:
            if text not in self.log.read_text(errors="replace"):
                raise NotReady(f"node {self.id} has not logged {text!r}")

        retry(check)


class RunbookCluster(Cluster[RunbookNode]):
    def __init__(
        self, directory: Path, procedure: Procedure, site: int, settings: Settings, disks: int, disk_bytes: int
    ) -> None:
        common = {**parse_properties(COMMON_PROPERTIES.read_text()), **settings}
        listeners, voters = ({node: Address(host_of(node, site), port) for node in (1, 2, 3)} for port in (9092, 9093))
        super().__init__(
            directory,
            Topology(listeners, voters),
            lambda node, path, own: RunbookNode(node, path, {**common, **own}, disks, disk_bytes),
        )
        self.procedure = procedure
        # How `ringmill` connects.
        self.connection = ["-b", self.bootstrap]

    def start_only(self, *ids: int) -> None:
        """Starts these nodes together, and waits until they are ready."""
        for node in ids:
            self.nodes[node].start()
        for node in ids:
            self.nodes[node].await_ready()

    def attempt(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Runs a command that needs no cluster, or has its own connection flags, and may fail."""
        self.procedure.on_command(arguments)
        command = [ringmill_binary(), *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)

    def ringmill(self, *arguments: str, stdin: str = "") -> str:
        """Runs a command against the cluster, expects it to succeed, and returns its output."""
        result = self.attempt(*arguments, *self.connection, stdin=stdin)
        assert result.returncode == 0, f"ringmill {' '.join(arguments)}: {result.stderr}"
        return result.stdout

    def create(self, topic: str, *settings: str) -> None:
        self.ringmill("topic", "create", topic, f"--partitions={PARTITIONS}", *(f"--set={it}" for it in settings))

    def status(self) -> dict[str, Any]:
        """The JSON of `cluster status`, and its complaint under `problems`. Raises `NotReady` if it prints none."""
        result = self.attempt("cluster", "status", "--json", "--timeout=3", *self.connection)
        if not result.stdout:
            raise NotReady(result.stderr)
        return {**json.loads(result.stdout), "problems": result.stderr}

    def await_problem(self, text: str) -> dict[str, Any]:
        def check() -> dict[str, Any]:
            status = self.status()
            if text not in status["problems"]:
                raise NotReady(f"expected {text!r}, and the problems are {status['problems']!r}")
            return status

        return retry(check)

    def await_healthy(self, voters: Sequence[int] = (1, 2, 3)) -> None:
        """Waits until `cluster status` exits with 0, and lists exactly these voters."""

        def check() -> None:
            status = self.status()
            listed = sorted(it["quorum_member"] for it in status["quorum"] if it["role"] != "observer")
            if status["problems"] or listed != list(voters):
                raise NotReady(f"the voters are {listed}, and the problems {status['problems']!r}")

        retry(check)

    def cut_power(self, ids: Sequence[int] = (1, 2, 3)) -> None:
        """The nodes stop at once, and lose what they had not fsynced."""
        nodes = [self.nodes[node] for node in ids]
        for node in nodes:
            node.send_signal(signal.SIGSTOP)
        for disk in (disk for node in nodes for disk in node.disks):
            disk.shut_down()
        self.kill(ids)
        for disk in (disk for node in nodes for disk in node.disks):
            disk.remount()


@contextmanager
def stopped_cluster(
    procedure: Procedure,
    *,
    site: int = 0,
    settings: Settings | None = None,
    disks: int = 1,
    disk_bytes: int = DISK_BYTES,
) -> Iterator[RunbookCluster]:
    """Three voters that are not started. If the block raises, the end of each node's log is added to the exception."""
    with scratch_directory() as directory:
        cluster = RunbookCluster(directory, procedure, site, settings or {}, disks, disk_bytes)
        try:
            yield cluster
        except Exception as error:
            for node in cluster.nodes.values():
                error.add_note(f"end of the log of node {node.id} of site {site}:\n{node.log_tail()}")
            raise
        finally:
            cluster.kill()
            for disk in (disk for node in cluster.nodes.values() for disk in node.disks):
                disk.unmount()


@contextmanager
def following(
    heading: str, *, settings: Settings | None = None, disks: int = 1, disk_bytes: int = DISK_BYTES
) -> Iterator[RunbookCluster]:
    """A healthy cluster. The block must run every `ringmill` command under that heading of the runbook."""
    procedure = Procedure(heading)
    with stopped_cluster(procedure, settings=settings, disks=disks, disk_bytes=disk_bytes) as cluster:
        cluster.start_and_wait()
        cluster.await_healthy()
        yield cluster
        procedure.expect_followed()
