"""Sends many requests at once to the leaders of their partitions, at little cost to the client."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from kio.schema.errors import ErrorCode
from kio.schema.find_coordinator.v3 import FindCoordinatorRequest, FindCoordinatorResponse
from kio.static.primitive import i8

from harness import admin
from harness.partitions import topic_of
from harness.wait import TIMEOUT_SECONDS, NotReady, retry
from harness.wire import Address, Connection, call, decode, encode, expect_success

T = TypeVar("T")

OFFSETS_TOPIC, TRANSACTIONS_TOPIC = "__consumer_offsets", "__transaction_state"
# The default number of partitions of both.
COORDINATOR_PARTITIONS = 50
# A connection runs one coordinator request at a time, so it takes many to fill a coordinator's batches.
CONNECTIONS_PER_BROKER = 128


def coordinator_partition(topic: str, key: str) -> str:
    """Kafka's choice: the absolute value of Java's `String.hashCode`, modulo the number of partitions."""
    code = 0
    for byte in key.encode("ascii"):
        code = 31 * code + byte
    code %= 1 << 32
    return f"{topic}-{min(code, (1 << 32) - code) % (1 << 31) % COORDINATOR_PARTITIONS}"


def expect_no_errors(codes: Iterable[int], operation: str) -> None:
    """Raises `NotReady` if a client would retry every error, and otherwise `RuntimeError`."""
    errors = [ErrorCode(code) for code in set(codes) if code]
    message = f"{operation}: {', '.join(error.name for error in errors)}"
    if not all(error.retriable or error is ErrorCode.concurrent_transactions for error in errors):
        raise RuntimeError(message)
    if errors:
        raise NotReady(message)


class PipelinedClient:
    def __init__(self, bootstrap: Address) -> None:
        self.bootstrap, self.retries = bootstrap, 0
        self.leaders: dict[str, Address] = {}
        self.connections: dict[Address, list[Connection]] = {}

    def create_internal_topics(self) -> None:
        for key_type in (0, 1):
            request = FindCoordinatorRequest(key="any", key_type=i8(key_type))
            expect_success(call(self.bootstrap, request, FindCoordinatorResponse).error_code, "finding a coordinator")

    def refresh_leaders(self) -> None:
        metadata = admin.metadata(self.bootstrap)
        if not set(metadata.leaders.values()) <= metadata.brokers.keys():
            raise NotReady("not every partition has a leader")
        self.leaders = {partition: metadata.brokers[leader] for partition, leader in metadata.leaders.items()}

    def partitions_by_leader(self, topic: str) -> list[list[str]]:
        led = defaultdict(list)
        for partition, leader in self.leaders.items():
            if topic_of(partition) == topic:
                led[leader].append(partition)
        return list(led.values())

    def retry(self, step: Callable[[], T]) -> T:
        """Repeats the whole step, with fresh metadata, after a retriable error. So it must be idempotent."""

        def attempt() -> T:
            try:
                if not self.leaders:
                    self.refresh_leaders()
                return step()
            except NotReady:
                self.leaders, self.retries = {}, self.retries + 1
                raise

        return retry(attempt)

    def exchange(self, frames: Sequence[tuple[str, bytes]]) -> list[bytes]:
        """Sends each frame to the leader of its partition, and returns the responses in the same order.

        Nothing is read before all is sent, so the frames must fit into the sockets' buffers.
        """
        positions, payloads = defaultdict(list), [b""] * len(frames)
        for position, (partition, _) in enumerate(frames):
            positions[self.leaders[partition]].append(position)
        try:
            shares = [
                (connection, share)
                for broker, its_positions in positions.items()
                for number, connection in enumerate(self.connections_to(broker))
                if (share := its_positions[number::CONNECTIONS_PER_BROKER])
            ]
            for connection, share in shares:
                connection.socket.sendall(b"".join(frames[position][1] for position in share))
            for connection, share in shares:
                for position, payload in zip(share, connection.receive(len(share)), strict=True):
                    payloads[position] = payload
        except ConnectionError as error:
            self.close()
            raise NotReady(str(error)) from error
        return payloads

    def call_all(self, requests: Sequence[tuple[str, Any]], kind: type[T]) -> list[T]:
        """Like `exchange`, with kio's encoding and decoding, which is too slow for a million requests."""
        frames = [(partition, encode(request)) for partition, request in requests]
        return [decode(payload, kind) for payload in self.exchange(frames)]

    def connections_to(self, broker: Address) -> list[Connection]:
        if broker not in self.connections:
            self.connections[broker] = [Connection(broker, TIMEOUT_SECONDS) for _ in range(CONNECTIONS_PER_BROKER)]
        return self.connections[broker]

    def close(self) -> None:
        while self.connections:
            for connection in self.connections.popitem()[1]:
                connection.close()
