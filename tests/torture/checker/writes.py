"""Each record that was vouched for is stored once, in its producer's order, and alone at its offset."""

from collections import defaultdict
from collections.abc import Iterator

from checker.anomaly import Anomaly, Kind
from checker.facts import Facts, Sighting, transactions_of
from history import Replica, Send
from workload import COMPACTED, EXPIRING, RETENTION_SECONDS, topic_of


def check(facts: Facts) -> Iterator[Anomaly]:
    yield from check_places(facts)
    yield from check_order(facts)
    yield from check_losses(facts)


def check_places(facts: Facts) -> Iterator[Anomaly]:
    at_offset: dict[tuple[str, int], dict[str, Sighting]] = defaultdict(dict)
    of_value: dict[str, dict[int, Sighting]] = defaultdict(dict)
    for it in facts.acknowledgements + facts.reads:
        at_offset[it.partition, it.offset].setdefault(it.value, it)
        send = facts.sends.get(it.value)
        if not send or send.partition != it.partition:
            yield Anomaly(Kind.UNWRITTEN_READ, f"{it.witness} has {it.value} at {it.partition}@{it.offset}", it.time)
        else:
            of_value[it.value].setdefault(it.offset, it)
    for (partition, offset), values in at_offset.items():
        if len(values) > 1:
            story = " and ".join(f"{it.value} for {it.witness}" for it in values.values())
            yield Anomaly(Kind.TWO_VALUES, f"{partition}@{offset} is {story}", min(it.time for it in values.values()))
    for value, offsets in of_value.items():
        if len(offsets) > 1:
            story = " and ".join(f"at {it.partition}@{it.offset} for {it.witness}" for it in offsets.values())
            yield Anomaly(Kind.DOUBLED_WRITE, f"{value} is {story}", facts.sends[value].time)


def check_order(facts: Facts) -> Iterator[Anomaly]:
    last: dict[tuple[str, str], tuple[int, str]] = {}
    for value, send in facts.sends.items():
        if (offset := facts.owed.get(value)) is not None:
            before, earlier = last.get((send.client, send.partition), (-1, ""))
            if offset < before:
                story = f"{value} is at {send.partition}@{offset}, though it was sent after {earlier} at {before}"
                yield Anomaly(Kind.REORDERED_WRITE, story, send.time)
            last[send.client, send.partition] = offset, value


def check_losses(facts: Facts) -> Iterator[Anomaly]:
    lacking: dict[str, list[int]] = defaultdict(list)
    for replica in facts.all(Replica):
        is_compacted = topic_of(replica.partition) == COMPACTED
        for send in (outdated if is_compacted else missing)(facts, replica):
            lacking[send.value].append(replica.node)
    kept = {facts.sends[it].transaction for log in facts.lasting.values() for it in log.values() if it in facts.sends}
    for value, nodes in lacking.items():
        send = facts.sends[value]
        story = f"{value} with key {send.key} is not at {send.partition}@{facts.owed[value]} on nodes {nodes}"
        if send.transaction and send.transaction in kept:
            story += f", but other records of {send.transaction} are stored"
            yield Anomaly(Kind.TORN_TRANSACTION, story, send.time, transactions_of(send))
        else:
            yield Anomaly(Kind.LOST_WRITE, story, send.time, transactions_of(send))


def missing(facts: Facts, replica: Replica) -> Iterator[Send]:
    stored = {value for _, _, value in replica.records}
    expires = topic_of(replica.partition) == EXPIRING
    for send in facts.sends_to[replica.partition]:
        if send.value in facts.owed and send.value not in stored:
            offset = facts.owed[send.value]
            is_old = replica.time - send.time >= RETENTION_SECONDS
            if not (expires and is_old and (offset is None or offset < replica.start)):
                yield send


def outdated(facts: Facts, replica: Replica) -> Iterator[Send]:
    """A key may be absent only for a tombstone. One that is present must not be older than its last record."""
    stored = {key: offset for offset, key, _ in replica.records}
    # Such a tombstone can have come last, and have gone with all that it deleted before anybody saw it.
    unplaced_tombstones = {
        it.key
        for it in facts.sends_to[replica.partition]
        if it.tombstone and facts.owed.get(it.value) is None
        if it.transaction is None or it.transaction in facts.committed
    }
    for (partition, key), (offset, send) in facts.latest.items():
        may_be_absent = send.tombstone or key in unplaced_tombstones
        if partition == replica.partition and (stored[key] < offset if key in stored else not may_be_absent):
            yield send
