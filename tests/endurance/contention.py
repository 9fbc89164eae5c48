"""Three nodes with default settings share their CPUs with many busy loops. None may be fenced."""

import os
import subprocess
from contextlib import ExitStack
from functools import partial

from endurance.options import parse_numbers
from endurance.steady_writer import NODE_SETTINGS, TOPIC, TOPIC_SETTINGS, SteadyWriter
from harness import admin
from harness.cluster import Cluster, Topology, running_cluster
from harness.environment import KILL_WITH_PARENT, loopback_host
from harness.node import Node
from harness.wait import retry

PARTITIONS = 12


def count_in_logs(cluster: Cluster[Node], text: str) -> int:
    return sum(node.log.read_text().count(text) for node in cluster.nodes.values())


def main() -> None:
    options = parse_numbers(
        "contention", __doc__, ("seconds", 120, "the length of the overload"), ("loops", 32, "busy loops per CPU")
    )
    topology = Topology.on_one_host(loopback_host(), 19_000)
    with running_cluster(topology, lambda _: {**NODE_SETTINGS, "cores": 2, "metrics.listener": "none"}) as cluster:
        retry(partial(admin.create_topic, topology.listeners[1], TOPIC, PARTITIONS, 3, TOPIC_SETTINGS))
        writer = SteadyWriter(topology.bootstrap, list(range(PARTITIONS)))
        writer.write_for(3)
        elections = count_in_logs(cluster, "is the controller in term")
        with ExitStack() as loops:
            for _ in range(options.loops * len(os.sched_getaffinity(0))):
                loop = loops.enter_context(subprocess.Popen([*KILL_WITH_PARENT, "sh", "-c", "while :; do :; done"]))
                loops.callback(loop.kill)
            writer.write_for(options.seconds)
            load_average = os.getloadavg()[0]
        writer.finish()
        fencings = count_in_logs(cluster, "fencing node")
        elections = count_in_logs(cluster, "is the controller in term") - elections
        print(f"load average {load_average:.0f}: {fencings} fencings, {elections} reports of a new controller")
        assert not fencings and not elections


if __name__ == "__main__":
    main()
