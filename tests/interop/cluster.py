"""A three-node cluster for one test, on the host of the shared node."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

import pytest

from harness.cluster import Cluster, Topology, running_cluster
from harness.node import Node
from harness.properties import Settings, parse_properties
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
