"""A history, indexed for the checks: what was sent, where it was seen, and how each transaction ended."""

from collections import defaultdict
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, TypeVar

from harness.partitions import topic_of
from torture.history import Ack, Begin, Deliver, End, Ended, Event, Poll, Replica, Send
from torture.workload import COMPACTED, EXPIRING, TOPICS

# A call that took longer may have been retried by its library, whose first attempt can then take effect at any time.
# The clients give a request up after 3 s.
PROMPT_SECONDS = 1.0
# For how long a first attempt can still be on its way once its retry has been answered.
LATE_SECONDS = 30.0

E = TypeVar("E", bound=Event)


class Sighting(NamedTuple):
    partition: str
    offset: int
    value: str
    witness: str
    time: float


class HistoryIndex:
    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self.by_kind: dict[type[Event], list[Any]] = defaultdict(list)
        for event in events:
            self.by_kind[type(event)].append(event)
        self.sends = {send.value: send for send in self.all(Send)}
        self.sends_to: dict[str, list[Send]] = defaultdict(list)
        for send in self.sends.values():
            self.sends_to[send.partition].append(send)
        self.acks = {ack.value: ack for ack in self.all(Ack) if ack.value in self.sends}
        self.begins = {begin.transaction: begin for begin in self.all(Begin)}
        self.intents = {end.transaction: end.intent for end in self.all(End)}
        self.endings = {end.transaction: end.time for end in self.all(End)}
        self.ended = {ended.transaction: ended.time for ended in self.all(Ended)}
        self.replicas: dict[str, list[Replica]] = defaultdict(list)
        for replica in self.all(Replica):
            self.replicas[replica.partition].append(replica)

    def all(self, kind: type[E]) -> list[E]:
        return self.by_kind[kind]

    @cached_property
    def acknowledgements(self) -> list[Sighting]:
        return [
            Sighting(self.sends[value].partition, ack.offset, value, "its acknowledgement", ack.time)
            for value, ack in self.acks.items()
            if ack.offset >= 0
        ]

    @cached_property
    def reads(self) -> list[Sighting]:
        """All that was served as committed, each with its first witness."""
        polled = [Sighting(it.partition, *record, it.client, it.time) for it in self.all(Poll) for record in it.records]
        polled += [
            Sighting(it.partition, offset, value, it.client, it.time)
            for it in self.all(Deliver)
            for offset, value, _, _ in it.records
        ]
        polled.sort(key=lambda it: it.time)
        stored = [
            Sighting(it.partition, offset, value, f"node {it.node}", it.time)
            for it in self.all(Replica)
            if topic_of(it.partition) in TOPICS
            for offset, _, value in it.records
        ]
        return list({it[:3]: it for it in reversed(polled + stored)}.values())[::-1]

    def may_count(self, send: Send) -> bool:
        return send.transaction is None or self.intents.get(send.transaction) == "commit"

    @cached_property
    def committed(self) -> set[str]:
        """The transactions whose commit was acknowledged, or was attempted and has shown."""
        shown = {self.sends[it.value].transaction for it in self.reads if it.value in self.sends}
        return {it for it, intent in self.intents.items() if intent == "commit" and (it in self.ended or it in shown)}

    @cached_property
    def owed(self) -> dict[str, int | None]:
        """The values that the broker has acknowledged or served, each with its offset if that is known."""
        owed: dict[str, int | None] = {
            value: None
            for value, send in self.sends.items()
            if (send.transaction in self.committed if send.transaction else value in self.acks)
        }
        owed |= {it.value: it.offset for it in self.acknowledgements if it.value in owed}
        for it in self.reads:
            if it.value in self.sends and self.may_count(self.sends[it.value]) and owed.get(it.value) is None:
                owed[it.value] = it.offset
        return owed

    @cached_property
    def latest(self) -> dict[tuple[str, str], tuple[int, Send]]:
        """For each compacted partition and key, the last record that is owed."""
        placed = sorted((offset, value) for value, offset in self.owed.items() if offset is not None)
        sends = ((offset, self.sends[value]) for offset, value in placed)
        return {(it.partition, it.key): (offset, it) for offset, it in sends if topic_of(it.partition) == COMPACTED}

    @cached_property
    def lasting(self) -> dict[str, dict[int, str]]:
        """For each partition, the records that every replica has in the end and that no cleanup can have touched."""
        lasting = {}
        for partition, replicas in self.replicas.items():
            if topic_of(partition) in TOPICS.keys() - {EXPIRING}:
                common = set.intersection(*(set(self.uncleanable(replica)) for replica in replicas))
                lasting[partition] = dict(sorted(common))
        return lasting

    def uncleanable(self, replica: Replica) -> list[tuple[int, str]]:
        if topic_of(replica.partition) != COMPACTED:
            return [(offset, value) for offset, _, value in replica.records]
        last = {key: (offset, value) for offset, key, value in replica.records}
        return [it for it in last.values() if it[1] in self.sends and not self.sends[it[1]].tombstone]

    @cached_property
    def exposed(self) -> set[str]:
        """Version 1 transactions that a late request may have ended: their session's last slow end was recent."""
        exposed: set[str] = set()
        troubled_until: dict[str, float] = {}
        for transaction, begin in self.begins.items():
            if begin.time < troubled_until.get(begin.session, -inf):
                exposed.add(transaction)
            if begin.protocol == 1 and transaction in self.endings:
                ended = self.ended.get(transaction, inf)
                if ended - self.endings[transaction] > PROMPT_SECONDS:
                    troubled_until[begin.session] = ended + LATE_SECONDS
        return exposed


def is_internal(partition: str) -> bool:
    return partition.startswith("__")


def transactions_of(*sends: Send) -> tuple[str, ...]:
    return tuple(send.transaction for send in sends if send.transaction)
