"""Makes up records and sends them."""

from itertools import count

from confluent_kafka import KafkaError, Message, Producer

from history import Ack, Crash, Send, value_of
from librdkafka.actor import Actor
from workload import COMPACTED, EXPIRING, PARTITIONS, PLAIN

KEYS = 200
# Enough for a batch to bypass the journal.
LARGE_BYTES = 40_000


class Writer:
    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.serials = count()

    def send(self, producer: Producer, topic: str, transaction: str | None = None, source: str | None = None) -> None:
        actor, random = self.actor, self.actor.random
        serial, index, key = f"{actor.name}/{next(self.serials)}", random.randrange(PARTITIONS), random.randrange(KEYS)
        is_tombstone = topic == COMPACTED and random.randrange(5) == 0
        size = LARGE_BYTES if random.randrange(100) == 0 else random.randrange(1, 600)
        payload = None if is_tombstone else random.randbytes(size)
        value = value_of(serial.encode(), str(key).encode(), payload)

        def delivered(error: KafkaError | None, message: Message) -> None:
            if not error:
                offset = message.offset()
                actor.record(Ack(value, -1 if offset is None else offset))
            elif not transaction:
                actor.record(Crash(actor.name, f"gave up {value}: {error}"))

        actor.record(Send(actor.name, f"{topic}-{index}", str(key), value, is_tombstone, transaction, source))
        producer.produce(topic, payload, str(key), index, on_delivery=delivered, headers={"serial": serial})


def produce(actor: Actor) -> None:
    """An idempotent producer that retries for ever, so that no error is excusable."""
    # Its log tells why it has raised its epoch, which is how it comes to double a record.
    producer = Producer(actor.producer_settings() | {"message.timeout.ms": 0, "debug": "eos"})
    writer = Writer(actor)
    while actor.goes_on_after(0.02):
        for topic in (PLAIN, COMPACTED, EXPIRING):
            writer.send(producer, topic)
        producer.poll(0)
    producer.flush()
