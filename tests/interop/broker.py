"""The admin, produce and fetch calls that the tests make themselves."""

import uuid
from collections.abc import Iterable
from contextlib import closing
from functools import cache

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

from harness.wait import TIMEOUT_SECONDS, wait_until
from interop.programs import BOOTSTRAP, Record

# Where a test kills nodes, these clients are soon back, and do not complain.
PROMPT = {"reconnect.backoff.max.ms": 500, "log_level": 2}
# What a group answers until its coordinator has loaded it, and its transactions have ended.
NOT_YET = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
)


@cache
def admin(bootstrap: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": bootstrap, **PROMPT})


@cache
def producer(bootstrap: str) -> Producer:
    return Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, **PROMPT})


def fresh_name() -> str:
    return f"interop-{uuid.uuid4().hex}"


class Topic:
    def __init__(self, partitions: int, settings: dict[str, str] | None = None, bootstrap: str = BOOTSTRAP) -> None:
        self.name, self.partitions, self.bootstrap = fresh_name(), range(partitions), bootstrap
        wanted = NewTopic(self.name, partitions, config=settings or {})
        admin(bootstrap).create_topics([wanted])[self.name].result(TIMEOUT_SECONDS)
        wait_until(
            lambda: self.name in admin(bootstrap).list_topics(timeout=TIMEOUT_SECONDS).topics, "the topic is listed"
        )

    def write(self, values: Iterable[str], key: str | None = None, timestamp: int = 0) -> None:
        """Distributes the values round-robin. A timestamp of 0 stands for now."""
        for index, value in enumerate(values):
            producer(self.bootstrap).produce(self.name, value, key, index % len(self.partitions), timestamp=timestamp)
        if producer(self.bootstrap).flush(TIMEOUT_SECONDS):
            raise TimeoutError("the records are acknowledged")

    def read(self, isolation: str = "read_committed") -> list[Record]:
        """Every record, ordered by partition and offset."""
        settings = {"bootstrap.servers": self.bootstrap, "group.id": "unused", "fetch.wait.max.ms": 20, **PROMPT}
        settings["isolation.level"] = isolation
        records, unfinished = [], set(self.partitions)
        with closing(Consumer(settings | {"enable.partition.eof": True, "enable.auto.commit": False})) as reader:
            reader.assign([TopicPartition(self.name, partition, OFFSET_BEGINNING) for partition in unfinished])
            while unfinished:
                if (message := reader.poll(TIMEOUT_SECONDS)) is None:
                    raise TimeoutError("every partition is read to its end")
                partition, offset, error = message.partition() or 0, message.offset() or 0, message.error()
                if error is None:
                    records.append(Record(partition, offset, (message.value() or b"").decode()))
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(partition)
                else:
                    raise KafkaException(error)
        return sorted(records)

    def consumed_by(self, group: str) -> int | None:
        """The sum of the group's offsets in it, or None during a failover that outlasts librdkafka's few retries."""
        partitions = [TopicPartition(self.name, partition) for partition in self.partitions]
        with closing(Consumer({"bootstrap.servers": self.bootstrap, "group.id": group, **PROMPT})) as reader:
            try:
                found = reader.committed(partitions, TIMEOUT_SECONDS)
            except KafkaException as failure:
                if failure.args[0].code() in NOT_YET:
                    return None
                raise
        return sum(max(partition.offset, 0) for partition in found)


def committed(group: str) -> int:
    """The sum of the group's offsets."""
    found = (
        admin(BOOTSTRAP)
        .list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group]
        .result(TIMEOUT_SECONDS)
    )
    return sum(max(partition.offset, 0) for partition in found.topic_partitions)


def protocol_of(group: str) -> str:
    return str(admin(BOOTSTRAP).describe_consumer_groups([group])[group].result(TIMEOUT_SECONDS).type.name.lower())
