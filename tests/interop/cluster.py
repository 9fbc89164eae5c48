"""Three nodes of a test's own, which it can kill."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from broker import wait_until
from programs import BOOTSTRAP, BUILD, HERE

NODES = (1, 2, 3)
# A node's further settings, which win over the usual ones.
Settings = Callable[["Cluster", int], list[str]]


class Cluster:
    """It listens at the address of the run's node, on some of the thousand ports from `first_port` on."""

    def __init__(self, folder: Path, first_port: int, settings: Settings) -> None:
        host = BOOTSTRAP.rpartition(":")[0]
        self.folder, self.settings = folder, settings
        self.listeners = {node: f"{host}:{first_port + node}" for node in NODES}
        self.voters = {node: f"{host}:{first_port + 10 + node}" for node in NODES}
        self.bootstrap = ",".join(self.listeners.values())
        self.running: dict[int, subprocess.Popen[bytes]] = {}

    def spawn(self, node: int) -> None:
        command = [os.environ["RINGMILL"], "serve", f"{HERE}/cluster.properties"]
        for setting in (
            f"node.id={node}",
            f"listeners=PLAINTEXT://{self.listeners[node]},CONTROLLER://{self.voters[node]}",
            "controller.quorum.voters=" + ",".join(f"{voter}@{address}" for voter, address in self.voters.items()),
            f"log.dirs={self.folder}/data-{node}",
            *self.settings(self, node),
        ):
            command += ["--override", setting]
        with (self.folder / f"banner-{node}").open("w") as banner:
            self.running[node] = subprocess.Popen(command, stdout=banner)

    def is_ready(self, node: int) -> bool:
        assert self.running[node].poll() is None, f"node {node} has ended"
        return (self.folder / f"banner-{node}").stat().st_size > 0

    def start(self) -> None:
        """Starts the nodes that were killed, and waits until all serve."""
        for node in NODES:
            if node not in self.running:
                self.spawn(node)
        wait_until(lambda: all(map(self.is_ready, NODES)), "every node serves")

    def kill(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            process = self.running.pop(node)
            process.kill()
            process.wait()


@contextmanager
def three_nodes(first_port: int, settings: Settings = lambda *_: []) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="cluster.", dir=BUILD) as folder:
        cluster = Cluster(Path(folder), first_port, settings)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.kill(list(cluster.running))
