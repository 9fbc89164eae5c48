"""A member of a group that reads every topic, commits, and reads its commits back."""

import json
import time
from collections import defaultdict

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from harness.partitions import index_of, topic_of
from torture.history import Assign, Commit, Committed, Follow, Offsets, Poll, value_of
from torture.librdkafka.context import TIMEOUT, ClientContext
from torture.workload import TOPICS


class Member:
    def __init__(self, context: ClientContext) -> None:
        self.context = context
        self.consumer = Consumer(context.consumer_settings() | {"statistics.interval.ms": 1000, "stats_cb": self.look})
        self.unrecorded: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self.positions: dict[str, int] = {}

    def run(self) -> None:
        self.consumer.subscribe(list(TOPICS), on_assign=self.assigned, on_revoke=self.revoked, on_lost=self.revoked)
        while not self.context.stop.is_set():
            until = time.monotonic() + 0.2
            while time.monotonic() < until:
                # One at a time, because a batch could span a rebalance.
                if (message := self.consumer.poll(0.05)) is not None:
                    self.take(message)
            self.record_polls()
            try:
                self.commit_one()
            except KafkaException as error:
                self.context.note(error)
        self.consumer.close()

    def take(self, message: Message) -> None:
        if message.error():
            self.context.note(message.error())
            return
        serial, offset = dict(message.headers() or []).get("serial", b""), message.offset()
        assert isinstance(serial, bytes) and offset is not None
        value = value_of(serial, message.key(), message.value())
        self.unrecorded[f"{message.topic()}-{message.partition()}"].append((offset, value))

    def record_polls(self) -> None:
        for partition, records in self.unrecorded.items():
            self.context.record(Poll(self.context.name, partition, records))
            self.positions[partition] = records[-1][0] + 1
        self.unrecorded.clear()

    def assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.record_polls()
        for it in partitions:
            self.context.record(Assign(self.context.name, f"{it.topic}-{it.partition}"))

    def revoked(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.record_polls()
        for it in partitions:
            self.positions.pop(f"{it.topic}-{it.partition}", None)

    def commit_one(self) -> None:
        """Committing every partition would cover up a lost commit before it is seen."""
        if not self.positions:
            return
        context = self.context
        partition, offset = context.random.choice(sorted(self.positions.items()))
        context.record(commit := Commit(context.name, partition, offset))
        offsets = [TopicPartition(topic_of(partition), index_of(partition), offset)]
        if any(it.error for it in self.consumer.commit(offsets=offsets, asynchronous=False)):
            return
        context.record(Committed(context.name))
        found = self.consumer.committed(self.consumer.assignment(), TIMEOUT)
        known = {f"{it.topic}-{it.partition}": max(it.offset, -1) for it in found if not it.error}
        context.record(Offsets(context.group, known, commit.time))

    def look(self, statistics: str) -> None:
        partitions = (it for topic in json.loads(statistics)["topics"].values() for it in topic["partitions"].values())
        if any(it["fetch_state"] == "active" and 0 <= it["broker"] != it["leader"] >= 0 for it in partitions):
            self.context.record(Follow(self.context.name))
