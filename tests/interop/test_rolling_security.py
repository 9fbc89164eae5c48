"""Follows "Securing a running cluster" of docs/security.md on three nodes, while producers write."""

import os
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from socket import create_connection
from typing import Any

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer, TopicPartition

from harness.cluster import Cluster
from harness.node import Node
from harness.properties import format_properties, parse_properties
from harness.wait import TIMEOUT_SECONDS, wait_until
from interop.broker import PROMPT, Topic
from interop.cluster import NODES, needs_ringmill, three_nodes
from interop.docs import blocks
from interop.programs import HOST
from interop.test_security import certify

FIRST_PORT = 31_000
PASSWORD = "sesame"
PARTITIONS = range(3)
NOT_AUTHORIZED = 4
Settings = dict[str, Any]


def port(node: int, on_page: int) -> int:
    """The page has a host for each node, and ports from 9092 on."""
    return FIRST_PORT + 10 * (on_page - 9092) + node


def steps(node: int, directory: Path) -> list[Settings]:
    """What each step of the page sets, for this node."""

    def address(match: re.Match[str]) -> str:
        named = {"one": 1, "two": 2, "three": 3}[match[2]]
        return f"{match[1]}{HOST}:{port(named if match[1] == '@' else node, int(match[3]))}"

    texts = [text for text in blocks("docs/security.md", "properties") if "CONTROLLER_SSL" in text]
    texts = [text.replace("/etc/ringmill", str(directory)).replace("...", PASSWORD) for text in texts]
    return [parse_properties(re.sub(r"(@|//)(one|two|three):(\d+)", address, text)) for text in texts]


def secured_client(directory: Path, user: str) -> Settings:
    return {
        "bootstrap.servers": ",".join(f"{HOST}:{port(node, 9094)}" for node in NODES),
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": f"{directory}/ca.crt",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": user,
        "sasl.password": PASSWORD,
    }


class Load:
    """An idempotent producer that writes to every partition until it is stopped."""

    def __init__(self, name: str, settings: Settings, topic: str) -> None:
        self.name, self.topic = name, topic
        self.producer = Producer({**settings, **PROMPT, "enable.idempotence": True})
        self.acknowledged: list[list[bytes | None]] = [[] for _ in PARTITIONS]
        self.errors: list[KafkaError] = []
        self.stopped = threading.Event()

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self.errors.append(error)
        else:
            self.acknowledged[message.partition() or 0].append(message.value())

    def run(self) -> None:
        count = 0
        while not self.stopped.wait(0.02):
            count += 1
            for partition in PARTITIONS:
                value = f"{self.name} {count}"
                self.producer.produce(self.topic, value, partition=partition, on_delivery=self.on_delivery)
            self.producer.poll(0)

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self.run)
        thread.start()
        try:
            yield
        finally:
            self.stopped.set()
            thread.join()
        assert (self.producer.flush(TIMEOUT_SECONDS), self.errors) == (0, [])

    def await_writes(self) -> None:
        before = [len(values) for values in self.acknowledged]
        wait_until(
            lambda: all(len(values) > was for values, was in zip(self.acknowledged, before, strict=True)),
            "every partition takes writes",
        )


def ringmill(client: Path, *arguments: str) -> int:
    command = [os.environ["RINGMILL"], *arguments, "--command-config", str(client)]
    return subprocess.run(command, input=PASSWORD, text=True, timeout=TIMEOUT_SECONDS).returncode


def await_success(client: Path, *arguments: str) -> None:
    wait_until(lambda: ringmill(client, *arguments) == 0, f"ringmill {' '.join(arguments)} succeeds")


def roll(cluster: Cluster[Node], directory: Path, step: int, load: Load, client: Path) -> None:
    for node_id, node in cluster.nodes.items():
        assert node.stop() == 0
        load.await_writes()
        node.settings.pop("sasl.scram.initial.users", None)
        node.settings |= steps(node_id, directory)[step]
        cluster.start_and_wait()
        await_success(client, "cluster", "status")
    load.await_writes()


def read(settings: Settings, topic: str) -> list[list[bytes | None]]:
    values: list[list[bytes | None]] = [[] for _ in PARTITIONS]
    unfinished = set(PARTITIONS)
    own = {"group.id": "unused", "enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
    with closing(Consumer({**settings, **PROMPT, **own})) as reader:
        reader.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in PARTITIONS])
        while unfinished:
            message = reader.poll(TIMEOUT_SECONDS)
            assert message is not None
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF
                unfinished.discard(message.partition() or 0)
            else:
                values[message.partition() or 0].append(message.value())
    return values


@needs_ringmill
def test_a_plaintext_cluster_gets_tls_scram_and_acls_without_losing_a_write(tmp_path: Path) -> None:
    certify(tmp_path)
    anonymous, admin, app = (tmp_path / f"{name}.properties" for name in ("anonymous", "admin", "app"))
    for file in (admin, app):
        settings = secured_client(tmp_path, file.stem)
        settings["ssl.truststore.location"] = settings.pop("ssl.ca.location")
        file.write_text(format_properties(settings))
    with three_nodes(FIRST_PORT) as cluster:
        plaintext = {"bootstrap.servers": cluster.bootstrap}
        anonymous.write_text(format_properties(plaintext))
        topic = Topic(len(PARTITIONS), bootstrap=cluster.bootstrap).name
        old = Load("old", plaintext, topic)
        with old.running():
            roll(cluster, tmp_path, 0, old, anonymous)
            assert ringmill(admin, "user", "set", "app") == 0
            assert ringmill(admin, "acl", "add", "--user", "app", "--operations", "write", "--topic", topic) == 0
            for node in NODES:
                describe = ("topic", "describe", topic, "-b", f"{HOST}:{port(node, 9094)}")
                await_success(app, *describe)
        new = Load("new", secured_client(tmp_path, "app"), topic)
        with new.running():
            roll(cluster, tmp_path, 1, new, admin)
            roll(cluster, tmp_path, 2, new, admin)

        expected = [first + second for first, second in zip(old.acknowledged, new.acknowledged, strict=True)]
        assert read(secured_client(tmp_path, "admin"), topic) == expected
        assert ringmill(app, "topic", "delete", topic, "--yes") == NOT_AUTHORIZED
        for closed in (port(node, on_page) + core for node in NODES for on_page in (9092, 9093) for core in (0, 100)):
            with pytest.raises(ConnectionRefusedError):
                create_connection((HOST, closed))
