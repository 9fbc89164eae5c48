"""Only what was committed is read, and a group's offsets count exactly when the copies that went with them do.

A transaction of which a part is missing is found with the other losses, in writes.py.
"""

from collections import defaultdict
from collections.abc import Iterator

from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import HistoryIndex, transactions_of
from torture.history import Offsets, Send
from torture.workload import PLAIN, clients, groups, partitions


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    for read in indexed.reads:
        send = indexed.sends.get(read.value)
        if send and send.transaction and (not indexed.may_count(send) or read.time < indexed.endings[send.transaction]):
            description = f"{read.witness} has {read.value} at {read.partition}@{read.offset}, of {send.transaction}"
            kind = Kind.EARLY_READ if indexed.may_count(send) else Kind.ABORTED_READ
            yield Anomaly(kind, description, send.time, transactions_of(send))
    for transaction, time in indexed.ended.items():
        if indexed.intents.get(transaction) == "zombie":
            yield Anomaly(Kind.ZOMBIE_COMMIT, f"{transaction} was committed after its successor had started", time)
    for offsets in indexed.all(Offsets):
        if offsets.is_final and offsets.group in groups("transactor"):
            yield from check_copies(indexed, offsets)


def check_copies(indexed: HistoryIndex, final: Offsets) -> Iterator[Anomaly]:
    copiers = {client.name for client in clients("transactor") if client.group == final.group}
    attempts: dict[str, list[Send]] = defaultdict(list)
    for send in indexed.sends.values():
        if send.source and send.client in copiers:
            attempts[send.source].append(send)
    for partition in partitions(PLAIN):
        end = final.offsets.get(partition, -1)
        for offset in indexed.lasting.get(partition, {}):
            sends = attempts[f"{partition}@{offset}"]
            copies = [send.transaction for send in sends if send.transaction in indexed.committed]
            if len(copies) != (1 if offset < end else 0):
                description = (
                    f"{final.group} has got to {partition}@{end}, and {offset} was copied by {copies or 'nobody'}"
                )
                yield Anomaly(
                    Kind.INEXACT_COPY, description, sends[-1].time if sends else None, transactions_of(*sends)
                )
