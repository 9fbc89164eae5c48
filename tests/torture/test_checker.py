"""Each test spoils a clean history in one way, and expects exactly the anomalies that follow from that."""

from collections.abc import Callable
from pathlib import Path

import pytest

from torture.checker import check
from torture.checker.anomaly import Kind
from torture.checker.report import report
from torture.history import (
    Ack,
    Assign,
    Calm,
    Commit,
    Committed,
    Crash,
    End,
    Ended,
    Event,
    Fault,
    Follow,
    Offsets,
    Poll,
    Reader,
    Recorder,
    Replica,
    Send,
    Stall,
)
from torture.sample_history import Sample
from torture.workload import clients

JAVA, RDKAFKA = clients("transactor")[0], clients("transactor")[-1]
MEMBER = clients("member")[0]


@pytest.fixture
def run() -> Sample:
    return Sample()


def found(run: Sample) -> set[Kind]:
    if not run.all(Replica):
        run.close()
    return {anomaly.kind for anomaly in check(run.events).anomalies}


def written(run: Sample, partition: str, key: str | None = None, tombstone: bool = False) -> Send:
    send = run.send("java-producer", partition)
    send.key, send.tombstone = key or send.key, tombstone
    run.store(send)
    return send


def last_poll(run: Sample, partition: str) -> Poll:
    return [poll for poll in run.all(Poll) if poll.partition == partition][-1]


def test_a_clean_history_passes_also_from_its_files(run: Sample, tmp_path: Path) -> None:
    run.close()
    recorders = [Recorder(tmp_path / f"{name}.jsonl") for name in "ab"]
    for number, event in enumerate(run.events):
        recorders[number % 2](event)
    result = check(Reader(tmp_path).read())
    assert (result.anomalies, result.excused, len(result.indexed.events)) == ([], [], len(run.events))


def test_a_line_that_is_no_event_is_named(tmp_path: Path) -> None:
    (tmp_path / "a.jsonl").write_text('{"event": "Calm"}\n{"event": "Ack"}\n')
    with pytest.raises(ValueError, match="a.jsonl at byte 18"):
        Reader(tmp_path).read()


@pytest.mark.parametrize("partition", ["plain-0", "compacted-0", "expiring-0"])
def test_a_lost_write(run: Sample, partition: str) -> None:
    run.erase(written(run, partition))
    assert found(run) == {Kind.LOST_WRITE}


def test_a_write_without_an_answer_may_be_stored_or_not(run: Sample) -> None:
    run.send("java-producer", "plain-0")
    run.store(run.send("java-producer", "plain-0"), is_acknowledged=False)
    assert found(run) == set()


def test_a_write_that_was_only_read_must_stay_too(run: Sample) -> None:
    run.store(send := run.send("java-producer", "plain-0"), is_acknowledged=False)
    run.consume(MEMBER, "plain-0")
    run.erase(send)
    assert found(run) == {Kind.LOST_WRITE}


def test_retention_may_not_take_a_young_record(run: Sample) -> None:
    run.close()
    replica = run.replicas("expiring-0")[0]
    replica.start, replica.records = replica.end, []
    assert found(run) == {Kind.LOST_WRITE}


def test_a_tombstone_may_go_only_with_what_it_deleted(run: Sample) -> None:
    value, tombstone = written(run, "compacted-0", "doomed"), written(run, "compacted-0", "doomed", tombstone=True)
    run.erase(tombstone)
    assert found(run) == {Kind.LOST_WRITE}
    for replica in run.replicas("compacted-0"):
        replica.records = [it for it in replica.records if it[2] != value.value]
    assert found(run) == set()


def test_a_doubled_write(run: Sample) -> None:
    run.store(written(run, "plain-0"), is_acknowledged=False)
    assert found(run) == {Kind.DOUBLED_WRITE}


