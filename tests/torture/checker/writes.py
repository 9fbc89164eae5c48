"""Each record that was acknowledged or served is stored once, in its producer's order, and alone at its offset."""

from collections import defaultdict
from collections.abc import Iterator

from harness.partitions import topic_of
from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import HistoryIndex, Sighting, transactions_of
from torture.history import Replica, Send
from torture.workload import COMPACTED, EXPIRING, RETENTION_SECONDS


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    yield from check_places(indexed)
    yield from check_order(indexed)
    yield from check_losses(indexed)


def check_places(indexed: HistoryIndex) -> Iterator[Anomaly]:
    at_offset: dict[tuple[str, int], dict[str, Sighting]] = defaultdict(dict)
    of_value: dict[str, dict[int, Sighting]] = defaultdict(dict)
    for it in indexed.acknowledgements + indexed.reads:
        at_offset[it.partition, it.offset].setdefault(it.value, it)
        send = indexed.sends.get(it.value)
        if not send or send.partition != it.partition:
            yield Anomaly(Kind.UNWRITTEN_READ, f"{it.witness} has {it.value} at {it.partition}@{it.offset}", it.time)
        else:
            of_value[it.value].setdefault(it.offset, it)
    for (partition, offset), values in at_offset.items():
        if len(values) > 1:
            description = " and ".join(f"{it.value} for {it.witness}" for it in values.values())
            yield Anomaly(
                Kind.TWO_VALUES, f"{partition}@{offset} is {description}", min(it.time for it in values.values())
            )
    for value, offsets in of_value.items():
        if len(offsets) > 1:
            description = " and ".join(f"at {it.partition}@{it.offset} for {it.witness}" for it in offsets.values())
            yield Anomaly(Kind.DOUBLED_WRITE, f"{value} is {description}", indexed.sends[value].time)


def check_order(indexed: HistoryIndex) -> Iterator[Anomaly]:
    last: dict[tuple[str, str], tuple[int, str]] = {}
    for value, send in indexed.sends.items():
        if (offset := indexed.owed.get(value)) is not None:
            before, earlier = last.get((send.client, send.partition), (-1, ""))
            if offset < before:
                description = f"{value} is at {send.partition}@{offset}, though it was sent after {earlier} at {before}"
                yield Anomaly(Kind.REORDERED_WRITE, description, send.time)
            last[send.client, send.partition] = offset, value


def check_losses(indexed: HistoryIndex) -> Iterator[Anomaly]:
    lacking: dict[str, list[int]] = defaultdict(list)
    for replica in indexed.all(Replica):
        is_compacted = topic_of(replica.partition) == COMPACTED
        for send in (outdated if is_compacted else missing)(indexed, replica):
            lacking[send.value].append(replica.node)
    kept = {
        indexed.sends[it].transaction for log in indexed.lasting.values() for it in log.values() if it in indexed.sends
    }
    for value, nodes in lacking.items():
        send = indexed.sends[value]
        description = f"{value} with key {send.key} is not at {send.partition}@{indexed.owed[value]} on nodes {nodes}"
        if send.transaction and send.transaction in kept:
            description += f", but other records of {send.transaction} are stored"
            yield Anomaly(Kind.TORN_TRANSACTION, description, send.time, transactions_of(send))
        else:
            yield Anomaly(Kind.LOST_WRITE, description, send.time, transactions_of(send))


def missing(indexed: HistoryIndex, replica: Replica) -> Iterator[Send]:
    stored = {value for _, _, value in replica.records}
    expires = topic_of(replica.partition) == EXPIRING
    for send in indexed.sends_to[replica.partition]:
        if send.value in indexed.owed and send.value not in stored:
            offset = indexed.owed[send.value]
            is_old = replica.time - send.time >= RETENTION_SECONDS
            if not (expires and is_old and (offset is None or offset < replica.start)):
                yield send


def outdated(indexed: HistoryIndex, replica: Replica) -> Iterator[Send]:
    """A key may be absent only for a tombstone. One that is present must not be older than its last record."""
    stored = {key: offset for offset, key, _ in replica.records}
    # Such a tombstone can have come last, and have gone with all that it deleted before anybody saw it.
    unplaced_tombstones = {
        it.key
        for it in indexed.sends_to[replica.partition]
        if it.tombstone and indexed.owed.get(it.value) is None
        if it.transaction is None or it.transaction in indexed.committed
    }
    for (partition, key), (offset, send) in indexed.latest.items():
        may_be_absent = send.tombstone or key in unplaced_tombstones
        if partition == replica.partition and (stored[key] < offset if key in stored else not may_be_absent):
            yield send
