"""The soak's load. Each function is one piece of work, which raises if the cluster gets it wrong."""

import socket
import struct
import time
import uuid
from contextlib import closing
from random import Random
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from harness import requests
from harness.wire import encode

TIMEOUT = 60
STREAMED = 50
EXPIRING, COMPACTED = "expiring", "compacted"
SMALL_SEGMENTS = {"segment.bytes": str(1 << 20), "segment.ms": "10000"}
LASTING = {
    EXPIRING: {"retention.ms": "30000"},
    COMPACTED: {"cleanup.policy": "compact", "delete.retention.ms": "10000"},
}


class Churn:
    def __init__(self, bootstrap: str) -> None:
        self.settings: dict[str, Any] = {"bootstrap.servers": bootstrap, "log_level": 2}
        self.random = Random()
        self.admin = AdminClient(self.settings)
        for name, settings in LASTING.items():
            self.create(name, 6, settings)
        self.brokers = [(str(it.host), it.port) for it in self.admin.list_topics(timeout=TIMEOUT).brokers.values()]
        self.writer = Producer(self.settings | {"enable.idempotence": True, "delivery.report.only.error": True})
        self.reader = self.consumer("lasting", "consumer", list(LASTING))
        self.records_read = 0

    def create(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        self.admin.create_topics([NewTopic(name, partitions, config=SMALL_SEGMENTS | settings)])[name].result(TIMEOUT)

    def consumer(self, group: str, protocol: str, topics: list[str]) -> Consumer:
        joining = {"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        consumer = Consumer(self.settings | joining | {"topic.metadata.refresh.interval.ms": 1000})
        consumer.subscribe(topics)
        return consumer

    def stream(self) -> None:
        """Lasting clients, on topics that retention and compaction keep short."""
        for _ in range(STREAMED // 2):
            size = 100_000 if self.random.randrange(200) == 0 else 500
            self.writer.produce(EXPIRING, self.random.randbytes(size), callback=expect_delivery)
            value = None if self.random.randrange(5) == 0 else self.random.randbytes(200)
            self.writer.produce(COMPACTED, value, str(self.random.randrange(2000)), callback=expect_delivery)
        time.sleep(0.1)
        self.writer.poll(0)
        for message in self.reader.consume(1000, 0):
            expect_delivery(message.error(), message)
            self.records_read += 1

    def life(self) -> None:
        """A topic, a transactional id and a group, from creation to removal. Some are deleted, some left to expire."""
        name, partitions = uuid.uuid4().hex, self.random.randint(1, 8)
        self.create(name, partitions, {})
        producer = Producer(self.settings | {"transactional.id": name})
        producer.init_transactions(TIMEOUT)
        for ending in (producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            for number in range(50):
                producer.produce(name, ending.__name__, partition=number % partitions, callback=expect_delivery)
            producer.flush(TIMEOUT)
            ending(TIMEOUT)
        with closing(self.consumer(name, self.random.choice(["classic", "consumer"]), [name])) as consumer:
            if (read := [it.value() for it in consumer.consume(50, TIMEOUT)]) != [b"commit_transaction"] * 50:
                raise RuntimeError(f"{name} has {read}")
            consumer.commit(asynchronous=False)
            # This offset outlives the topic, and so the group does.
            consumer.commit(offsets=[TopicPartition(EXPIRING, 0, 0)], asynchronous=False)
        if self.random.randrange(2):
            self.admin.delete_consumer_groups([name])[name].result(TIMEOUT)
        self.admin.delete_topics([name])[name].result(TIMEOUT)

    def visit(self) -> None:
        """A connection that closes abruptly, at any point of a request."""
        request = encode(self.random.choice([requests.api_versions(), requests.fetch(f"{COMPACTED}-0", 0, 1 << 20)]))
        with socket.create_connection(self.random.choice(self.brokers), TIMEOUT) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", self.random.randrange(2), 0))
            connection.sendall((2 * request)[: self.random.randint(0, 2 * len(request))])
            time.sleep(0.05)


def expect_delivery(error: object, _: object) -> None:
    if error:
        raise KafkaException(error)