def test_reordered_writes(run: Sample) -> None:
    first, second = run.send("java-producer", "plain-0"), run.send("java-producer", "plain-0")
    run.store(second)
    run.store(first)
    assert found(run) == {Kind.REORDERED_WRITE}


def test_two_values_at_one_offset(run: Sample) -> None:
    aborted = run.transact(JAVA, "abort")[1]
    run.ends[aborted.partition] -= 1
    run.transact(JAVA, "commit")
    assert found(run) == {Kind.TWO_VALUES}


def test_a_read_of_what_nobody_wrote(run: Sample) -> None:
    run.store(Send("nobody", "plain-0", "key", "garbage"), is_acknowledged=False)
    assert found(run) == {Kind.UNWRITTEN_READ}


def test_an_aborted_read_by_a_member(run: Sample) -> None:
    send = run.transact(JAVA, "abort")[0]
    run.reveal(send)
    run.consume(MEMBER, send.partition)
    run.erase(send)
    assert found(run) == {Kind.ABORTED_READ}


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_torn_transaction(run: Sample, succeeds: bool) -> None:
    run.erase(run.transact(JAVA, "commit", succeeds)[1])
    assert found(run) == {Kind.TORN_TRANSACTION}


@pytest.mark.parametrize(("succeeds", "expected"), [(True, {Kind.LOST_WRITE}), (False, set())])
def test_a_whole_transaction_may_vanish_only_without_an_answer(
    run: Sample, succeeds: bool, expected: set[Kind]
) -> None:
    for send in run.transact(JAVA, "commit", succeeds):
        run.erase(send)
    assert found(run) == expected


@pytest.mark.parametrize(("succeeds", "expected"), [(True, {Kind.ZOMBIE_COMMIT}), (False, set())])
def test_a_zombie_must_not_commit(run: Sample, succeeds: bool, expected: set[Kind]) -> None:
    run.transact(RDKAFKA, "zombie", succeeds)
    assert found(run) == expected


@pytest.mark.parametrize(("shift", "goes_on"), [(-1, True), (-1, False), (1, False)])
def test_offsets_that_part_from_their_transaction(run: Sample, shift: int, goes_on: bool) -> None:
    written(run, "plain-0")
    run.offsets[JAVA.group]["plain-0"] += shift
    if goes_on:
        run.transact(JAVA, "commit")
    assert found(run) == {Kind.INEXACT_COPY}


def test_a_read_before_the_commit_was_asked_for(run: Sample) -> None:
    run.transact(JAVA, "commit")
    run.consume(clients("member")[0], "output-0")
    run.all(End)[-1].time = run.now + 1
    assert found(run) == {Kind.EARLY_READ}


@pytest.mark.parametrize(
    ("protocol", "was_slow", "pause", "is_excused"),
    [(1, True, 0, True), (1, False, 0, False), (2, True, 0, False), (1, True, 31, False)],
)
def test_the_known_hole_needs_the_first_protocol_and_a_slow_end_shortly_before(
    run: Sample, protocol: int, was_slow: bool, pause: int, is_excused: bool
) -> None:
    client = RDKAFKA if protocol == 1 else JAVA
    earlier = run.transact(client, "commit", succeeds=False)[0]
    run.now += 3 if was_slow else 0
    run.add(Ended(str(earlier.transaction)))
    run.now += pause
    run.reveal(run.transact(client, "abort")[0])
    run.close()
    assert [it.kind for it in check(run.events).anomalies] == [Kind.ABORTED_READ]
    result = check(run.events, is_kafka=True)
    kinds = [[it.kind for it in each] for each in (result.anomalies, result.excused)]
    assert kinds == ([[], [Kind.ABORTED_READ]] if is_excused else [[Kind.ABORTED_READ], []])


@pytest.mark.parametrize(("partition", "index"), [("plain-0", 0), ("plain-0", 5), ("compacted-0", -2)])
def test_a_skipping_poll(run: Sample, partition: str, index: int) -> None:
    del last_poll(run, partition).records[index]
    assert found(run) == {Kind.SKIPPING_POLL}


