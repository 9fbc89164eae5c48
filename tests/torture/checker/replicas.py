"""In the end the replicas of a partition serve the same, apart from how far each has cleaned up."""

from collections.abc import Iterator

from harness.partitions import topic_of
from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import HistoryIndex, is_internal
from torture.history import Replica
from torture.workload import COMPACTED, EXPIRING


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    for partition, (first, *others) in indexed.replicas.items():
        for other in others:
            if difference := compare(indexed, first, other):
                yield Anomaly(Kind.DIFFERENT_REPLICAS, f"{partition} on nodes {first.node}, {other.node}: {difference}")


def compare(indexed: HistoryIndex, one: Replica, other: Replica) -> str | None:
    if one.end != other.end:
        return f"they end at {one.end} and {other.end}"
    start = max(one.start, other.start) if topic_of(one.partition) == EXPIRING else 0
    ours, theirs = ({offset: value for offset, _, value in it.records if offset >= start} for it in (one, other))
    if is_internal(one.partition):
        due = ours.keys() & theirs.keys()
    elif topic_of(one.partition) == COMPACTED:
        due = ours.keys() & theirs.keys() | {offset for it in (one, other) for offset, _ in indexed.uncleanable(it)}
    else:
        due = ours.keys() | theirs.keys()
    if differing := sorted(offset for offset in due if ours.get(offset) != theirs.get(offset)):
        first = differing[0]
        return f"{len(differing)} offsets differ, from {first} with {ours.get(first)} and {theirs.get(first)}"
    return None
