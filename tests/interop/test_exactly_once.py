"""Exactly-once applications on three nodes, which are all killed in the middle of transactions."""

import time
from collections import Counter
from contextlib import closing

import pytest

from harness.cluster import Cluster
from harness.node import Node
from harness.wait import wait_until
from interop.broker import Topic
from interop.cluster import NODES, needs_ringmill, three_nodes
from interop.programs import HERE, Pipeline

# Each is the nodes that are killed, and whether the application is.
KILLS = [((), True), ((1,), False), ((2,), True), ((3,), False), (NODES, False), (NODES, True)]
MINUTE = 60_000


def values(topic: Topic, isolation: str = "read_committed") -> list[str]:
    return sorted(record.value for record in topic.read(isolation))


def await_open(output: Topic, value: str) -> None:
    wait_until(lambda: value in values(output, "read_uncommitted"), "the open transaction is written")
    assert value not in values(output)


def kill_in_each_pause(cluster: Cluster[Node], application: Pipeline, output: Topic) -> None:
    """A lone node stays down until the next pause, so the others must finish the transaction that it left."""
    for nodes, kills_application in KILLS:
        sent = application.next_pause()
        cluster.start_and_wait()
        await_open(output, sent)
        cluster.kill(nodes)
        if nodes == NODES:
            cluster.start_and_wait()
        if kills_application:
            application.restart()
        else:
            application.resume()
    application.stop_pausing()


@needs_ringmill
def test_a_consume_transform_produce_loop_handles_each_record_once() -> None:
    with three_nodes(20_000) as cluster:
        source, output = Topic(3, bootstrap=cluster.bootstrap), Topic(3, bootstrap=cluster.bootstrap)
        # A poll takes 500 records of a partition, and a pause comes in the middle of each.
        words = [f"{'!' if number % 1500 // 3 == 250 else ''}word{number}" for number in range(3000)]
        source.write(words)
        with closing(Pipeline("shout", cluster.bootstrap, source.name, output.name)) as application:
            kill_in_each_pause(cluster, application, output)
            group = f"{source.name}-to-{output.name}"
            wait_until(lambda: source.consumed_by(group) == len(words), "all input is committed")
            wait_until(lambda: len(values(output)) >= len(words), "the last markers are written")
        assert values(output) == sorted(word.upper() for word in words)
        assert len(values(output, "read_uncommitted")) > len(words)


@needs_ringmill
@pytest.mark.parametrize(("protocol", "base_port"), [("classic", 21_000), ("streams", 21_500)])
def test_kafka_streams_counts_each_record_once_in_its_window(protocol: str, base_port: int) -> None:
    with three_nodes(base_port) as cluster:
        source, output = Topic(3, bootstrap=cluster.bootstrap), Topic(3, bootstrap=cluster.bootstrap)
        start = (int(time.time() * 1000) // MINUTE - 10) * MINUTE
        counts, common = Counter[str](), [f"word{number}" for number in range(17)]

        def say(words: list[str], minute: int) -> None:
            source.write(words, key="anybody", timestamp=start + minute * MINUTE)
            counts.update(f"{word}/{start + minute * MINUTE}" for word in words)

        pauses = [f"!pause{number}" for number in range(len(KILLS))]
        for number, pause in enumerate(pauses):
            say(common * 15 + [pause] + common * 15, minute=number // 2)
        arguments = (cluster.bootstrap, source.name, output.name, f"{cluster.directory}/state", protocol)
        with closing(Pipeline("count", *arguments)) as application:
            kill_in_each_pause(cluster, application, output)
            group = f"{source.name}-to-{output.name}"
            wait_until(lambda: source.consumed_by(group) == counts.total(), "all input is committed")
            # These follow all else through the repartition, so no second copy can come after them.
            say(common + pauses, minute=9)
            last = {f"{word}/{start + 9 * MINUTE}/1" for word in common + pauses}
            wait_until(lambda: last <= set(values(output)), "the last words are counted")
        expected = [f"{window}/{count}" for window, total in counts.items() for count in range(1, total + 1)]
        assert values(output) == sorted(expected)
        assert len(values(output, "read_uncommitted")) > len(expected)


def test_the_example_in_the_docs_is_the_loop_that_is_tested() -> None:
    page, code = (HERE / "../../docs/exactly-once.md").read_text(), (HERE / "java/ExactlyOnce.java").read_text()
    assert f"```java\n{code}```\n" in page