def test_a_poll_may_skip_what_is_superseded(run: Sample) -> None:
    del last_poll(run, "compacted-0").records[5]
    assert found(run) == set()


@pytest.mark.parametrize(("is_assigned", "expected"), [(False, {Kind.BACKWARD_POLL}), (True, set())])
def test_a_poll_may_go_back_only_after_an_assignment(run: Sample, is_assigned: bool, expected: set[Kind]) -> None:
    poll = last_poll(run, "plain-0")
    if is_assigned:
        run.add(Assign(poll.client, poll.partition))
    run.add(Poll(poll.client, poll.partition, poll.records[-1:]))
    assert found(run) == expected


@pytest.mark.parametrize("is_final", [True, False])
def test_a_lost_commit(run: Sample, is_final: bool) -> None:
    first, *_ = (it for it in run.all(Commit) if (it.client, it.partition) == (MEMBER.name, "plain-0"))
    run.add(Offsets(MEMBER.group, {"plain-0": first.offset}, run.now, is_final))
    assert found(run) == {Kind.LOST_COMMIT}


@pytest.mark.parametrize("is_acknowledged", [True, False])
def test_a_commit_that_was_slow_may_take_effect_late(run: Sample, is_acknowledged: bool) -> None:
    run.add(Commit(MEMBER.name, "plain-0", 1))
    run.now += 3
    if is_acknowledged:
        run.add(Committed(MEMBER.name))
    run.consume(MEMBER, "plain-0")
    run.offsets[MEMBER.group]["plain-0"] = 1
    assert found(run) == set()


def test_a_replica_that_lacks_a_record(run: Sample) -> None:
    run.close()
    del run.replicas("output-1")[2].records[-1]
    assert found(run) == {Kind.DIFFERENT_REPLICAS, Kind.TORN_TRANSACTION}


@pytest.mark.parametrize(("end", "value"), [(2, "a"), (1, "b")])
def test_replicas_of_an_internal_topic_that_differ(run: Sample, end: int, value: str) -> None:
    run.close()
    run.add(Replica(1, "__consumer_offsets-0", 0, 1, [(0, "key", "a")]))
    run.add(Replica(2, "__consumer_offsets-0", 0, end, [(0, "key", value)]))
    assert found(run) == {Kind.DIFFERENT_REPLICAS}


@pytest.mark.parametrize(
    ("event", "kind"),
    [(Calm(), Kind.NO_PROGRESS), (Stall("an ISR"), Kind.NO_PROGRESS), (Crash("node 1", "a panic"), Kind.CRASH)],
)
def test_no_progress(run: Sample, event: Event, kind: Kind) -> None:
    run.add(event)
    assert found(run) == {kind}


@pytest.mark.parametrize(
    "is_dropped",
    [
        lambda event: True,
        lambda event: isinstance(event, Fault),
        lambda event: isinstance(event, Calm),
        lambda event: isinstance(event, Follow),
        lambda event: isinstance(event, Ack) and event.time < 60,
        lambda event: isinstance(event, Offsets) and event.is_final,
        lambda event: isinstance(event, Replica) and event.node == 3,
    ],
)
def test_a_run_that_did_too_little(run: Sample, is_dropped: Callable[[Event], bool]) -> None:
    run.close()
    events = [event for event in run.events if not is_dropped(event)]
    assert {anomaly.kind for anomaly in check(events).anomalies} == {Kind.TOO_LITTLE}


def test_a_report_leads_to_the_cause(run: Sample) -> None:
    run.add(Fault("wipe", "node 3"))
    run.erase(lost := written(run, "plain-0"))
    run.close()
    text = report(check(run.events), Path("/kept"))
    for part in (lost.value, "at 01:01:", "wipe: node 3", "run --seed 7", "/kept", "FAILED: 1 anomalies"):
        assert part in text
    assert "kill: node 2" not in text
