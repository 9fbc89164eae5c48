"""The cluster under test, and the conditions that a run waits for."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from harness import admin
from harness.cluster import Cluster, Topology
from harness.properties import Settings
from harness.wait import NotReady, retry
from torture.history import Recorder, Stall
from torture.runner import network, scan
from torture.runner.brokers import Broker
from torture.runner.node import TortureNode
from torture.workload import REPLICATION_FACTOR, TOPICS, partitions

T = TypeVar("T")

VOTERS = (1, 2, 3)
# With no fault active, every awaited condition must hold within this time. It is long because a wiped node copies and
# fsyncs about a thousand small segments, on a machine that may be busy.
RECOVERY_TIMEOUT_SECONDS = 180


class Stalled(Exception):
    """The run cannot continue. A `Stall` event in the history has the reason."""


class TortureCluster(Cluster[TortureNode]):
    def __init__(self, directory: Path, broker: Broker, cores: tuple[int, ...], record: Recorder) -> None:
        def make_node(node: int, path: Path, settings: Settings) -> TortureNode:
            return TortureNode(node, path, settings, broker, cores[node - 1], record)

        ids = range(1, len(cores) + 1)
        network.build(ids)
        voters = {node: network.controller_listener(node) for node in VOTERS}
        super().__init__(directory, Topology({node: network.listener(node) for node in ids}, voters), make_node)
        self.record = record
        # The node that lost data, until its replicas are known to be repaired.
        self.wounded: TortureNode | None = None

    def all_nodes(self) -> list[TortureNode]:
        return list(self.nodes.values())

    def await_(self, attempt: Callable[[], T]) -> T:
        """Retries `attempt`, and restarts any node that is down before each try."""

        def start_and_attempt() -> T:
            self.start()
            return attempt()

        try:
            return retry(start_and_attempt, RECOVERY_TIMEOUT_SECONDS)
        except TimeoutError as error:
            self.record(Stall(str(error)))
            raise Stalled from error

    def lead_all_from_one_core(self) -> None:
        """Makes the first core of node 1 the preferred leader of all the workload's partitions."""
        for partition in partitions(*TOPICS):
            admin.reassign(network.listener(1), partition, list(VOTERS))

    def balancer_moves(self) -> int:
        return sum(node.log.read_text(errors="replace").count("the balancer moves") for node in self.all_nodes())

    def expect_balancer_moves(self, count: int) -> None:
        if self.balancer_moves() < count:
            raise NotReady("the balancer has moved nothing")

    def expect_serving(self) -> None:
        for node in self.ids:
            expect_live(node)

    def expect_whole(self) -> admin.ClusterMetadata:
        """Every node is asked, since any one may be behind."""
        for node in self.ids:
            metadata = admin.metadata(network.listener(node))
            if absent := set(self.ids) - set(metadata.brokers):
                raise NotReady(f"node {node} does not list nodes {sorted(absent)}")
            for partition, replicas in metadata.replicas.items():
                if len(replicas) != REPLICATION_FACTOR or set(replicas) != set(metadata.isr[partition]):
                    raise NotReady(f"for node {node}, {metadata.isr[partition]} of {replicas} have {partition} in sync")
        if (voters := admin.caught_up_voters(network.listener(self.ids[0]))) != list(VOTERS):
            raise NotReady(f"only the voters {voters} have all the metadata")
        return metadata

    def expect_repaired(self) -> None:
        """The fault model allows the next loss once this holds."""
        if not self.wounded:
            return
        metadata = self.expect_whole()
        for partition, replicas in metadata.replicas.items():
            for broker in replicas:
                if admin.node_of(broker) == self.wounded.id:
                    scan.touch(metadata, broker, partition)
        self.expect_whole()
        self.wounded = None


def expect_live(node: int) -> None:
    if node not in admin.metadata(network.listener(node)).brokers:
        raise NotReady(f"node {node} does not list itself")
