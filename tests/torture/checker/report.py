"""Puts a verdict into words, with what is needed to find each anomaly's cause."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from math import inf
from pathlib import Path

from checker import Verdict, effort
from checker.anomaly import Anomaly, Kind
from checker.facts import Facts
from history import Fault, Heal, Start

EXAMPLES_MAX = 3
# Faults this close to an anomaly are listed with it.
NEAR_SECONDS = 10


def report(verdict: Verdict, folder: Path) -> str:
    facts = verdict.facts
    tally = effort.of_clients(facts) | effort.of_cluster(facts)
    lines = [f"{done:8} {what}" for what, (done, _) in tally.items()]
    lines += describe(facts, verdict.anomalies, "")
    lines += describe(facts, verdict.excused, "known hole of the first transaction protocol: ")
    if verdict.anomalies or verdict.excused:
        lines += [f"the same faults again: {start.command}" for start in facts.all(Start)]
        lines += [f"the history, the logs and the nodes' data: {folder}"]
    outcome = "FAILED" if verdict.anomalies else "passed"
    lines += [f"{outcome}: {len(verdict.anomalies)} anomalies, and {len(verdict.excused)} in the known hole"]
    return "\n".join(lines)


def describe(facts: Facts, anomalies: list[Anomaly], prefix: str) -> Iterator[str]:
    by_kind: dict[Kind, list[Anomaly]] = defaultdict(list)
    for anomaly in sorted(anomalies, key=lambda it: inf if it.time is None else it.time):
        by_kind[anomaly.kind].append(anomaly)
    for kind, found in by_kind.items():
        yield f"{prefix}{kind} ({len(found)})"
        for anomaly in found[:EXAMPLES_MAX]:
            yield f"  {anomaly.story}"
            if anomaly.time is not None:
                yield f"    at {moment(facts, anomaly.time)}"
                yield from (f"    {it}" for it in faults_near(facts, anomaly.time))


def faults_near(facts: Facts, time: float) -> Iterator[str]:
    for fault in facts.all(Fault):
        healed = next((it.time for it in facts.all(Heal) if it.name == fault.name and it.time >= fault.time), inf)
        if fault.time - NEAR_SECONDS <= time <= healed + NEAR_SECONDS:
            until = "the end" if healed == inf else moment(facts, healed)
            yield f"from {moment(facts, fault.time)} to {until}, {fault.name}: {fault.detail}"


def moment(facts: Facts, time: float) -> str:
    """In UTC, like the nodes' logs."""
    ahead = next((start.wall_clock - start.time for start in facts.all(Start)), 0.0)
    return datetime.fromtimestamp(time + ahead, UTC).time().isoformat("milliseconds")
