"""Partitions are named as in Kafka's logs: `topic-index`."""


def topic_of(partition: str) -> str:
    return partition.rpartition("-")[0]


def index_of(partition: str) -> int:
    return int(partition.rpartition("-")[2])
