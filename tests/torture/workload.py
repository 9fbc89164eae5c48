"""The topics and the clients of every run. The harness starts them, and the checker expects work of each."""

from dataclasses import dataclass
from typing import Literal

PARTITIONS = 3
REPLICATION_FACTOR = 3
RETENTION_SECONDS = 4

# Idempotent producers write to all but the output topic. Transactions read the first, and write to the next two.
PLAIN, OUTPUT, COMPACTED, EXPIRING = "plain", "output", "compacted", "expiring"
TOPICS: dict[str, dict[str, object]] = {
    PLAIN: {"internal.segment.bytes": 256 << 10, "retention.ms": -1},
    OUTPUT: {"internal.segment.bytes": 64 << 10, "retention.ms": -1},
    COMPACTED: {
        "internal.segment.bytes": 64 << 10,
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0.01,
    },
    EXPIRING: {"internal.segment.bytes": 64 << 10, "retention.ms": RETENTION_SECONDS * 1000},
}

# A share group reads these topics, and its dead letters go to one that only the broker writes to.
SHARED = (PLAIN, OUTPUT)
SHARE_GROUP, DEAD_LETTERS = "workers", "dlq.workers"
LOCK_SECONDS = 2
DELIVERY_COUNT_LIMIT = 3
SHARE_GROUP_SETTINGS: dict[str, object] = {
    "share.auto.offset.reset": "earliest",
    "share.isolation.level": "read_committed",
    "share.record.lock.duration.ms": LOCK_SECONDS * 1000,
    "share.delivery.count.limit": DELIVERY_COUNT_LIMIT,
    "errors.deadletterqueue.topic.name": DEAD_LETTERS,
    "errors.deadletterqueue.copy.record.enable": "true",
}
DEAD_LETTER_SETTINGS: dict[str, object] = {"errors.deadletterqueue.group.enable": "true", "retention.ms": -1}
# The fault that kills the process of the disposable clients.
SHARE_KILL = "kill-share-consumers"


@dataclass(frozen=True)
class Client:
    name: str
    library: Literal["java", "librdkafka"]
    role: Literal["producer", "member", "transactor", "share-member"]
    group: str = ""
    group_protocol: str = ""
    rack: str = ""
    # It runs in a process that is killed now and then, and that outlasts the other clients.
    is_disposable: bool = False

    def argument(self) -> str:
        """How a client program is told to run it."""
        return f"{self.role},{self.name},{self.group},{self.group_protocol},{self.rack}"


CLIENTS = (
    Client("java-producer", "java", "producer"),
    Client("java-classic", "java", "member", "classic-readers", "classic", "rack-1"),
    Client("java-consumer", "java", "member", "consumer-readers", "consumer", "rack-2"),
    Client("java-copier-1", "java", "transactor", "java-copiers", "consumer"),
    Client("java-copier-2", "java", "transactor", "java-copiers", "consumer"),
    Client("java-worker-1", "java", "share-member", SHARE_GROUP),
    Client("java-worker-2", "java", "share-member", SHARE_GROUP, is_disposable=True),
    Client("java-worker-3", "java", "share-member", SHARE_GROUP, is_disposable=True),
    Client("rd-producer", "librdkafka", "producer"),
    Client("rd-classic", "librdkafka", "member", "classic-readers", "classic", "rack-3"),
    Client("rd-consumer", "librdkafka", "member", "consumer-readers", "consumer", "rack-1"),
    Client("rd-copier-1", "librdkafka", "transactor", "rd-copiers", "classic"),
    Client("rd-copier-2", "librdkafka", "transactor", "rd-copiers", "classic"),
)


def clients(role: str) -> list[Client]:
    return [client for client in CLIENTS if client.role == role]


def groups(role: str) -> list[str]:
    return sorted({client.group for client in clients(role)})


def partitions(*topics: str) -> list[str]:
    return [f"{topic}-{index}" for topic in topics for index in range(PARTITIONS)]
