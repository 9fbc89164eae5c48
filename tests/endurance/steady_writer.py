"""An idempotent producer that writes at a fixed rate, and checks every acknowledgement."""

import time
from collections import Counter
from itertools import cycle

from confluent_kafka import KafkaError, Message, Producer

RECORDS_PER_SECOND, VALUE = 1000, bytes(2000)
TOPIC = "steady"
# With these, the data stays under 1 GB however long the run is.
TOPIC_SETTINGS = {"segment.bytes": 8 << 20, "retention.bytes": 8 << 20, "file.delete.delay.ms": 0}
NODE_SETTINGS = {"log.retention.check.interval.ms": 10_000}


class SteadyWriter:
    def __init__(self, bootstrap: str, partitions: list[int]) -> None:
        """Writes to `partitions` in turn. One that is listed twice gets twice the records."""
        settings = {"bootstrap.servers": bootstrap, "enable.idempotence": True, "linger.ms": 0, "log_level": 2}
        self.producer, self.partitions = Producer(settings), cycle(partitions)
        self.acknowledged: Counter[int | None] = Counter()
        self.failures: list[str] = []
        self.longest_wait = 0.0

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        partition = message.partition()
        if error or message.offset() != self.acknowledged[partition]:
            self.failures.append(f"partition {partition}, offset {message.offset()}: {error}")
        self.acknowledged[partition] += 1
        self.longest_wait = max(self.longest_wait, message.latency() or 0)

    def write_for(self, seconds: float) -> None:
        began, sent = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < seconds:
            while sent < elapsed * RECORDS_PER_SECOND:
                self.producer.produce(TOPIC, VALUE, partition=next(self.partitions), on_delivery=self.on_delivery)
                sent += 1
            self.producer.poll(0)
            time.sleep(0.002)

    def finish(self) -> None:
        unanswered = self.producer.flush(60)
        failed = len(self.failures) + unanswered
        print(f"{self.acknowledged.total()} writes, {failed} failed; the slowest took {self.longest_wait:.2f} s")
        assert not failed, self.failures[:5]
