"""The quick start and the deployment page, followed word for word."""

import json
import os
import re
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka import Producer

import pages
from broker import PROMPT, wait_until
from programs import BOOTSTRAP, BUILD, PATIENCE

pytestmark = pytest.mark.skipif("RINGMILL" not in os.environ, reason="these start nodes of their own")
MACHINES = ["one", "two", "three", "four"]


def environment():
    return os.environ | {"PATH": f"{Path(os.environ['RINGMILL']).resolve().parent}:{os.environ['PATH']}"}


def test_the_quick_start():
    """The usual ports are free in a network of its own, and the node ends with the first process there."""
    (start,) = (block for block in pages.blocks("README.md", "sh") if block.startswith("ringmill serve"))
    (use,) = (block for block in pages.blocks("README.md", "sh") if block.startswith("ringmill topic"))
    script = f"ip link set lo up\nexec 3< <({start.splitlines()[0]}\n)\nread -r <&3\n{use}"
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-euc", script]
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        printed = subprocess.check_output(alone, cwd=folder, env=environment(), text=True, timeout=PATIENCE)
    assert "\nhello\n" in printed and re.search(r"^lag +0$", printed, re.MULTILINE)


class Site:
    """A loopback address stands for each machine, a folder for its disk, and a child process for its unit."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.nodes = folder, stack, {}
        tail = BOOTSTRAP.rpartition(":")[0].split(".", 2)[2]
        self.hosts = {name: f"127.{65 + place}.{tail}" for place, name in enumerate(MACHINES)}
        self.steps = [line for block in pages.blocks("docs/deployment.md", "sh") for line in block.splitlines()]
        self.bootstrap = self.placed(next(it for it in self.steps if it.startswith("export")).partition("=")[2])

    def placed(self, text):
        return re.sub(r"\b(one|two|three|four):", lambda name: f"{self.hosts[name[1]]}:", text)

    def start(self, node):
        (settings,) = pages.blocks("docs/deployment.md", "properties")
        settings = re.sub(r"(//|=)one:", rf"\1{MACHINES[node - 1]}:", settings)
        settings = pages.with_values(settings, {"node.id": str(node), "log.dirs": f"{self.folder}/data-{node}"})
        (file := self.folder / f"{node}.properties").write_text(self.placed(settings))
        process = subprocess.Popen([os.environ["RINGMILL"], "serve", file], stdout=subprocess.PIPE)
        self.nodes[node] = self.stack.enter_context(process)
        self.stack.callback(process.kill)

    def run(self, line):
        variables = environment() | {"RINGMILL_BOOTSTRAP": self.bootstrap}
        return subprocess.run(line.split(), env=variables, stdout=subprocess.PIPE, text=True, timeout=5 * PATIENCE)

    def follow(self, line):
        assert line in self.steps
        assert self.run(line).returncode == 0

    def status(self):
        return json.loads(self.run("ringmill cluster status --json").stdout)


def write_until(done, bootstrap, acknowledged, failures):
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, **PROMPT})

    def on_delivery(error, message):
        failures.append(error) if error else acknowledged.append(message.value().decode())

    for number in iter(range(10**9)):
        producer.produce("orders", str(number), str(number), on_delivery=on_delivery)
        producer.poll(0)
        if done.wait(0.002):
            break
    failures.extend(["unanswered"] * producer.flush(PATIENCE))


def test_a_node_is_added_and_another_removed_with_no_failed_write():
    with tempfile.TemporaryDirectory(dir=BUILD) as folder, ExitStack() as stack:
        site, done, acknowledged, failures = Site(Path(folder), stack), threading.Event(), [], []
        for node in (1, 2, 3):
            site.start(node)
        assert all(process.stdout.readline() for process in site.nodes.values())
        wait_until(lambda: [it["state"] for it in site.status()["nodes"]] == ["live"] * 3, "every node is live")
        site.follow("ringmill cluster status")
        site.follow("ringmill topic create orders --partitions 12")
        load = threading.Thread(target=write_until, args=(done, site.bootstrap, acknowledged, failures))
        load.start()
        stack.callback(done.set)
        wait_until(lambda: len(acknowledged) > 100, "the load runs")

        site.start(4)
        assert site.nodes[4].stdout.readline()
        wait_until(lambda: [it["state"] for it in site.status()["nodes"]] == ["live"] * 4, "the new node is live")
        site.follow("ringmill cluster rebalance")
        assert [it["replicas"] for it in site.status()["nodes"]] == [9] * 4
        assert site.run("ringmill cluster remove 1").returncode == 1
        for step in ("drain 1", "add-voter 4", "remove-voter 1"):
            site.follow(f"ringmill cluster {step}")
        site.nodes[1].terminate()
        assert site.nodes[1].wait(PATIENCE) == 0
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
