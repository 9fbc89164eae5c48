"""What the tests themselves do to the broker, and see of it."""

import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from programs import BOOTSTRAP, PATIENCE, Record

ADMIN = AdminClient({"bootstrap.servers": BOOTSTRAP})
PRODUCER = Producer({"bootstrap.servers": BOOTSTRAP, "enable.idempotence": True})


def fresh_name() -> str:
    return f"interop-{uuid.uuid4().hex}"


def wait_until(holds: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.2)


class Topic:
    def __init__(self, partitions: int, settings: dict[str, str] | None = None) -> None:
        self.name, self.partitions = fresh_name(), range(partitions)
        ADMIN.create_topics([NewTopic(self.name, partitions, config=settings or {})])[self.name].result(PATIENCE)
        wait_until(lambda: self.name in ADMIN.list_topics(timeout=PATIENCE).topics, "the topic is listed")

    def write(self, values: Iterable[str], key: str | None = None) -> None:
        """Deals the values round the partitions."""
        for index, value in enumerate(values):
            PRODUCER.produce(self.name, value, key, index % len(self.partitions))
        if PRODUCER.flush(PATIENCE):
            raise TimeoutError("the records are acknowledged")

    def read(self) -> list[Record]:
        """Every record, ordered by partition and offset."""
        settings = {"bootstrap.servers": BOOTSTRAP, "group.id": "unused", "fetch.wait.max.ms": 20}
        records, unfinished = [], set(self.partitions)
        with closing(Consumer(settings | {"enable.partition.eof": True, "enable.auto.commit": False})) as reader:
            reader.assign([TopicPartition(self.name, partition, OFFSET_BEGINNING) for partition in unfinished])
            while unfinished:
                if (message := reader.poll(PATIENCE)) is None:
                    raise TimeoutError("every partition is read to its end")
                partition, offset, error = message.partition() or 0, message.offset() or 0, message.error()
                if error is None:
                    records.append(Record(partition, offset, (message.value() or b"").decode()))
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(partition)
                else:
                    raise KafkaException(error)
        return sorted(records)


def committed(group: str) -> int:
    """The sum of the group's offsets."""
    found = ADMIN.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result(PATIENCE)
    return sum(max(partition.offset, 0) for partition in found.topic_partitions)


def protocol_of(group: str) -> str:
    return str(ADMIN.describe_consumer_groups([group])[group].result(PATIENCE).type.name.lower())
