"""What the share consumers were handed, what they answered, and when they are known to have held a lock."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from torture.checker.index import HistoryIndex
from torture.history import Acknowledge, Confirm, Deliver, Disconnect, Fail
from torture.workload import LOCK_SECONDS

# A partition and an offset.
Place = tuple[str, int]


@dataclass(frozen=True)
class Delivery:
    """One delivery of one record. A time is infinite if that never happened."""

    client: str
    partition: str
    count: int
    delivered: float
    # How it was acknowledged, and when the consumer did so.
    type: str | None
    acknowledged: float
    confirmed: float
    # The broker acquired the record between this time and `delivered`.
    since: float

    def is_confirmed(self) -> bool:
        return self.confirmed < inf


class Deliveries:
    def __init__(self, indexed: HistoryIndex) -> None:
        acknowledges = {it.delivery: it for it in indexed.all(Acknowledge)}
        confirms = {it.delivery: it for it in indexed.all(Confirm)}
        failures = {it.delivery: it.since for it in indexed.all(Fail)}
        self.of_record: dict[Place, list[Delivery]] = defaultdict(list)
        for event in indexed.all(Deliver):
            acknowledge, confirm = acknowledges.get(event.delivery), confirms.get(event.delivery)
            for index, (offset, _, count, _) in enumerate(event.records):
                kind, acknowledged = (acknowledge.types[index], acknowledge.time) if acknowledge else (None, inf)
                confirmed, since = (
                    (confirm.time, confirm.since) if confirm else (inf, failures.get(event.delivery, -inf))
                )
                delivery = Delivery(
                    event.client, event.partition, count, event.time, kind, acknowledged, confirmed, since
                )
                self.of_record[event.partition, offset].append(delivery)
        self.disconnects: dict[str, list[float]] = defaultdict(list)
        for disconnect in indexed.all(Disconnect):
            self.disconnects[disconnect.client].append(disconnect.time)
        self.epochs = leader_epochs(indexed)

    def all(self) -> Iterator[Delivery]:
        return (it for deliveries in self.of_record.values() for it in deliveries)

    def was_answered(self, place: Place, type: str) -> bool:
        return any(it.type == type for it in self.of_record.get(place, ()))

    def locks(self, place: Place) -> list[Delivery]:
        """The deliveries whose consumer held the lock from the delivery until it acknowledged.

        A confirmation alone does not prove that, because a broker confirms anything below the start offset.
        """
        deliveries = self.of_record[place]
        return [it for it in deliveries if it.is_confirmed() and not self.may_have_lost_lock(it, deliveries)]

    def may_have_lost_lock(self, one: Delivery, deliveries: list[Delivery]) -> bool:
        epochs = self.epochs[one.partition].values()
        earlier = (it for it in deliveries if it.client == one.client and it.delivered < one.delivered)
        return (
            one.acknowledged >= one.since + LOCK_SECONDS
            or not any(first < one.since and one.confirmed < last for first, last in epochs)
            or any(one.since < time <= one.confirmed for time in self.disconnects[one.client])
            # The broker would take the consumer's late answer to an earlier delivery for its answer to this one.
            or any(it.confirmed > one.since for it in earlier)
        )


def leader_epochs(indexed: HistoryIndex) -> dict[str, dict[int, tuple[float, float]]]:
    """For each partition and leader epoch, a time by which the epoch had begun, and one at which it had not ended."""
    spans: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
    for event in indexed.all(Deliver):
        for _, value, _, epoch in event.records:
            if value in indexed.acks:
                first, last = spans[event.partition].get(epoch, (inf, -inf))
                acknowledged, sent = indexed.acks[value].time, indexed.sends[value].time
                spans[event.partition][epoch] = min(first, acknowledged), max(last, sent)
    return spans
