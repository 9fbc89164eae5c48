"""Three nodes under mixed load, with connections, groups and topics coming and going. What they use must level off."""

import argparse
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import fields

from endurance.churn import STREAMED, Churn
from endurance.growth import has_levelled, quarters
from harness.cluster import Cluster, Topology, running_cluster
from harness.environment import loopback_host
from harness.node import Node, Usage

READING_SECONDS = 3
# What takes days by default takes about a minute, and the caches are soon full, so that a leak stands out.
SETTINGS = {
    "cores": 2,
    "core.memory.bytes": 64 << 20,
    "auto.create.topics.enable": "false",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "group.initial.rebalance.delay.ms": 0,
    "log.segment.delete.delay.ms": 1000,
    "log.retention.check.interval.ms": 5000,
    "log.cleaner.backoff.ms": 5000,
    "log.cleaner.delete.retention.ms": 30_000,
    "metadata.log.max.record.bytes.between.snapshots": 256 << 10,
    "offsets.topic.num.partitions": 4,
    "offsets.topic.segment.bytes": 1 << 20,
    "offsets.retention.minutes": 1,
    "offsets.retention.check.interval.ms": 10_000,
    "producer.id.expiration.ms": 60_000,
    "producer.id.expiration.check.interval.ms": 10_000,
    "transaction.state.log.num.partitions": 4,
    "transaction.state.log.segment.bytes": 1 << 20,
    "transactional.id.expiration.ms": 60_000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 10_000,
    "log.roll.ms": 30_000,
}


def soak(cluster: Cluster[Node], seconds: float) -> list[list[Usage]]:
    """Returns each node's readings."""
    nodes = cluster.nodes.values()
    churn, has_ended, done = Churn(cluster.bootstrap), threading.Event(), Counter[str]()

    def repeat(work: Callable[[], None]) -> None:
        while not has_ended.is_set():
            work()
            done[work.__name__] += 1

    readings: list[list[Usage]] = [[] for _ in nodes]
    with ThreadPoolExecutor(max_workers=3) as pool:
        workers = [pool.submit(repeat, work) for work in (churn.stream, churn.life, churn.visit)]
        end = time.monotonic() + seconds
        try:
            while time.monotonic() < end and not wait(workers, READING_SECONDS, FIRST_EXCEPTION).done:
                for series, node in zip(readings, nodes, strict=True):
                    series.append(node.usage())
        finally:
            has_ended.set()
    for worker in workers:
        worker.result()
    churn.reader.close()
    lives, records, visits = done["life"], STREAMED * done["stream"], done["visit"]
    print(f"{lives} topics, groups and transactional ids each; {visits} rude connections")
    print(f"{records} records were streamed, and {churn.records_read} read")
    if churn.records_read < 0.9 * records:
        raise RuntimeError("the lasting reader has not kept up")
    return readings


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/endurance/run soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="(default: 30)")
    options = parser.parse_args()
    with running_cluster(Topology.on_one_host(loopback_host(), 19_000), lambda _: SETTINGS) as cluster:
        readings = soak(cluster, 60 * options.minutes)
    print("The median of each quarter of the run:")
    have_levelled = []
    for resource in fields(Usage):
        for node, usages in zip(cluster.ids, readings, strict=True):
            series = [getattr(it, resource.name) for it in usages]
            have_levelled.append(has_levelled(series))
            figures = "".join(f"{it:15,.0f}" for it in quarters(series))
            print(f"{resource.name:12} node {node}{figures}  {'level' if have_levelled[-1] else 'GROWING'}")
    return 0 if all(have_levelled) else 1


if __name__ == "__main__":
    sys.exit(main())
