"""A well-behaved client, in a process of its own: it writes a record, reads it in its group, commits, and repeats."""

import json
import sys
import time
from itertools import count

from confluent_kafka import Consumer, KafkaException, Producer

TOPIC, PARTITIONS = "healthy", 4
# In turn, from what always passes to what needs its share of the memory for frames and replies.
SIZES = (100, 20_000, 500_000)
TIMEOUT = 60


def main(bootstrap: str) -> None:
    settings = {"bootstrap.servers": bootstrap, "log_level": 2}
    producer = Producer(settings | {"enable.idempotence": True, "linger.ms": 0})
    reading = {"group.id": TOPIC, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(settings | reading | {"fetch.wait.max.ms": 100})
    consumer.subscribe([TOPIC])
    for number in count():
        began, value = time.monotonic(), str(number).encode().ljust(SIZES[number % len(SIZES)])
        producer.produce(TOPIC, value, partition=number % PARTITIONS)
        if (message := consumer.poll(TIMEOUT)) is None or message.value() != value:
            sys.exit(f"record {number} has not come back: {message and message.error()}")
        try:
            consumer.commit(message=message, asynchronous=False)
        except KafkaException as failure:
            sys.exit(f"record {number} cannot be committed: {failure}")
        print(json.dumps([began, time.monotonic()]), flush=True)
        producer.poll(0.05)


if __name__ == "__main__":
    main(sys.argv[1])
