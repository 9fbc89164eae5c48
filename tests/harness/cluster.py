"""A cluster of nodes: its addresses, the settings that follow from them, and starting and killing its nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from harness.environment import scratch_directory
from harness.node import Node
from harness.properties import Settings
from harness.wire import Address

N = TypeVar("N", bound=Node)


@dataclass(frozen=True)
class Topology:
    """By node id: the client listener of every node, and the controller listener of each voter."""

    listeners: Mapping[int, Address]
    voters: Mapping[int, Address]

    @classmethod
    def on_one_host(cls, host: str, base_port: int, ids: Iterable[int] = (1, 2, 3)) -> "Topology":
        """Every node is a voter. It listens on `base_port + id`, and as a controller on `base_port + 10 + id`."""
        listeners = {node: Address(host, base_port + node) for node in ids}
        return cls(listeners, {node: Address(host, base_port + 10 + node) for node in listeners})

    @property
    def bootstrap(self) -> str:
        return ",".join(map(str, self.listeners.values()))

    def settings(self, node: int) -> dict[str, object]:
        listener, is_voter = f"PLAINTEXT://{self.listeners[node]}", node in self.voters
        return {
            "node.id": node,
            "process.roles": "broker,controller" if is_voter else "broker",
            "listeners": f"{listener},CONTROLLER://{self.voters[node]}" if is_voter else listener,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{voter}@{address}" for voter, address in self.voters.items()),
        }


class Cluster(Generic[N]):
    def __init__(self, directory: Path, topology: Topology, make_node: Callable[[int, Path, Settings], N]) -> None:
        """`make_node` takes a node's id, its directory and its settings from the topology."""
        self.directory, self.topology, self.bootstrap = directory, topology, topology.bootstrap
        self.ids = list(topology.listeners)
        self.nodes = {node: make_node(node, directory / f"node-{node}", topology.settings(node)) for node in self.ids}

    def start(self) -> None:
        """Starts the nodes that are not running. Does not wait for them to be ready."""
        for node in self.nodes.values():
            node.start()

    def start_and_wait(self) -> None:
        self.start()
        for node in self.nodes.values():
            node.await_ready()

    def kill(self, ids: Iterable[int] | None = None) -> None:
        """Kills the given nodes, or all of them."""
        for node in self.ids if ids is None else ids:
            self.nodes[node].kill()


@contextmanager
def running_cluster(topology: Topology, settings_of: Callable[[int], Settings]) -> Iterator[Cluster[Node]]:
    """A ready ringmill cluster in a scratch directory. `settings_of(id)` overrides the topology's settings.

    If the block raises, the end of each node's log is attached to the exception.
    """
    with scratch_directory() as directory:
        cluster = Cluster(directory, topology, lambda node, path, base: Node(path, {**base, **settings_of(node)}))
        try:
            cluster.start_and_wait()
            yield cluster
        except Exception as error:
            for node_id, node in cluster.nodes.items():
                error.add_note(f"end of the log of node {node_id}:\n{node.log_tail()}")
            raise
        finally:
            cluster.kill()
