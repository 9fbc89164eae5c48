"""The checks of the share group. Each test adds one record's deliveries to a clean history."""

import pytest

from torture.checker import check
from torture.checker.anomaly import Kind
from torture.history import Confirm, DeadLetter, Deliver, Disconnect, Event, Fault, Send
from torture.sample_history import Sample
from torture.workload import DELIVERY_COUNT_LIMIT, LOCK_SECONDS, SHARE_KILL, clients

ONE, OTHER = (client.name for client in clients("share-member")[:2])


@pytest.fixture
def run() -> Sample:
    return Sample()


@pytest.fixture
def job(run: Sample) -> Send:
    """A stored record that only the test delivers."""
    run.store(send := run.send("java-producer", "plain-0"))
    run.shared.add((send.partition, run.positions[send.value]))
    return send


def found(run: Sample) -> set[Kind]:
    """A later record shows how long the leader epoch has lasted."""
    run.store(run.send("java-producer", "plain-0"))
    run.close()
    return {anomaly.kind for anomaly in check(run.events).anomalies}


def overlap(run: Sample, job: Send, meanwhile: Event | None = None, seconds: float = 0) -> Deliver:
    """The second consumer gets the record and accepts it while the first has it. Returns the first's delivery."""
    first = run.deliver(ONE, job)
    run.now += seconds
    if meanwhile:
        run.add(meanwhile)
    run.answer(run.deliver(OTHER, job, 2), "accept")
    return first


def test_a_released_record_may_come_again(run: Sample, job: Send) -> None:
    run.answer(run.deliver(ONE, job), "release")
    run.answer(run.deliver(OTHER, job, 2), "accept")
    assert found(run) == set()


def test_two_consumers_with_one_lock(run: Sample, job: Send) -> None:
    run.answer(overlap(run, job), "accept")
    assert found(run) == {Kind.TWO_LOCKS}


def test_a_lock_that_has_expired(run: Sample, job: Send) -> None:
    run.answer(overlap(run, job, seconds=LOCK_SECONDS), "accept")
    assert found(run) == set()


def test_a_lock_that_ended_with_its_connection(run: Sample, job: Send) -> None:
    run.answer(overlap(run, job, Disconnect(ONE)), "accept")
    assert found(run) == set()


def test_a_lock_that_ended_with_its_leader(run: Sample, job: Send) -> None:
    run.answer(overlap(run, job), "accept")
    run.leader_epoch += 1
    assert found(run) == set()


def test_a_lock_whose_acknowledgement_failed(run: Sample, job: Send) -> None:
    run.answer(overlap(run, job), "accept", is_confirmed=False)
    assert found(run) == set()


def test_a_lock_that_a_late_release_of_the_same_consumer_ended(run: Sample, job: Send) -> None:
    stalled = run.deliver(ONE, job)
    run.now += LOCK_SECONDS
    prefetched_at = run.now
    run.answer(stalled, "release")
    run.answer(overlap(run, job), "accept", since=prefetched_at)
    assert found(run) == set()


@pytest.mark.parametrize("type", ["accept", "reject"])
def test_a_record_that_comes_after_its_confirmed_end(run: Sample, job: Send, type: str) -> None:
    run.answer(run.deliver(ONE, job), type)
    run.answer(run.deliver(OTHER, job), "accept")
    assert found(run) == {Kind.REDELIVERY}


def test_a_record_that_was_fetched_before_its_acceptance(run: Sample, job: Send) -> None:
    prefetched_at = run.now
    run.answer(run.deliver(ONE, job, 2), "accept")
    run.answer(run.deliver(OTHER, job), "accept", since=prefetched_at)
    assert found(run) == set()


def test_a_record_may_come_again_after_a_failed_acceptance(run: Sample, job: Send) -> None:
    run.answer(run.deliver(ONE, job), "accept", is_confirmed=False)
    run.answer(run.deliver(OTHER, job), "accept")
    assert found(run) == set()


def test_only_on_kafka_may_a_deposed_leader_deliver_an_accepted_record(run: Sample, job: Send) -> None:
    run.answer(run.deliver(ONE, job), "accept")
    run.answer(run.deliver(OTHER, job), "accept", is_confirmed=False)
    assert found(run) == {Kind.STALE_DELIVERY}
    assert check(run.events, is_kafka=True).anomalies == []


def test_a_delivery_beyond_the_limit(run: Sample, job: Send) -> None:
    run.answer(run.deliver(ONE, job, DELIVERY_COUNT_LIMIT + 1), "accept")
    assert found(run) == {Kind.REDELIVERY}


def test_a_record_that_never_comes(run: Sample, job: Send) -> None:
    assert found(run) == {Kind.ABANDONED_RECORD}


def test_a_released_record_that_never_comes_again(run: Sample, job: Send) -> None:
    run.answer(run.deliver(ONE, job), "release")
    assert found(run) == {Kind.ABANDONED_RECORD}


@pytest.mark.parametrize(("type", "count"), [("reject", 1), ("release", DELIVERY_COUNT_LIMIT)])
@pytest.mark.parametrize("letters", [0, 1, 2])
def test_a_dead_letter_is_written_at_least_once(run: Sample, job: Send, type: str, count: int, letters: int) -> None:
    run.answer(run.deliver(ONE, job, count), type)
    for _ in range(letters):
        run.dead_letter(job, count)
    assert found(run) == (set() if letters else {Kind.LOST_DEAD_LETTER})


def test_a_dead_letter_with_attempts_left(run: Sample, job: Send) -> None:
    run.answer(run.deliver(ONE, job), "release")
    run.dead_letter(job, 1)
    assert found(run) == {Kind.WRONG_DEAD_LETTER}


def test_a_dead_letter_with_other_content(run: Sample, job: Send) -> None:
    run.dead_letter(job, DELIVERY_COUNT_LIMIT).checksum = "0"
    assert found(run) == {Kind.WRONG_DEAD_LETTER}


def test_a_delivery_of_an_aborted_record(run: Sample) -> None:
    aborted, *_ = run.transact(clients("transactor")[0], "abort")
    run.answer(run.deliver(ONE, aborted), "accept")
    assert Kind.ABORTED_READ in found(run)


def test_a_group_that_accepts_nothing_after_the_faults(run: Sample) -> None:
    run.close()
    events = [it for it in run.events if not (isinstance(it, Confirm) and it.time > 60)]
    assert Kind.NO_PROGRESS in {anomaly.kind for anomaly in check(events).anomalies}


def test_a_run_without_kills_or_exhausted_records(run: Sample) -> None:
    run.close()
    for event in run.events:
        if isinstance(event, Fault) and event.name == SHARE_KILL:
            event.name = "kill"
        elif isinstance(event, DeadLetter) and event.delivery_count == DELIVERY_COUNT_LIMIT:
            event.delivery_count = 1
    too_little = [it.description for it in check(run.events).anomalies if it.kind is Kind.TOO_LITTLE]
    assert [it.partition(":")[0] for it in too_little] == ["dead letters out of attempts", "kills of share consumers"]
