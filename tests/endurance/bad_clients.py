"""Clients that hold broker memory and never release it. Each one that is disconnected is replaced at once."""

import random
import selectors
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, repeat

from harness import requests
from harness.wire import Address, encode, encode_header

FRAME_BYTES_MAX = 100 << 20
FILLER = bytes(1 << 20)
TCP_ESTABLISHED = 1

Payload = Callable[[], Iterator[bytes]]


def never_reading(partition: str, end: int, fetches: int) -> Payload:
    """Each asks for the backlog from a place of its own, so that they share few buffers."""
    return lambda: repeat(encode(requests.fetch(partition, random.randrange(end), 50 << 20)), fetches)


def half_a_frame() -> Iterator[bytes]:
    yield FRAME_BYTES_MAX.to_bytes(4) + encode_header(requests.ProduceRequest)
    yield from repeat(FILLER, FRAME_BYTES_MAX // 2 // len(FILLER))


@dataclass
class BadClient:
    broker: Address
    payload: Payload
    chunks: Iterator[bytes]
    unsent: memoryview


class BadClientPool(threading.Thread):
    def __init__(self, size: int, kinds: list[tuple[Address, Payload]]) -> None:
        super().__init__(daemon=True)
        self.selector, self.stopping, self.evicted = selectors.DefaultSelector(), threading.Event(), 0
        self.clients: dict[socket.socket, BadClient] = {}
        for _, (broker, payload) in zip(range(size), cycle(kinds)):
            self.open_connection(broker, payload)
        self.start()

    def open_connection(self, broker: Address, payload: Payload) -> None:
        connection = socket.socket()
        # Over loopback, these clients' own buffers would use up what the kernel allows all of TCP.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 << 10)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.connect(broker)
        connection.setblocking(False)
        self.clients[connection] = BadClient(broker, payload, payload(), memoryview(b""))
        self.selector.register(connection, selectors.EVENT_WRITE)

    def run(self) -> None:
        while not self.stopping.wait(0.2):
            self.send_pending()
            for connection, client in list(self.clients.items()):
                if connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != TCP_ESTABLISHED:
                    self.close_connection(connection)
                    self.evicted += 1
                    self.open_connection(client.broker, client.payload)
        for connection in list(self.clients):
            self.close_connection(connection)

    def send_pending(self) -> None:
        while ready := self.selector.select(0.005):
            for connection in (key.fileobj for key, _ in ready):
                assert isinstance(connection, socket.socket)
                client = self.clients[connection]
                client.unsent = client.unsent or memoryview(next(client.chunks, b""))
                try:
                    sent = connection.send(client.unsent)
                except ConnectionError:
                    sent = 0
                client.unsent = client.unsent[sent:]
                if not sent:
                    self.selector.unregister(connection)

    def close_connection(self, connection: socket.socket) -> None:
        with suppress(KeyError):
            self.selector.unregister(connection)
        del self.clients[connection]
        connection.close()

    def stop(self) -> None:
        if not self.is_alive():
            raise RuntimeError("the crowd has failed before its time")
        self.stopping.set()
        self.join()
