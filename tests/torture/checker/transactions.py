"""Only what was committed is read, and a group's offsets count exactly when the copies that went with them do.

A transaction of which a part is missing is found with the other losses, in writes.py.
"""

from collections import defaultdict
from collections.abc import Iterator

from checker.anomaly import Anomaly, Kind
from checker.facts import Facts, transactions_of
from history import Offsets, Send
from workload import PLAIN, clients, groups, partitions


def check(facts: Facts) -> Iterator[Anomaly]:
    for read in facts.reads:
        send = facts.sends.get(read.value)
        if send and send.transaction and (not facts.may_count(send) or read.time < facts.endings[send.transaction]):
            story = f"{read.witness} has {read.value} at {read.partition}@{read.offset}, of {send.transaction}"
            kind = Kind.EARLY_READ if facts.may_count(send) else Kind.ABORTED_READ
            yield Anomaly(kind, story, send.time, transactions_of(send))
    for transaction, time in facts.ended.items():
        if facts.intents.get(transaction) == "zombie":
            yield Anomaly(Kind.ZOMBIE_COMMIT, f"{transaction} was committed after its successor had started", time)
    for offsets in facts.all(Offsets):
        if offsets.is_final and offsets.group in groups("transactor"):
            yield from check_copies(facts, offsets)


def check_copies(facts: Facts, final: Offsets) -> Iterator[Anomaly]:
    copiers = {client.name for client in clients("transactor") if client.group == final.group}
    attempts: dict[str, list[Send]] = defaultdict(list)
    for send in facts.sends.values():
        if send.source and send.client in copiers:
            attempts[send.source].append(send)
    for partition in partitions(PLAIN):
        end = final.offsets.get(partition, -1)
        for offset in facts.lasting.get(partition, {}):
            sends = attempts[f"{partition}@{offset}"]
            copies = [send.transaction for send in sends if send.transaction in facts.committed]
            if len(copies) != (1 if offset < end else 0):
                story = f"{final.group} has got to {partition}@{end}, and {offset} was copied by {copies or 'nobody'}"
                yield Anomaly(Kind.INEXACT_COPY, story, sends[-1].time if sends else None, transactions_of(*sends))
