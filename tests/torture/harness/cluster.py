"""The nodes together, and waiting for them to be in order."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from harness import admin, network, scan
from harness.brokers import VOTERS, Broker
from harness.node import Node
from harness.wire import NotYet
from history import Recorder, Stall

T = TypeVar("T")

# With no fault in force, whatever is awaited must come within this many seconds.
# A wiped node copies a thousand small segments, each with its syncs, on a machine that may be busy.
PATIENCE = 180
TELL_SECONDS = 10


class Stalled(Exception):
    """The run cannot go on. Its history says why."""


class Cluster:
    def __init__(self, folder: Path, broker: Broker, cores: tuple[int, ...], record: Recorder) -> None:
        self.record = record
        self.ids = list(range(1, len(cores) + 1))
        network.build(self.ids)
        self.nodes = [Node(it, folder / f"node-{it}", broker, cores[it - 1], record) for it in self.ids]
        self.bootstrap = ",".join(f"{network.address(it)}:{network.PORT}" for it in self.ids)
        # The node that has lost data, until it is known to have got it back.
        self.wounded: Node | None = None

    def start(self) -> None:
        for node in self.nodes:
            node.start()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def await_(self, attempt: Callable[[], T]) -> T:
        began = told = time.monotonic()
        while True:
            self.start()
            try:
                return attempt()
            except NotYet as reason:
                if time.monotonic() > told + TELL_SECONDS:
                    told = time.monotonic()
                    print(f"          for {told - began:.0f} s now: {reason}", flush=True)
                if time.monotonic() > began + PATIENCE:
                    self.record(Stall(str(reason)))
                    raise Stalled from reason
            time.sleep(0.25)

    def expect_serving(self) -> None:
        for node in self.ids:
            expect_live(node)

    def expect_whole(self) -> admin.Layout:
        """Every node is asked, since any one may be behind."""
        for node in self.ids:
            layout = admin.layout(node)
            if absent := set(self.ids) - set(layout.brokers):
                raise NotYet(f"node {node} does not list nodes {sorted(absent)}")
            for partition, replicas in layout.replicas.items():
                if len(replicas) != admin.COPIES or set(replicas) != set(layout.in_sync[partition]):
                    raise NotYet(f"for node {node}, {layout.in_sync[partition]} of {replicas} have {partition} in sync")
        if (voters := admin.voters_in_step(self.ids[0])) != list(VOTERS):
            raise NotYet(f"only the voters {voters} have all the metadata")
        return layout

    def expect_mended(self) -> None:
        """The fault model allows the next loss once this holds."""
        if not self.wounded:
            return
        layout = self.expect_whole()
        for partition, replicas in layout.replicas.items():
            for broker in replicas:
                if admin.node_of(broker) == self.wounded.id:
                    scan.touch(layout, broker, partition)
        self.expect_whole()
        self.wounded = None


def expect_live(node: int) -> None:
    if node not in admin.layout(node).brokers:
        raise NotYet(f"node {node} does not list itself")
