"""A group's offset is that of its last acknowledged commit, or of one that can have taken effect after it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import PROMPT_SECONDS, HistoryIndex
from torture.checker.polls import GROUP_OF
from torture.history import Commit, Committed, Offsets
from torture.workload import groups


@dataclass
class Attempt:
    offset: int
    began: float
    acknowledged: float = inf

    def settled(self) -> float:
        """After this it can no longer take effect."""
        return self.acknowledged if self.acknowledged - self.began <= PROMPT_SECONDS else inf


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    attempts: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    under_way: dict[str, Attempt] = {}
    for event in indexed.events:
        if isinstance(event, Commit):
            under_way[event.client] = Attempt(event.offset, event.time)
            attempts[GROUP_OF[event.client], event.partition].append(under_way[event.client])
        elif isinstance(event, Committed):
            under_way.pop(event.client).acknowledged = event.time
    for read in indexed.all(Offsets):
        # A slow read may have been retried at a deposed coordinator.
        if read.group in groups("member") and (read.is_final or read.time - read.since <= PROMPT_SECONDS):
            for partition, offset in read.offsets.items():
                yield from check_read(read, partition, offset, attempts[read.group, partition])


def check_read(read: Offsets, partition: str, offset: int, attempts: list[Attempt]) -> Iterator[Anomaly]:
    last = next((it for it in reversed(attempts) if it.acknowledged < read.since or it.began == read.since), None)
    if last is None and offset < 0:
        return
    floor = last.began if last else -inf
    if not any(it.offset == offset and it.began < read.time and it.settled() >= floor for it in reversed(attempts)):
        description = (
            f"{read.group} is at {partition}@{offset}, but last committed {last.offset if last else 'nothing'}"
        )
        yield Anomaly(Kind.LOST_COMMIT, description, read.time)
