"""The quick start and the deployment page, followed word for word."""

import json
import os
import re
import subprocess
import threading
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, Message, Producer

from harness import docs
from harness.environment import ringmill_binary, scratch_directory
from harness.node import Node
from harness.properties import parse_properties
from harness.wait import TIMEOUT_SECONDS, wait_until
from interop.broker import PROMPT
from interop.cluster import needs_ringmill
from interop.programs import HOST

pytestmark = needs_ringmill
MACHINES = ["one", "two", "three", "four"]


def environment() -> dict[str, str]:
    return os.environ | {"PATH": f"{Path(ringmill_binary()).resolve().parent}:{os.environ['PATH']}"}


def test_the_quick_start() -> None:
    """The usual ports are free in a network of its own, and the node ends with the first process there."""
    (start,) = (block for block in docs.blocks("README.md", "sh") if block.startswith("ringmill serve"))
    (use,) = (block for block in docs.blocks("README.md", "sh") if block.startswith("ringmill topic"))
    script = f"ip link set lo up\nexec 3< <({start.splitlines()[0]}\n)\nread -r <&3\n{use}"
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-euc", script]
    with scratch_directory() as directory:
        printed = subprocess.check_output(alone, cwd=directory, env=environment(), text=True, timeout=TIMEOUT_SECONDS)
    assert "\nhello\n" in printed and re.search(r"^lag +0$", printed, re.MULTILINE)


class Site:
    """A loopback address stands for each machine, a directory for its disk, and a child process for its unit."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory, self.stack = directory, stack
        self.nodes: dict[int, Node] = {}
        tail = HOST.split(".", 2)[2]
        self.hosts = {name: f"127.{65 + place}.{tail}" for place, name in enumerate(MACHINES)}
        self.steps = [line for block in docs.blocks("docs/deployment.md", "sh") for line in block.splitlines()]
        self.bootstrap = self.placed(next(it for it in self.steps if it.startswith("export")).partition("=")[2])

    def placed(self, text: str) -> str:
        return re.sub(r"\b(one|two|three|four):", lambda name: f"{self.hosts[name[1]]}:", text)

    def start(self, node: int) -> None:
        (settings,) = docs.blocks("docs/deployment.md", "properties")
        settings = re.sub(r"(//|=)one:", rf"\1{MACHINES[node - 1]}:", settings)
        settings = docs.with_values(settings, {"node.id": str(node)})
        assert "log.dirs=" in settings, "the page must set log.dirs, which the harness replaces"
        self.nodes[node] = Node(self.directory / f"node-{node}", parse_properties(self.placed(settings)))
        self.stack.callback(self.nodes[node].kill)
        self.nodes[node].start()

    def run(self, line: str) -> subprocess.CompletedProcess[str]:
        variables = environment() | {"RINGMILL_BOOTSTRAP": self.bootstrap}
        return subprocess.run(
            line.split(), env=variables, stdout=subprocess.PIPE, text=True, timeout=5 * TIMEOUT_SECONDS
        )

    def follow(self, line: str) -> None:
        assert line in self.steps
        assert self.run(line).returncode == 0

    def status(self) -> Any:
        return json.loads(self.run("ringmill cluster status --json").stdout)


def write_until(done: threading.Event, bootstrap: str, acknowledged: list[str], failures: list[object]) -> None:
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, **PROMPT})

    def on_delivery(error: KafkaError | None, message: Message) -> None:
        if error:
            failures.append(error)
        else:
            acknowledged.append((message.value() or b"").decode())

    for number in count():
        producer.produce("orders", str(number), str(number), on_delivery=on_delivery)
        producer.poll(0)
        if done.wait(0.002):
            break
    failures.extend(["unanswered"] * producer.flush(TIMEOUT_SECONDS))


def test_a_node_is_added_and_another_removed_with_no_failed_write() -> None:
    with scratch_directory() as directory, ExitStack() as stack:
        site, done = Site(directory, stack), threading.Event()
        acknowledged: list[str] = []
        failures: list[object] = []
        for node in (1, 2, 3):
            site.start(node)
        for started in site.nodes.values():
            started.await_ready()
        wait_until(lambda: [it["state"] for it in site.status()["nodes"]] == ["live"] * 3, "every node is live")
        site.follow("ringmill cluster status")
        site.follow("ringmill topic create orders --partitions 12")
        load = threading.Thread(target=write_until, args=(done, site.bootstrap, acknowledged, failures))
        load.start()
        stack.callback(done.set)
        wait_until(lambda: len(acknowledged) > 100, "the load runs")

        site.start(4)
        site.nodes[4].await_ready()
        wait_until(lambda: [it["state"] for it in site.status()["nodes"]] == ["live"] * 4, "the new node is live")
        site.follow("ringmill cluster rebalance")
        assert [it["replicas"] for it in site.status()["nodes"]] == [9] * 4
        assert site.run("ringmill cluster remove 1").returncode == 1
        for step in ("drain 1", "add-voter 4", "remove-voter 1"):
            site.follow(f"ringmill cluster {step}")
        assert site.nodes[1].stop() == 0
        site.follow("ringmill cluster remove 1")
        so_far = len(acknowledged)
        wait_until(lambda: len(acknowledged) > so_far + 100, "the load goes on")
        done.set()
        load.join()

        assert failures == []
        assert sorted(site.run("ringmill consume orders --exit-at-end").stdout.split()) == sorted(acknowledged)
        status = site.status()
        assert [(it["node"], it["replicas"]) for it in status["nodes"]] == [(2, 12), (3, 12), (4, 12)]
        assert {it["quorum_member"] for it in status["quorum"] if it["role"] != "observer"} == {2, 3, 4}
