"""A producer that records what was acknowledged, and the check that all of it can be read."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from harness.wait import TIMEOUT_SECONDS, NotReady, retry, wait_until
from runbook.cluster import PARTITIONS, RunbookCluster

Client = dict[str, Any]
# Values by partition and offset.
Records = dict[tuple[int, int], bytes]

PROMPT = {"reconnect.backoff.max.ms": 500, "log_level": 2}
INTERVAL_SECONDS = 0.01
# While no write succeeds, the load stops at this many unacknowledged records.
BACKLOG_MAX = 300


def client_of(cluster: RunbookCluster | Client) -> Client:
    return {**PROMPT, **({"bootstrap.servers": cluster.bootstrap} if isinstance(cluster, RunbookCluster) else cluster)}


class Load:
    """An idempotent producer with `acks=all`, which writes to every partition and retries forever."""

    def __init__(self, cluster: RunbookCluster | Client, topic: str, record_bytes: int = 1000) -> None:
        self.topic, self.record_bytes = topic, record_bytes
        self.producer = Producer({**client_of(cluster), "enable.idempotence": True, "message.timeout.ms": 0})
        self.acknowledged: Records = {}
        self.counts = [0] * PARTITIONS
        self.errors: list[object] = []
        self.is_abandoned = False
        self.stopped = threading.Event()
        self.thread = threading.Thread(target=self._produce)

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        partition, offset, value = message.partition(), message.offset(), message.value()
        if error or partition is None or value is None:
            self.errors.append(error)
            return
        # A retry that comes more than five batches late is acknowledged without its offset.
        position = (partition, offset if offset is not None and offset >= 0 else -1 - self.counts[partition])
        if self.acknowledged.setdefault(position, value) != value:
            self.errors.append(f"{position} is acknowledged twice")
        self.counts[partition] += 1

    def _produce(self) -> None:
        try:
            while not self.stopped.wait(INTERVAL_SECONDS):
                for partition in range(PARTITIONS if len(self.producer) < BACKLOG_MAX else 0):
                    value = uuid.uuid4().hex.ljust(self.record_bytes)
                    self.producer.produce(self.topic, value, partition=partition, on_delivery=self._on_delivery)
                self.producer.poll(0)
        except (KafkaException, SystemError) as error:
            self.errors.append(error)

    @contextmanager
    def running(self) -> Iterator["Load"]:
        """Starts with some writes. Unless the load is abandoned, every write must have succeeded at the end."""
        self.thread.start()
        try:
            self.await_writes()
            yield self
        finally:
            self.stopped.set()
            self.thread.join()
        if not self.is_abandoned:
            assert (self.producer.flush(TIMEOUT_SECONDS), self.errors) == (0, [])

    def abandon(self) -> None:
        """Stops at once, and drops the writes that are not acknowledged, as when the application goes down too."""
        self.is_abandoned = True
        self.stopped.set()
        self.thread.join()
        self.producer.purge()
        self.producer.flush(0)
        # Closes its connections.
        del self.producer

    def await_writes(self, count: int = 20) -> None:
        """Waits until every partition has acknowledged that many more records."""
        targets = [before + count for before in self.counts]

        def has_written() -> bool:
            assert not self.errors
            return all(now >= target for now, target in zip(self.counts, targets, strict=True))

        wait_until(has_written, f"every partition of {self.topic} takes writes")

    def expect_no_loss(self, cluster: RunbookCluster | Client, earlier: "Load | None" = None) -> None:
        """An `earlier` load may have lost the end of each log, but nothing before the first record of this one."""
        # The load may still be running.
        acknowledged = self.acknowledged.copy()
        first = [min(offset for at, offset in acknowledged if at == it and offset >= 0) for it in range(PARTITIONS)]
        before = earlier.acknowledged.items() if earlier else ()
        kept = {(at, offset): value for (at, offset), value in before if 0 <= offset < first[at]}
        assert missing(kept | acknowledged, read(cluster, self.topic)) == []


def missing(expected: Records, stored: Records) -> list[tuple[int, int]]:
    """The positions of the expected records that are not stored at their offsets."""
    values = set(stored.values())
    return sorted(
        position
        for position, value in expected.items()
        if (value not in values if position[1] < 0 else stored.get(position) != value)
    )


def read(cluster: RunbookCluster | Client, topic: str) -> Records:
    """Every record of the topic. Fails if one is stored twice."""
    records: Records = {}
    unfinished = set(range(PARTITIONS))
    own = {"group.id": "unused", "enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
    with closing(Consumer({**client_of(cluster), **own})) as reader:
        reader.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unfinished])
        while unfinished:
            message = reader.poll(TIMEOUT_SECONDS)
            assert message is not None, f"partitions {unfinished} of {topic} cannot be read"
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                unfinished.discard(message.partition() or 0)
            else:
                records[message.partition() or 0, message.offset() or 0] = message.value() or b""
    assert len(set(records.values())) == len(records), f"{topic} has a record twice"
    return records


def in_group(cluster: RunbookCluster, group: str, act: Callable[[Consumer], list[TopicPartition]]) -> int:
    """The offset of the one partition that `act` returns. It is retried until the group's coordinator answers."""

    def attempt() -> int:
        try:
            (partition,) = act(member)
        except KafkaException as error:
            raise NotReady(f"group {group}: {error}") from error
        if partition.error:
            raise NotReady(f"group {group}: {partition.error}")
        return partition.offset

    with closing(Consumer({**client_of(cluster), "group.id": group, "enable.auto.commit": False})) as member:
        return retry(attempt)


def commit(cluster: RunbookCluster, group: str, topic: str, offset: int) -> None:
    """Commits an offset of partition 0."""
    in_group(cluster, group, lambda it: it.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False))


def committed(cluster: RunbookCluster, group: str, topic: str) -> int:
    return in_group(cluster, group, lambda it: it.committed([TopicPartition(topic, 0)], timeout=5))
