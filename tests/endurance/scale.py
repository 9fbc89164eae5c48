"""Three nodes with default settings take the state of very many clients, which must still work after one node dies."""

import argparse
import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from endurance.client_state import PARTITIONS, TOPIC, ClientState, CommittedOffsets, ProducerPairs, TransactionalIds
from endurance.options import parse_numbers
from endurance.pipelined_client import PipelinedClient
from harness import admin
from harness.cluster import Cluster, Topology, running_cluster
from harness.environment import loopback_host, raise_file_limit
from harness.node import Node
from harness.wait import NotReady, retry

# How many entries are created at once: a whole number of producers, and of groups.
STEP = 50 * PARTITIONS
KILLED, BOOTSTRAP = 1, 3


def parse_arguments() -> argparse.Namespace:
    return parse_numbers(
        "scale",
        __doc__,
        ("cores", 2, "each node's cores"),
        ("pairs", 1_000_000, "producer-partition pairs"),
        ("offsets", 1_000_000, "committed offsets"),
        ("transactional-ids", 1_000_000, "transactional ids"),
        ("sample", 5000, "how many of each are checked after the failover"),
    )


class ScaleTest:
    def __init__(self, cluster: Cluster[Node], client: PipelinedClient) -> None:
        self.cluster, self.client = cluster, client

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Also fails if a node has exited by itself."""
        began, retries = time.monotonic(), self.client.retries
        yield
        seconds, retries = time.monotonic() - began, self.client.retries - retries
        resident = ", ".join(f"{it.usage().memory / 1e6:.0f}" for it in self.cluster.nodes.values() if it.process)
        print(f"{name}: {seconds:.0f} s, {retries} retries; resident: {resident} MB", flush=True)

    def expect_failover(self) -> None:
        if KILLED in map(admin.node_of, admin.metadata(self.client.bootstrap).leaders.values()):
            raise NotReady(f"node {KILLED} still leads partitions")
        self.client.refresh_leaders()

    def run(self, sizes: dict[ClientState, int], sample: int) -> None:
        retry(partial(admin.create_topic, self.client.bootstrap, TOPIC, PARTITIONS, len(self.cluster.ids), {}))
        retry(self.client.create_internal_topics)
        for state, size in sizes.items():
            with self.phase(f"created {size} {state.name}"):
                for start in range(0, size, STEP):
                    state.create(range(start, min(start + STEP, size)))
        with self.phase(f"killed node {KILLED}, and the others lead its partitions"):
            self.cluster.kill([KILLED])
            retry(self.expect_failover)
        for state, size in sizes.items():
            if entries := random.sample(range(size), min(sample, size)):
                with self.phase(f"checked {len(entries)} {state.name}"):
                    state.check(entries)


def main() -> None:
    options, topology = parse_arguments(), Topology.on_one_host(loopback_host(), 19_000)
    raise_file_limit()
    with (
        running_cluster(topology, lambda _: {"cores": options.cores}) as cluster,
        closing(PipelinedClient(topology.listeners[BOOTSTRAP])) as client,
    ):
        sizes: dict[ClientState, int] = {
            ProducerPairs(client): options.pairs,
            CommittedOffsets(client): options.offsets,
            TransactionalIds(client): options.transactional_ids,
        }
        ScaleTest(cluster, client).run(sizes, options.sample)


if __name__ == "__main__":
    main()
