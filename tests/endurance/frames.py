"""The few requests of which the siege needs millions, or only a half. No client library offers either."""

import socket
import struct
import time

from crc32c import crc32c

Address = tuple[str, int]
PRODUCE, FETCH, API_VERSIONS, INIT_PRODUCER_ID = 0, 1, 18, 22


def frame(key: int, version: int, body: bytes) -> bytes:
    return struct.pack(">ihhih", 10 + len(body), key, version, 0, -1) + body


def topic_of(name: str, partitions: int) -> bytes:
    return struct.pack(">ih", 1, len(name)) + name.encode() + struct.pack(">i", partitions)


def api_versions() -> bytes:
    return frame(API_VERSIONS, 0, b"")


def init_producer_id() -> bytes:
    return frame(INIT_PRODUCER_ID, 0, struct.pack(">hi", -1, 0))


def producer_id_in(reply: bytes) -> int | None:
    error, producer = struct.unpack_from(">hq", reply, 8)
    return None if error else int(producer)


def fetch(topic: str, partition: int, offset: int, most: int) -> bytes:
    limits = struct.pack(">iiiib", -1, 0, 1, most, 0)
    return frame(FETCH, 4, limits + topic_of(topic, 1) + struct.pack(">iqi", partition, offset, most))


def first_batch(topic: str, partition: int, producer: int) -> bytes:
    now, record = int(time.time() * 1000), bytes([14, 0, 0, 0, 1, 2, ord("x"), 0])
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, producer, 0, 0, 1) + record
    batch = struct.pack(">qiibI", 0, 9 + len(checked), -1, 2, crc32c(checked)) + checked
    place = topic_of(topic, 1) + struct.pack(">ii", partition, len(batch))
    return frame(PRODUCE, 3, struct.pack(">hhi", -1, -1, 30_000) + place + batch)


def produce_error_in(reply: bytes, topic: str) -> int:
    return int(struct.unpack_from(">h", reply, 4 + len(topic_of(topic, 1)) + 4)[0])


class Link:
    def __init__(self, broker: Address, patience: float) -> None:
        self.socket = socket.create_connection(broker, patience)

    def call(self, requests: list[bytes]) -> list[bytes]:
        self.socket.sendall(b"".join(requests))
        replies = []
        with self.socket.makefile("rb") as stream:
            for _ in requests:
                if not (length := int.from_bytes(stream.read(4))):
                    raise ConnectionError("the broker has closed the connection")
                replies.append(stream.read(length))
        return replies

    def close(self) -> None:
        self.socket.close()
