"""librdkafka behind the command line of ../README.md."""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


def produce(bootstrap: str, topic: str, codec: str, partition: str) -> None:
    def check(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": bootstrap, "compression.type": codec, "enable.idempotence": True})
    for line in sys.stdin.read().splitlines():
        key, _, value = line.rpartition(":")
        producer.produce(topic, value, key or None, int(partition), on_delivery=check)
    producer.flush()


def report(event: str, record: Message) -> None:
    print(event, record.partition(), record.offset(), (record.value() or b"").decode(), flush=True)


def pause(record: Message) -> None:
    report("pause", record)
    sys.stdin.readline()


def commit(consumer: Consumer, record: Message) -> None:
    for partition in consumer.commit(message=record, asynchronous=False):
        if partition.error:
            raise KafkaException(partition.error)


def consume(bootstrap: str, topic: str, group: str, protocol: str, commits: str, count: str) -> None:
    settings: dict[str, str | int | bool] = {
        "bootstrap.servers": bootstrap,
        "group.id": group,
        "group.protocol": protocol,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": commits == "auto",
        "auto.commit.interval.ms": 200,
    }
    if protocol == "classic":
        settings |= {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 500}
    consumer = Consumer(settings)
    consumer.subscribe([topic])
    for _ in range(int(count)):
        (record,) = consumer.consume()
        if record.error():
            raise KafkaException(record.error())
        if commits == "before":
            commit(consumer, record)
            pause(record)
        report("work", record)
        if commits == "after":
            pause(record)
            commit(consumer, record)
    consumer.close()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["produce", *arguments]:
            produce(*arguments)
        case ["consume", *arguments]:
            consume(*arguments)
        case _:
            sys.exit("expected produce or consume")
