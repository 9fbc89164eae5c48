"""Clients that take memory and give none back. Each that is thrown out is replaced at once."""

import random
import selectors
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, repeat

import frames
from frames import Address

FRAME_BYTES_MAX = 100 << 20
FILLER = bytes(1 << 20)
TCP_ESTABLISHED = 1

Speech = Callable[[], Iterator[bytes]]


def never_reading(topic: str, partition: int, end: int, fetches: int) -> Speech:
    """Each asks for the backlog from a place of its own, so that they share few buffers."""
    return lambda: repeat(frames.fetch(topic, partition, random.randrange(end), 50 << 20), fetches)


def half_a_frame() -> Iterator[bytes]:
    yield struct.pack(">ihhih", FRAME_BYTES_MAX, frames.PRODUCE, 3, 0, -1)
    yield from repeat(FILLER, FRAME_BYTES_MAX // 2 // len(FILLER))


@dataclass
class Besieger:
    broker: Address
    speech: Speech
    parts: Iterator[bytes]
    unsent: memoryview


class Crowd(threading.Thread):
    def __init__(self, size: int, kinds: list[tuple[Address, Speech]]) -> None:
        super().__init__(daemon=True)
        self.selector, self.has_ended, self.thrown_out = selectors.DefaultSelector(), threading.Event(), 0
        self.members: dict[socket.socket, Besieger] = {}
        for _, (broker, speech) in zip(range(size), cycle(kinds)):
            self.enter(broker, speech)
        self.start()

    def enter(self, broker: Address, speech: Speech) -> None:
        connection = socket.socket()
        # Over loopback, the crowd's own buffers would use up what the kernel allows all of TCP.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 << 10)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.connect(broker)
        connection.setblocking(False)
        self.members[connection] = Besieger(broker, speech, speech(), memoryview(b""))
        self.selector.register(connection, selectors.EVENT_WRITE)

    def run(self) -> None:
        while not self.has_ended.wait(0.2):
            self.speak()
            for connection, member in list(self.members.items()):
                if connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != TCP_ESTABLISHED:
                    self.leave(connection)
                    self.thrown_out += 1
                    self.enter(member.broker, member.speech)
        for connection in list(self.members):
            self.leave(connection)

    def speak(self) -> None:
        while ready := self.selector.select(0.005):
            for connection in (key.fileobj for key, _ in ready):
                assert isinstance(connection, socket.socket)
                member = self.members[connection]
                member.unsent = member.unsent or memoryview(next(member.parts, b""))
                try:
                    sent = connection.send(member.unsent)
                except ConnectionError:
                    sent = 0
                member.unsent = member.unsent[sent:]
                if not sent:
                    self.selector.unregister(connection)

    def leave(self, connection: socket.socket) -> None:
        with suppress(KeyError):
            self.selector.unregister(connection)
        del self.members[connection]
        connection.close()

    def disperse(self) -> None:
        if not self.is_alive():
            raise RuntimeError("the crowd has failed before its time")
        self.has_ended.set()
        self.join()
