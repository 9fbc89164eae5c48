"""In the end the replicas of a partition serve the same, apart from how far each has cleaned up."""

from collections.abc import Iterator

from checker.anomaly import Anomaly, Kind
from checker.facts import Facts, is_internal
from history import Replica
from workload import COMPACTED, EXPIRING, topic_of


def check(facts: Facts) -> Iterator[Anomaly]:
    for partition, (first, *others) in facts.replicas.items():
        for other in others:
            if difference := compare(facts, first, other):
                yield Anomaly(Kind.DIFFERENT_REPLICAS, f"{partition} on nodes {first.node}, {other.node}: {difference}")


def compare(facts: Facts, one: Replica, other: Replica) -> str | None:
    if one.end != other.end:
        return f"they end at {one.end} and {other.end}"
    start = max(one.start, other.start) if topic_of(one.partition) == EXPIRING else 0
    ours, theirs = ({offset: value for offset, _, value in it.records if offset >= start} for it in (one, other))
    if is_internal(one.partition):
        due = ours.keys() & theirs.keys()
    elif topic_of(one.partition) == COMPACTED:
        due = ours.keys() & theirs.keys() | {offset for it in (one, other) for offset, _ in facts.uncleanable(it)}
    else:
        due = ours.keys() | theirs.keys()
    if differing := sorted(offset for offset in due if ours.get(offset) != theirs.get(offset)):
        first = differing[0]
        return f"{len(differing)} offsets differ, from {first} with {ours.get(first)} and {theirs.get(first)}"
    return None
