"""A member of a group that reads every topic, commits, and reads its commits back."""

import json
import time
from collections import defaultdict

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from history import Assign, Commit, Committed, Follow, Offsets, Poll, value_of
from librdkafka.actor import PATIENCE, Actor
from workload import TOPICS, index_of, topic_of


class Member:
    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.consumer = Consumer(actor.consumer_settings() | {"statistics.interval.ms": 1000, "stats_cb": self.look})
        self.unrecorded: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self.positions: dict[str, int] = {}

    def run(self) -> None:
        self.consumer.subscribe(list(TOPICS), on_assign=self.assigned, on_revoke=self.revoked, on_lost=self.revoked)
        while not self.actor.stop.is_set():
            until = time.monotonic() + 0.2
            while time.monotonic() < until:
                # One at a time, because a batch could span a rebalance.
                if (message := self.consumer.poll(0.05)) is not None:
                    self.take(message)
            self.record_polls()
            try:
                self.commit_one()
            except KafkaException as error:
                self.actor.note(error)
        self.consumer.close()

    def take(self, message: Message) -> None:
        if message.error():
            self.actor.note(message.error())
            return
        serial, offset = dict(message.headers() or []).get("serial", b""), message.offset()
        assert isinstance(serial, bytes) and offset is not None
        value = value_of(serial, message.key(), message.value())
        self.unrecorded[f"{message.topic()}-{message.partition()}"].append((offset, value))

    def record_polls(self) -> None:
        for partition, records in self.unrecorded.items():
            self.actor.record(Poll(self.actor.name, partition, records))
            self.positions[partition] = records[-1][0] + 1
        self.unrecorded.clear()

    def assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.record_polls()
        for it in partitions:
            self.actor.record(Assign(self.actor.name, f"{it.topic}-{it.partition}"))

    def revoked(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.record_polls()
        for it in partitions:
            self.positions.pop(f"{it.topic}-{it.partition}", None)

    def commit_one(self) -> None:
        """Committing every partition would cover up a lost commit before it is seen."""
        if not self.positions:
            return
        actor = self.actor
        partition, offset = actor.random.choice(sorted(self.positions.items()))
        actor.record(commit := Commit(actor.name, partition, offset))
        offsets = [TopicPartition(topic_of(partition), index_of(partition), offset)]
        if any(it.error for it in self.consumer.commit(offsets=offsets, asynchronous=False)):
            return
        actor.record(Committed(actor.name))
        found = self.consumer.committed(self.consumer.assignment(), PATIENCE)
        known = {f"{it.topic}-{it.partition}": max(it.offset, -1) for it in found if not it.error}
        actor.record(Offsets(actor.group, known, commit.time))

    def look(self, statistics: str) -> None:
        partitions = (it for topic in json.loads(statistics)["topics"].values() for it in topic["partitions"].values())
        if any(it["fetch_state"] == "active" and 0 <= it["broker"] != it["leader"] >= 0 for it in partitions):
            self.actor.record(Follow(self.actor.name))
