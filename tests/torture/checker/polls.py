"""A member reads on from where it was, and its group as a whole leaves nothing out."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from harness.partitions import topic_of
from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import HistoryIndex
from torture.history import Assign, Poll
from torture.workload import CLIENTS, EXPIRING

GROUP_OF = {client.name: client.group for client in CLIENTS}


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    yield from check_members(indexed)
    yield from check_groups(indexed)


def check_members(indexed: HistoryIndex) -> Iterator[Anomaly]:
    lasting = {partition: list(log) for partition, log in indexed.lasting.items()}
    positions: dict[tuple[str, str], int] = {}
    for event in indexed.events:
        if isinstance(event, Assign):
            positions.pop((event.client, event.partition), None)
        # Replicas expire records at different times, so a member that falls behind may be reset in either direction.
        elif isinstance(event, Poll) and topic_of(event.partition) != EXPIRING:
            offsets = lasting.get(event.partition, [])
            for offset, _ in event.records:
                last = positions.get((event.client, event.partition))
                positions[event.client, event.partition] = offset
                if last is None:
                    continue
                description = f"{event.client} went from {event.partition}@{last} to {offset}"
                if offset <= last:
                    yield Anomaly(Kind.BACKWARD_POLL, description, event.time)
                elif (due := bisect_right(offsets, last)) < len(offsets) and offsets[due] < offset:
                    yield skip(indexed, event.partition, offsets[due], description, event.time)


def check_groups(indexed: HistoryIndex) -> Iterator[Anomaly]:
    """This finds a skip at a change of owners."""
    polled: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for poll in indexed.all(Poll):
        for offset, _ in poll.records:
            polled[GROUP_OF[poll.client], poll.partition].setdefault(offset, poll.time)
    for (group, partition), times in polled.items():
        skipped = None
        for offset in indexed.lasting.get(partition, {}):
            if offset not in times:
                skipped = offset if skipped is None else skipped
            elif skipped is not None:
                yield skip(indexed, partition, skipped, f"{group} has read {partition}@{offset}", times[offset])
                skipped = None


def skip(indexed: HistoryIndex, partition: str, offset: int, description: str, time: float) -> Anomaly:
    return Anomaly(
        Kind.SKIPPING_POLL, f"{description}, and left out {indexed.lasting[partition][offset]} at {offset}", time
    )
