"""MirrorMaker 2 brings a topic and a group over from Kafka, with the settings of the manual."""

import json
import subprocess
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import pytest

from harness import docs
from harness.cluster import Topology
from harness.environment import BUILD, JVM, ringmill_binary
from harness.launchers import KafkaLauncher
from harness.node import Node
from harness.wait import wait_until
from interop.cluster import needs_ringmill, three_nodes
from interop.programs import HERE, HOST

pytestmark = [pytest.mark.mirror, needs_ringmill]
JARS = BUILD / "mirror"
JAVA = [*JVM, "-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", f"{JARS}/*"]
KAFKA_TOPOLOGY = Topology.on_one_host(HOST, 26_000, [1])
KAFKA = KAFKA_TOPOLOGY.bootstrap
KAFKA_SETTINGS = KAFKA_TOPOLOGY.settings(1) | {"offsets.topic.replication.factor": 1, "offsets.topic.num.partitions": 1}


def ringmill(bootstrap: str, arguments: str, lines: Iterable[str] = ()) -> list[Any]:
    """What it prints, as JSON, or nothing if it fails."""
    command = [ringmill_binary(), *arguments.split(), "-b", bootstrap, "--json"]
    text = "".join(f"{it}\n" for it in lines)
    printed = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def everything(bootstrap: str) -> list[Any]:
    return sorted(ringmill(bootstrap, "consume orders -e"), key=lambda it: (it["partition"], it["offset"]))


def test_a_topic_and_a_group_move_over() -> None:
    fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={JARS}"]
    subprocess.run(["mvn", "-q", "-B", "-f", HERE / "mirror-pom.xml", *fetch], check=True)
    with three_nodes(27000) as cluster, ExitStack() as stack:
        kafka = Node(cluster.directory / "kafka", KAFKA_SETTINGS, launcher=KafkaLauncher(JARS))
        stack.callback(kafka.kill)
        kafka.start()
        wait_until(lambda: ringmill(KAFKA, "topic create orders -p 3 --set retention.ms=86400000"), "Kafka serves")
        assert ringmill(KAFKA, "produce orders -K : -H from=kafka", [f"{it % 50}:{it}" for it in range(1000)])
        overrides = (
            "cleanup.policy=compact --set segment.index.bytes=52428800 --set max.decompressed.message.bytes=9999"
        )
        assert ringmill(KAFKA, f"topic create prices --set {overrides}")
        assert ringmill(KAFKA, "produce prices -K :", ["tea:3"])
        assert len(ringmill(KAFKA, "consume orders -g billing -e")) == 1000

        (settings,) = docs.blocks("docs/from-kafka.md", "properties")
        values = {"kafka.bootstrap.servers": KAFKA, "ringmill.bootstrap.servers": cluster.bootstrap}
        values["offset-syncs.topic.replication.factor"] = "1"
        (file := cluster.directory / "mirror.properties").write_text(docs.with_values(settings, values))
        mirror_maker = [*JAVA, "org.apache.kafka.connect.mirror.MirrorMaker", str(file), "--clusters", "ringmill"]
        stack.callback(stack.enter_context(subprocess.Popen(mirror_maker)).kill)

        def has_arrived() -> bool:
            lags = ringmill(cluster.bootstrap, "group lag billing")
            return bool(sum(it["committed"] for lag in lags for it in lag["partitions"]) == 1000)

        original = everything(KAFKA)
        wait_until(lambda: everything(cluster.bootstrap) == original, "the records have arrived")
        wait_until(has_arrived, "the group's offsets have arrived")
        (described,) = ringmill(cluster.bootstrap, "topic describe orders")
        assert {"setting": "retention.ms", "value": "86400000", "own": True} in described["settings"]
        wait_until(lambda: ringmill(cluster.bootstrap, "consume prices -e"), "the compacted topic has arrived")
        (described,) = ringmill(cluster.bootstrap, "topic describe prices")
        actual = {it["setting"]: it["value"] for it in described["settings"]}
        assert (actual["cleanup.policy"], actual["segment.index.bytes"]) == ("compact", "52428800")
        ringmill(cluster.bootstrap, "produce orders", ["after the move"])
        assert [it["value"] for it in ringmill(cluster.bootstrap, "consume orders -g billing -e")] == ["after the move"]
