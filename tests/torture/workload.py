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


@dataclass(frozen=True)
class Client:
    name: str
    library: Literal["java", "librdkafka"]
    role: Literal["producer", "member", "transactor"]
    group: str = ""
    group_protocol: str = ""
    rack: str = ""

    def argument(self) -> str:
        """How a client program is told to run it."""
        return f"{self.role},{self.name},{self.group},{self.group_protocol},{self.rack}"


CLIENTS = (
    Client("java-producer", "java", "producer"),
    Client("java-classic", "java", "member", "classic-readers", "classic", "rack-1"),
    Client("java-consumer", "java", "member", "consumer-readers", "consumer", "rack-2"),
    Client("java-copier-1", "java", "transactor", "java-copiers", "consumer"),
    Client("java-copier-2", "java", "transactor", "java-copiers", "consumer"),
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
