"""Kafka's ProducerPerformance for librdkafka, with its default settings. It prints the same summary line."""

import math
import os
import statistics
import sys
import time

from confluent_kafka import KafkaError, Message, Producer

# A producer that is ahead of its schedule, or whose queue is full, waits this long for delivery reports.
WAIT_SECONDS = 0.001


def main(bootstrap: str, topic: str, records: int, warm_up_records: int, value_bytes: int, rate: int) -> None:
    """A rate of -1 is unlimited."""
    producer, value = Producer({"bootstrap.servers": bootstrap}), os.urandom(value_bytes)
    latencies: list[float] = []
    start = measured_since = time.monotonic()

    def on_delivery(error: KafkaError | None, message: Message) -> None:
        nonlocal measured_since
        latency = message.latency()
        if error is not None or latency is None:
            sys.exit(f"a record was not delivered: {error}")
        latencies.append(latency * 1000)
        if len(latencies) == warm_up_records:
            measured_since = time.monotonic()

    for number in range(records):
        while time.monotonic() < start + number / rate:
            producer.poll(WAIT_SECONDS)
        while True:
            try:
                producer.produce(topic, value, on_delivery=on_delivery)
                break
            except BufferError:
                producer.poll(WAIT_SECONDS)
        producer.poll(0)
    producer.flush()

    seconds = time.monotonic() - measured_since
    measured = sorted(latencies[warm_up_records:])
    p99, p999 = (measured[math.floor(len(measured) * quantile)] for quantile in (0.99, 0.999))
    print(
        f"{len(measured)} records sent, {len(measured) / seconds} records/sec, "
        f"{statistics.fmean(measured)} ms avg latency, {p99} ms 99th, {p999} ms 99.9th."
    )


main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
