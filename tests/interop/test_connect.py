"""Kafka Connect copies a file through three nodes, while its workers and the nodes stop and are killed."""

from contextlib import ExitStack

import pytest

from harness.cluster import Cluster
from harness.node import Node
from harness.wait import wait_until
from interop import connect
from interop.broker import Topic
from interop.cluster import NODES, needs_ringmill, three_nodes
from interop.connect import Worker

pytestmark = [
    pytest.mark.connect,
    needs_ringmill,
]


class Copy:
    """A file source and a file sink, with a topic between them."""

    def __init__(self, cluster: Cluster[Node], exactly_once: bool) -> None:
        self.topic, self.exactly_once = Topic(1, bootstrap=cluster.bootstrap), exactly_once
        self.input, self.output = cluster.directory / "input", cluster.directory / "output"
        self.output.touch()
        self.lines: list[str] = []
        self.settings = {
            "source": {
                "connector.class": "FileStreamSource",
                "file": str(self.input),
                "topic": self.topic.name,
                "batch.size": "100",
                "exactly.once.support": "required" if exactly_once else "requested",
            },
            "sink": {
                "connector.class": "FileStreamSink",
                "file": str(self.output),
                "topics": self.topic.name,
                "consumer.override.isolation.level": "read_committed",
            },
        }

    def create(self, worker: Worker) -> None:
        def put_all() -> bool:
            return all(worker.call(f"connectors/{name}/config", each) for name, each in self.settings.items())

        wait_until(put_all, "the connectors are created")

    def add_lines(self, count: int = 100) -> None:
        added = [f"line{len(self.lines) + number}" for number in range(count)]
        with self.input.open("a") as file:
            file.write("".join(f"{line}\n" for line in added))
        self.lines += added

    def get_busy(self) -> None:
        """Returns when the first of many lines has arrived, so that what follows meets work under way."""
        size = self.output.stat().st_size
        self.add_lines(20_000)
        wait_until(lambda: self.output.stat().st_size > size, "the sink writes")

    def in_topic(self) -> list[str]:
        return [record.value for record in self.topic.read()]

    def offsets(self, worker: Worker) -> list[dict[str, int]]:
        answers = [worker.call(f"connectors/{name}/offsets") or {"offsets": []} for name in self.settings]
        return [each["offset"] for answer in answers for each in answer["offsets"]]

    def check(self, worker: Worker) -> None:
        """Waits until both connectors have committed everything, and checks what they have done."""

        def is_done() -> bool:
            match self.offsets(worker) if worker.hosts() else []:
                case [{"position": position}, {"kafka_offset": next_offset}]:
                    return position == self.input.stat().st_size and next_offset > self.topic.read()[-1].offset
            return False

        wait_until(is_done, "both connectors have committed all lines")
        for name, settings in self.settings.items():
            assert worker.call(f"connectors/{name}/config") == settings | {"name": name}
        in_topic = self.in_topic()
        assert (in_topic if self.exactly_once else list(dict.fromkeys(in_topic))) == self.lines
        assert set(self.output.read_text().split()) >= set(self.lines)


@pytest.mark.parametrize("exactly_once", [False, True], ids=["at least once", "exactly once"])
def test_connect_starts_restarts_and_resumes(exactly_once: bool) -> None:
    connect.install()
    port = 22_500 if exactly_once else 22_000
    with three_nodes(port) as cluster, ExitStack() as stack:
        first, second = Worker(cluster, port + 51, exactly_once), Worker(cluster, port + 52, exactly_once)
        stack.callback(first.kill)
        stack.callback(second.kill)
        copy = Copy(cluster, exactly_once)
        copy.add_lines()
        first.start()
        copy.create(first)
        copy.check(first)

        for halt in (first.stop, first.kill):
            copy.get_busy()
            halt()
            copy.add_lines()
            first.start()
            copy.check(first)

        second.start()
        wait_until(lambda: second.hosts() == {first.address, second.address}, "the workers share the work")
        copy.get_busy()
        first.kill()
        copy.add_lines()
        wait_until(lambda: second.hosts() == {second.address}, "the second worker takes over")
        copy.check(second)

        copy.get_busy()
        cluster.kill(NODES)
        copy.add_lines()
        cluster.start_and_wait()
        copy.check(second)

        # With nothing under way, neither connector may repeat a line: both resume from their stored offsets.
        in_topic, in_file, known = copy.in_topic(), copy.output.read_text().split(), len(copy.lines)
        second.stop()
        cluster.kill(NODES)
        copy.add_lines()
        cluster.start_and_wait()
        first.start()
        copy.check(first)
        assert copy.in_topic() == in_topic + copy.lines[known:]
        assert copy.output.read_text().split() == in_file + copy.lines[known:]
