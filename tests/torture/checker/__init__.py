"""Checks a history. It looks at nothing else: no cluster, no clock and no file."""

from dataclasses import dataclass

from torture.checker import commits, coverage, polls, progress, replicas, shares, transactions, writes
from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import HistoryIndex
from torture.history import Event


@dataclass
class CheckResult:
    indexed: HistoryIndex
    anomalies: list[Anomaly]
    # What a late request of transaction version 1 can cause in Kafka. These do not fail its run.
    excused: list[Anomaly]


def check(events: list[Event], is_kafka: bool = False) -> CheckResult:
    indexed = HistoryIndex(events)
    result = CheckResult(indexed, [], [])
    for subject in (writes, transactions, polls, commits, shares, replicas, progress, coverage):
        for anomaly in subject.check(indexed):
            # Kafka's leaders deliver until they learn of their successors.
            if is_kafka and anomaly.kind is Kind.STALE_DELIVERY:
                continue
            is_excused = is_kafka and not indexed.exposed.isdisjoint(anomaly.transactions)
            (result.excused if is_excused else result.anomalies).append(anomaly)
    return result
