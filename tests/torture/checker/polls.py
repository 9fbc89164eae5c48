"""A member reads on from where it was, and its group as a whole leaves nothing out."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from checker.anomaly import Anomaly, Kind
from checker.facts import Facts
from history import Assign, Poll
from workload import CLIENTS, EXPIRING, topic_of

GROUP_OF = {client.name: client.group for client in CLIENTS}


def check(facts: Facts) -> Iterator[Anomaly]:
    yield from check_members(facts)
    yield from check_groups(facts)


def check_members(facts: Facts) -> Iterator[Anomaly]:
    lasting = {partition: list(log) for partition, log in facts.lasting.items()}
    positions: dict[tuple[str, str], int] = {}
    for event in facts.events:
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
                story = f"{event.client} went from {event.partition}@{last} to {offset}"
                if offset <= last:
                    yield Anomaly(Kind.BACKWARD_POLL, story, event.time)
                elif (due := bisect_right(offsets, last)) < len(offsets) and offsets[due] < offset:
                    yield skip(facts, event.partition, offsets[due], story, event.time)


def check_groups(facts: Facts) -> Iterator[Anomaly]:
    """This finds a skip at a change of owners."""
    polled: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for poll in facts.all(Poll):
        for offset, _ in poll.records:
            polled[GROUP_OF[poll.client], poll.partition].setdefault(offset, poll.time)
    for (group, partition), times in polled.items():
        skipped = None
        for offset in facts.lasting.get(partition, {}):
            if offset not in times:
                skipped = offset if skipped is None else skipped
            elif skipped is not None:
                yield skip(facts, partition, skipped, f"{group} has read {partition}@{offset}", times[offset])
                skipped = None


def skip(facts: Facts, partition: str, offset: int, story: str, time: float) -> Anomaly:
    return Anomaly(Kind.SKIPPING_POLL, f"{story}, and left out {facts.lasting[partition][offset]} at {offset}", time)
