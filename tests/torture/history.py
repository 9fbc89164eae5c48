"""What a run records. Each process appends lines of JSON to a file of its own, and all read one monotonic clock.

A call is recorded before it is made, and its result after it has come. java/History.java writes the same lines.
"""

import json
import threading
import time as clock
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass
class Event:
    time: float = field(default_factory=clock.monotonic, kw_only=True)


@dataclass
class Start(Event):
    command: str
    wall_clock: float


@dataclass
class Fault(Event):
    name: str
    detail: str


@dataclass
class Heal(Event):
    name: str


@dataclass
class Calm(Event):
    """The last fault is healed."""


@dataclass
class Crash(Event):
    """A node or a client has ended though nobody told it to, or has not stopped cleanly when told."""

    who: str
    cause: str


@dataclass
class Stall(Event):
    """The harness has waited in vain, with no fault in force."""

    awaited: str


@dataclass
class Send(Event):
    client: str
    partition: str
    key: str
    value: str
    tombstone: bool = False
    transaction: str | None = None
    # The record of which this is the copy, as `partition@offset`.
    source: str | None = None


@dataclass
class Ack(Event):
    value: str
    # A library may know that a retried record is stored, but not where. Then this is negative.
    offset: int


@dataclass
class Begin(Event):
    client: str
    transaction: str
    # One call of initTransactions, and the transactions that follow it.
    session: str
    protocol: Literal[1, 2]


@dataclass
class End(Event):
    transaction: str
    # A zombie tries to commit after its successor's initTransactions has returned.
    intent: Literal["commit", "abort", "zombie"]


@dataclass
class Ended(Event):
    """The call of `End` has succeeded. A failure proves nothing, and is not recorded."""

    transaction: str


@dataclass
class Assign(Event):
    """A member is given a partition, and goes to its group's offset there."""

    client: str
    partition: str


@dataclass
class Poll(Event):
    """What a `read_committed` member was handed: offsets and values."""

    client: str
    partition: str
    records: list[tuple[int, str]]


@dataclass
class Follow(Event):
    """A member's library says that it fetches from a follower."""

    client: str


@dataclass
class Commit(Event):
    client: str
    partition: str
    offset: int


@dataclass
class Committed(Event):
    """The client's last `Commit` has succeeded."""

    client: str


@dataclass
class Offsets(Event):
    """A group's offsets, from a coordinator that is known to have been the leader at `since` or later."""

    group: str
    offsets: dict[str, int]
    since: float
    is_final: bool = False


@dataclass
class Deliver(Event):
    """What a share consumer was handed: offsets, values, delivery counts, and the leader epochs of the batches."""

    client: str
    delivery: str
    partition: str
    records: list[tuple[int, str, int, int]]


@dataclass
class Acknowledge(Event):
    """It has `accept`, `release` or `reject` for each record of the delivery."""

    delivery: str
    types: list[str]


@dataclass
class Confirm(Event):
    """The broker has confirmed an `Acknowledge`. It had acquired the records at `since` or later."""

    delivery: str
    since: float


@dataclass
class Fail(Event):
    """An `Acknowledge` has failed, and may still have taken effect. `since` is as in `Confirm`."""

    delivery: str
    since: float


@dataclass
class Disconnect(Event):
    """A share consumer has lost a connection since its last result of an acknowledgement."""

    client: str


@dataclass
class DeadLetter(Event):
    """A record of the dead-letter topic in the end. Its headers name the original."""

    partition: str
    offset: int
    delivery_count: int
    # Of its key and payload, as in `value_of`.
    checksum: str


@dataclass
class Replica(Event):
    """What one replica serves to a `read_committed` reader in the end: offsets, keys and values."""

    node: int
    partition: str
    start: int
    end: int
    records: list[tuple[int, str, str]]
    # How many offsets between the start and the end hold nothing at all, not even an aborted record or a marker.
    removed: int = 0


KINDS = {kind.__name__: kind for kind in Event.__subclasses__()}


def value_of(serial: bytes, key: bytes | None, payload: bytes | None) -> str:
    """What stands for a record in a history. The serial travels in a header, because a tombstone has no payload."""
    return f"{serial.decode(errors='replace')}#{checksum_of(key, payload)}"


def checksum_of(key: bytes | None, payload: bytes | None) -> str:
    return f"{zlib.crc32((key or b'') + (payload or b'')):x}"


class Recorder:
    def __init__(self, path: Path) -> None:
        self.file = path.open("a", buffering=1)
        self.lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self.lock:
            self.file.write(json.dumps({"event": type(event).__name__, **vars(event)}) + "\n")


class Reader:
    """Reads the files of a directory, which may still grow."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.positions: dict[Path, int] = {}
        self.events: list[Event] = []

    def read(self) -> list[Event]:
        """All that has been recorded so far, in order of time."""
        for path in sorted(self.directory.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self.positions.setdefault(path, 0))
                while (line := file.readline()).endswith(b"\n"):
                    self.events.append(parse(line, f"{path} at byte {self.positions[path]}"))
                    self.positions[path] += len(line)
        self.events.sort(key=lambda event: event.time)
        return self.events


def parse(line: bytes, place: str) -> Event:
    try:
        fields = json.loads(line)
        return KINDS[fields.pop("event")](**fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{place} holds no event: {error!r}") from error
