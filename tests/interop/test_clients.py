"""The same cases for every client."""

from itertools import islice

import pytest

from harness.wait import TIMEOUT_SECONDS, wait_until
from interop.broker import Topic, admin, committed, fresh_name, producer, protocol_of
from interop.cluster import needs_ringmill, three_nodes
from interop.programs import COMMANDS, HOST, consumer, produce

MODERN = ["java", "librdkafka", "franz-go"]
EVERY_WAY = [(client, "classic") for client in COMMANDS] + [(client, "consumer") for client in MODERN]


def numbers(first: int, end: int) -> list[str]:
    return [f"{number:03}" for number in range(first, end)]


@pytest.mark.parametrize("commits", ["before", "after"], ids=["at-most-once", "at-least-once"])
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
@pytest.mark.parametrize("client", MODERN)
def test_a_consumer_killed_between_commit_and_work(client: str, protocol: str, commits: str) -> None:
    topic, group = Topic(3), fresh_name()
    topic.write(numbers(0, 30))
    with consumer(client, topic.name, group, 30, protocol=protocol, commits=commits) as killed:
        (caught,) = islice(killed.pauses(), 11, 12)
        assert protocol_of(group) == protocol
    done = 12 if commits == "before" else 11
    assert committed(group) == done

    with consumer(client, topic.name, group, 30 - done, protocol=protocol, commits=commits) as successor:
        worked = killed.worked + successor.finish()
    others = [record for record in topic.read() if record != caught]
    assert sorted(worked) == (others if commits == "before" else sorted([*others, caught, caught]))
    assert committed(group) == 30


@pytest.mark.parametrize(("client", "protocol"), EVERY_WAY)
def test_automatic_commits_come_while_it_runs_and_when_it_leaves(client: str, protocol: str) -> None:
    topic, group = Topic(3), fresh_name()
    topic.write(numbers(0, 30))
    with consumer(client, topic.name, group, 60, protocol=protocol) as first:
        wait_until(lambda: committed(group) == 30, "the running consumer has committed")
        assert protocol_of(group) == protocol
        topic.write(numbers(30, 60))
        assert sorted(first.finish()) == topic.read()
    assert committed(group) == 60

    topic.write(numbers(60, 90))
    with consumer(client, topic.name, group, 30, protocol=protocol) as second:
        assert sorted(record.value for record in second.finish()) == numbers(60, 90)


@pytest.mark.parametrize("client", COMMANDS)
def test_an_explicit_partition_wins_over_the_key(client: str) -> None:
    topic = Topic(4)
    for partition in (1, 2):
        produce(client, topic.name, (f"{value}:{value}" for value in numbers(0, 20)), partition=partition)
    assert topic.read() == [(partition, int(value), value) for partition in (1, 2) for value in numbers(0, 20)]


@pytest.mark.parametrize("client", COMMANDS)
def test_a_key_keeps_its_records_together_and_in_order(client: str) -> None:
    topic, keys = Topic(4), "abcdefghijklmnop"
    produce(client, topic.name, (f"{key}:{key}{number}" for number in numbers(0, 10) for key in keys))
    stored = topic.read()
    assert len({record.partition for record in stored}) > 1
    for key in keys:
        its = [record for record in stored if record.value.startswith(key)]
        assert [record.value[1:] for record in its] == numbers(0, 10)
        assert len({record.partition for record in its}) == 1


@pytest.mark.parametrize("client", COMMANDS)
def test_records_with_no_key_and_no_partition_are_each_stored_once(client: str) -> None:
    topic, values = Topic(4), [number * 300 for number in numbers(0, 300)]
    produce(client, topic.name, values)
    assert sorted(record.value for record in topic.read()) == values


def test_both_layouts_of_snappy_survive_compaction_for_every_reader() -> None:
    """Java frames snappy as xerial does, and franz-go leaves it raw. Each batch loses some records, and is repacked."""
    topic = Topic(1, {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
    writers, values = ["java", "franz-go"], [number * 100 for number in numbers(0, 20)]
    for writer in writers:
        lines = (f"{writer}{index % 5}:{writer}{value}" for index, value in enumerate(values))
        produce(writer, topic.name, lines, codec="snappy")
    written = [writer + value for writer in writers for value in values]
    survivors = [(0, offset, value) for offset, value in enumerate(written) if offset % 20 >= 15]

    def is_compacted() -> bool:
        topic.write(["filler"], key="closes the segment")
        return [record for record in topic.read() if record.value != "filler"] == survivors

    wait_until(is_compacted, "only each key's last record is left")
    for reader in COMMANDS:
        with consumer(reader, topic.name, fresh_name(), len(survivors)) as reading:
            assert reading.finish() == survivors, reader


@needs_ringmill
def test_a_kafka_go_group_reads_a_topic_that_its_own_metadata_request_creates() -> None:
    """Its leader assigns the partitions of the first response, and never asks again."""
    bootstrap, topic = f"{HOST}:29501", fresh_name()
    with (
        three_nodes(29_500, lambda *_: {"auto.create.topics.enable": "true"}),
        consumer("kafka-go", topic, fresh_name(), 1, bootstrap=bootstrap) as reader,
    ):
        wait_until(lambda: topic in admin(bootstrap).list_topics(timeout=TIMEOUT_SECONDS).topics, "the topic exists")
        producer(bootstrap).produce(topic, "first")
        assert producer(bootstrap).flush(TIMEOUT_SECONDS) == 0
        assert [record.value for record in reader.finish()] == ["first"]
