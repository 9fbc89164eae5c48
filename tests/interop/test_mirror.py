"""MirrorMaker 2 brings a topic and a group over from Kafka, with the settings of the manual."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

import pages
from broker import wait_until
from cluster import three_nodes
from programs import BOOTSTRAP, BUILD, HERE, JVM

pytestmark = [pytest.mark.mirror, pytest.mark.skipif("RINGMILL" not in os.environ, reason="it starts its own nodes")]
JARS, HOST = BUILD / "mirror", BOOTSTRAP.rpartition(":")[0]
JAVA = [*JVM, "-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", f"{JARS}/*"]
KAFKA = f"{HOST}:28092"
KAFKAS_SETTINGS = f"""
node.id=1
process.roles=broker,controller
listeners=PLAINTEXT://{KAFKA},CONTROLLER://{HOST}:28093
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{HOST}:28093
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
"""


def ringmill(bootstrap, arguments, lines=()):
    """What it prints, as JSON, or nothing if it fails."""
    command = [os.environ["RINGMILL"], *arguments.split(), "-b", bootstrap, "--json"]
    text = "".join(f"{it}\n" for it in lines)
    printed = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def everything(bootstrap):
    return sorted(ringmill(bootstrap, "consume orders -e"), key=lambda it: (it["partition"], it["offset"]))


def test_a_topic_and_a_group_move_over():
    fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={JARS}"]
    subprocess.run(["mvn", "-q", "-B", "-f", HERE / "mirror-pom.xml", *fetch], check=True)
    with three_nodes(27000) as cluster, ExitStack() as stack:

        def spawn(*arguments):
            stack.callback(stack.enter_context(subprocess.Popen([*JAVA, *arguments])).kill)

        (file := cluster.folder / "kafka.properties").write_text(f"{KAFKAS_SETTINGS}log.dirs={cluster.folder}/kafka\n")
        subprocess.run([*JAVA, "kafka.tools.StorageTool", "format", "-t", "b" * 21 + "A", "-c", file], check=True)
        spawn("kafka.Kafka", file)
        wait_until(lambda: ringmill(KAFKA, "topic create orders -p 3 --set retention.ms=86400000"), "Kafka serves")
        assert ringmill(KAFKA, "produce orders -K : -H from=kafka", [f"{it % 50}:{it}" for it in range(1000)])
        own = "cleanup.policy=compact --set segment.index.bytes=52428800 --set max.decompressed.message.bytes=9999"
        assert ringmill(KAFKA, f"topic create prices --set {own}")
        assert ringmill(KAFKA, "produce prices -K :", ["tea:3"])
        assert len(ringmill(KAFKA, "consume orders -g billing -e")) == 1000

        (settings,) = pages.blocks("docs/from-kafka.md", "properties")
        values = {"kafka.bootstrap.servers": KAFKA, "ringmill.bootstrap.servers": cluster.bootstrap}
        values["offset-syncs.topic.replication.factor"] = "1"
        (file := cluster.folder / "mirror.properties").write_text(pages.with_values(settings, values))
        spawn("org.apache.kafka.connect.mirror.MirrorMaker", file, "--clusters", "ringmill")

        def has_arrived():
            lags = ringmill(cluster.bootstrap, "group lag billing")
            return sum(it["committed"] for lag in lags for it in lag["partitions"]) == 1000

        original = everything(KAFKA)
        wait_until(lambda: everything(cluster.bootstrap) == original, "the records have arrived")
        wait_until(has_arrived, "the group's offsets have arrived")
        (described,) = ringmill(cluster.bootstrap, "topic describe orders")
        assert {"setting": "retention.ms", "value": "86400000", "own": True} in described["settings"]
        wait_until(lambda: ringmill(cluster.bootstrap, "consume prices -e"), "the compacted topic has arrived")
        (described,) = ringmill(cluster.bootstrap, "topic describe prices")
        own = {it["setting"]: it["value"] for it in described["settings"]}
        assert (own["cleanup.policy"], own["segment.index.bytes"]) == ("compact", "52428800")
        ringmill(cluster.bootstrap, "produce orders", ["after the move"])
        assert [it["value"] for it in ringmill(cluster.bootstrap, "consume orders -g billing -e")] == ["after the move"]
