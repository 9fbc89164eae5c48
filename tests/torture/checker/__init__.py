"""Judges a history. It looks at nothing else: no cluster, no clock and no file."""

from dataclasses import dataclass

from checker import commits, effort, polls, progress, replicas, transactions, writes
from checker.anomaly import Anomaly
from checker.facts import Facts
from history import Event


@dataclass
class Verdict:
    facts: Facts
    anomalies: list[Anomaly]
    # What a late request of the first transaction protocol can cause in Kafka. These do not fail its run.
    excused: list[Anomaly]


def check(events: list[Event], is_kafka: bool = False) -> Verdict:
    facts = Facts(events)
    verdict = Verdict(facts, [], [])
    for subject in (writes, transactions, polls, commits, replicas, progress, effort):
        for anomaly in subject.check(facts):
            is_excused = is_kafka and not facts.exposed.isdisjoint(anomaly.transactions)
            (verdict.excused if is_excused else verdict.anomalies).append(anomaly)
    return verdict
