"""The share group gives each record to one consumer at a time, until it is accepted or becomes a dead letter."""

from collections.abc import Iterator
from itertools import combinations

from torture.checker.anomaly import Anomaly, Kind
from torture.checker.deliveries import Deliveries, Place
from torture.checker.index import HistoryIndex
from torture.history import DeadLetter
from torture.workload import DELIVERY_COUNT_LIMIT, SHARED, partitions


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    deliveries = Deliveries(indexed)
    for place in deliveries.of_record:
        yield from check_locks(deliveries, place)
        yield from check_repeats(deliveries, place)
    yield from check_dead_letters(indexed, deliveries)
    yield from check_outcomes(indexed, deliveries, indexed.all(DeadLetter))


def name(place: Place) -> str:
    return f"{place[0]}@{place[1]}"


def check_locks(deliveries: Deliveries, place: Place) -> Iterator[Anomaly]:
    if len(deliveries.of_record[place]) > 1:
        for one, other in combinations(deliveries.locks(place), 2):
            if (both := max(one.delivered, other.delivered)) < min(one.acknowledged, other.acknowledged):
                yield Anomaly(Kind.TWO_LOCKS, f"{one.client} and {other.client} both held {name(place)}", both)


def check_repeats(deliveries: Deliveries, place: Place) -> Iterator[Anomaly]:
    """A deposed leader can confirm nothing, which tells its deliveries from those of a leader that has lost state."""
    all_of_it = deliveries.of_record[place]
    final = min((it for it in all_of_it if it.type != "release"), key=lambda it: it.confirmed, default=None)
    for it in all_of_it:
        if final and it.since > final.confirmed:
            description = f"{it.client} got {name(place)} after the {final.type} of {final.client} was confirmed"
            yield Anomaly(Kind.REDELIVERY if it.is_confirmed() else Kind.STALE_DELIVERY, description, it.delivered)
        elif it.count > DELIVERY_COUNT_LIMIT:
            yield Anomaly(Kind.REDELIVERY, f"{it.client} got {name(place)} in delivery {it.count}", it.delivered)


def check_dead_letters(indexed: HistoryIndex, deliveries: Deliveries) -> Iterator[Anomaly]:
    """A record may become a dead letter more than once."""
    for letter in indexed.all(DeadLetter):
        place = letter.partition, letter.offset
        value = indexed.lasting.get(letter.partition, {}).get(letter.offset)
        if value is None or value.rpartition("#")[2] != letter.checksum:
            yield Anomaly(Kind.WRONG_DEAD_LETTER, f"that of {name(place)} is no copy of a committed record there")
        elif letter.delivery_count < DELIVERY_COUNT_LIMIT and not deliveries.was_answered(place, "reject"):
            description = f"nobody rejected {name(place)}, and it had only {letter.delivery_count} attempts"
            yield Anomaly(Kind.WRONG_DEAD_LETTER, description)


def check_outcomes(indexed: HistoryIndex, deliveries: Deliveries, letters: list[DeadLetter]) -> Iterator[Anomaly]:
    """An acceptance that was not confirmed may still have taken effect."""
    dead = {(it.partition, it.offset) for it in letters}
    for place in ((partition, it) for partition in partitions(*SHARED) for it in indexed.lasting.get(partition, ())):
        if place in dead or deliveries.was_answered(place, "accept"):
            continue
        seen = deliveries.of_record.get(place, [])
        time = seen[-1].delivered if seen else None
        if any(it.is_confirmed() and (it.type == "reject" or it.count >= DELIVERY_COUNT_LIMIT) for it in seen):
            yield Anomaly(Kind.LOST_DEAD_LETTER, f"{name(place)} was rejected or ran out of attempts", time)
        else:
            description = f"{name(place)} is neither accepted nor a dead letter, after {len(seen)} deliveries"
            yield Anomaly(Kind.ABANDONED_RECORD, description, time)
