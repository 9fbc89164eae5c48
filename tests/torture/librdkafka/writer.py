"""Makes up records and sends them."""

from itertools import count

from confluent_kafka import KafkaError, Message, Producer

from torture.history import Ack, Crash, Send, value_of
from torture.librdkafka.context import ClientContext
from torture.workload import COMPACTED, EXPIRING, PARTITIONS, PLAIN

KEYS = 200
# Enough for a batch to bypass the journal.
LARGE_BYTES = 40_000


class Writer:
    def __init__(self, context: ClientContext) -> None:
        self.context = context
        self.serials = count()

    def send(self, producer: Producer, topic: str, transaction: str | None = None, source: str | None = None) -> None:
        context, random = self.context, self.context.random
        serial, index, key = (
            f"{context.name}/{next(self.serials)}",
            random.randrange(PARTITIONS),
            random.randrange(KEYS),
        )
        is_tombstone = topic == COMPACTED and random.randrange(5) == 0
        size = LARGE_BYTES if random.randrange(100) == 0 else random.randrange(1, 600)
        payload = None if is_tombstone else random.randbytes(size)
        value = value_of(serial.encode(), str(key).encode(), payload)

        def delivered(error: KafkaError | None, message: Message) -> None:
            if not error:
                offset = message.offset()
                context.record(Ack(value, -1 if offset is None else offset))
            elif not transaction:
                context.record(Crash(context.name, f"gave up {value}: {error}"))

        context.record(Send(context.name, f"{topic}-{index}", str(key), value, is_tombstone, transaction, source))
        producer.produce(topic, payload, str(key), index, on_delivery=delivered, headers={"serial": serial})


def produce(context: ClientContext) -> None:
    """An idempotent producer that retries forever, so that no error is excusable."""
    # Its log tells why it has raised its epoch, which is how it comes to double a record.
    producer = Producer(context.producer_settings() | {"message.timeout.ms": 0, "debug": "eos"})
    writer = Writer(context)
    while context.goes_on_after(0.02):
        for topic in (PLAIN, COMPACTED, EXPIRING):
            writer.send(producer, topic)
        producer.poll(0)
    producer.flush()
