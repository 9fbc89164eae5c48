"""A cluster for one test, on the host of the shared node."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import pytest

from harness.cluster import Cluster, Topology, running_cluster
from harness.node import Node
from harness.properties import Settings, parse_properties
from harness.wire import Address
from interop.programs import HERE, HOST

NODES = (1, 2, 3)

needs_ringmill = pytest.mark.skipif("RINGMILL" not in os.environ, reason="needs the ringmill binary, not BOOTSTRAP")


def three_nodes(
    base_port: int, overrides: Callable[[Topology, int], Settings] = lambda *_: {}
) -> AbstractContextManager[Cluster[Node]]:
    """Tests run in parallel, so each needs its own `base_port`."""
    topology = Topology.on_one_host(HOST, base_port, NODES)
    common = parse_properties((HERE / "cluster.properties").read_text())
    return running_cluster(topology, lambda node: {**common, **overrides(topology, node)})


@contextmanager
def one_node(base_port: int, protocol: str, settings: Settings) -> Iterator[tuple[Node, Address]]:
    """A node with one core, and the address of its only client listener. Its controller listener has no security."""
    topology = Topology.on_one_host(HOST, base_port, [1])
    common = {
        "cores": 1,
        "metrics.listener": "none",
        "listeners": f"{protocol}://{topology.listeners[1]},CONTROLLER://{topology.voters[1]}",
        "listener.security.protocol.map": f"{protocol}:{protocol},CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": protocol,
    }
    with running_cluster(topology, lambda _: {**common, **settings}) as cluster:
        yield cluster.nodes[1], topology.listeners[1]


def sasl_everywhere(mechanism: str, topology: Topology, node: int) -> dict[str, object]:
    """Clients and nodes all log in with this mechanism."""
    return {
        "listeners": f"SASL_PLAINTEXT://{topology.listeners[node]},CONTROLLER://{topology.voters[node]}",
        "listener.security.protocol.map": "SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "inter.broker.listener.name": "SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": mechanism,
        "sasl.mechanism.inter.broker.protocol": mechanism,
        "sasl.mechanism.controller.protocol": mechanism,
    }
