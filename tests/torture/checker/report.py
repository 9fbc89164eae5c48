"""Formats the result, with what is needed to find each anomaly's cause."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from math import inf
from pathlib import Path

from torture.checker import CheckResult, coverage
from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import HistoryIndex
from torture.history import Fault, Heal, Start

EXAMPLES_MAX = 3
# Faults this close to an anomaly are listed with it.
NEAR_SECONDS = 10


def report(result: CheckResult, directory: Path) -> str:
    indexed = result.indexed
    counts = coverage.of_run(indexed)
    lines = [f"{done:8} {what}" for what, (done, _) in counts.items()]
    lines += describe(indexed, result.anomalies, "")
    lines += describe(indexed, result.excused, "known hole of the transaction version 1: ")
    if result.anomalies or result.excused:
        lines += [f"the same faults again: {start.command}" for start in indexed.all(Start)]
        lines += [f"the history, the logs and the nodes' data: {directory}"]
    outcome = "FAILED" if result.anomalies else "passed"
    lines += [f"{outcome}: {len(result.anomalies)} anomalies, and {len(result.excused)} in the known hole"]
    return "\n".join(lines)


def describe(indexed: HistoryIndex, anomalies: list[Anomaly], prefix: str) -> Iterator[str]:
    by_kind: dict[Kind, list[Anomaly]] = defaultdict(list)
    for anomaly in sorted(anomalies, key=lambda it: inf if it.time is None else it.time):
        by_kind[anomaly.kind].append(anomaly)
    for kind, found in by_kind.items():
        yield f"{prefix}{kind} ({len(found)})"
        for anomaly in found[:EXAMPLES_MAX]:
            yield f"  {anomaly.description}"
            if anomaly.time is not None:
                yield f"    at {moment(indexed, anomaly.time)}"
                yield from (f"    {it}" for it in faults_near(indexed, anomaly.time))


def faults_near(indexed: HistoryIndex, time: float) -> Iterator[str]:
    for fault in indexed.all(Fault):
        healed = next((it.time for it in indexed.all(Heal) if it.name == fault.name and it.time >= fault.time), inf)
        if fault.time - NEAR_SECONDS <= time <= healed + NEAR_SECONDS:
            until = "the end" if healed == inf else moment(indexed, healed)
            yield f"from {moment(indexed, fault.time)} to {until}, {fault.name}: {fault.detail}"


def moment(indexed: HistoryIndex, time: float) -> str:
    """In UTC, like the nodes' logs."""
    ahead = next((start.wall_clock - start.time for start in indexed.all(Start)), 0.0)
    return datetime.fromtimestamp(time + ahead, UTC).time().isoformat("milliseconds")
