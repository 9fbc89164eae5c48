"""The state that clients leave on brokers: each kind is created in bulk, and then checked on a sample.

Bulk requests are encoded once, with a placeholder that is replaced for each client.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Protocol

from kio.schema.add_partitions_to_txn.v0.request import AddPartitionsToTxnRequest, AddPartitionsToTxnTopic
from kio.schema.add_partitions_to_txn.v0.response import AddPartitionsToTxnResponse
from kio.schema.end_txn.v0 import EndTxnRequest, EndTxnResponse
from kio.schema.init_producer_id.v0 import InitProducerIdRequest
from kio.schema.offset_commit.v7 import request as committing
from kio.schema.offset_commit.v7.response import OffsetCommitResponse
from kio.schema.offset_fetch.v7 import OffsetFetchRequest, OffsetFetchResponse
from kio.schema.types import GroupId, ProducerId, TopicName, TransactionalId
from kio.static.primitive import i16, i32, i32Timedelta, i64

from endurance.pipelined_client import (
    OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC,
    PipelinedClient,
    coordinator_partition,
    expect_no_errors,
)
from harness import requests, responses
from harness.partitions import index_of
from harness.records import TRANSACTIONAL, small_batch
from harness.wire import decode, encode

TOPIC, PARTITIONS = TopicName("scale"), 400
OFFSETS_PER_GROUP = 10
TRANSACTION_TIMEOUT = i32Timedelta.parse(timedelta(minutes=15))


class ClientState(Protocol):
    """Entries are numbered from 0, and created in that order."""

    name: str

    def create(self, entries: range) -> None: ...

    def check(self, sample: Sequence[int]) -> None:
        """Raises unless the entries are intact, and their clients can continue."""


def expect_equal(found: Sequence[object], expected: Sequence[object], what: str) -> None:
    if wrong := [pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1]]:
        raise RuntimeError(f"{len(wrong)} {what} are wrong; the first is {wrong[0][0]} instead of {wrong[0][1]}")


def init_producers(client: PipelinedClient, frames: list[tuple[str, bytes]]) -> list[tuple[ProducerId, i16]]:
    """Returns each producer's id and epoch."""
    results = [responses.init_producer_id(payload) for payload in client.exchange(frames)]
    expect_no_errors((code for code, _, _ in results), "InitProducerId")
    return [(producer, epoch) for _, producer, epoch in results]


def produce(client: PipelinedClient, frames: list[tuple[str, bytes]]) -> list[dict[int, int]]:
    """Returns the base offsets of each request, by partition index."""
    results = [responses.produce(payload) for payload in client.exchange(frames)]
    expect_no_errors((code for response in results for _, code, _ in response), "Produce")
    return [{index: offset for index, _, offset in response} for response in results]


class ProducerPairs:
    """Idempotent producers, each of which has written a record to every partition."""

    name = "producer-partition pairs"

    def __init__(self, client: PipelinedClient) -> None:
        self.client = client
        self.producers: list[int] = []
        self.offsets: list[int] = []

    def create(self, entries: range) -> None:
        frames = [(f"{TOPIC}-0", encode(requests.init_producer_id()))] * len(entries[::PARTITIONS])
        producers = [producer for producer, _ in self.client.retry(partial(init_producers, self.client, frames))]
        self.producers += producers
        self.offsets += self.client.retry(partial(self.write_everywhere, producers))

    def write_everywhere(self, producers: Sequence[int]) -> list[int]:
        placeholder = small_batch(0)
        templates = [
            (led[0], encode(requests.produce_to_each(TOPIC, list(map(index_of, led)), placeholder)))
            for led in self.client.partitions_by_leader(TOPIC)
        ]
        batches = map(small_batch, producers)
        frames = [(to, template.replace(placeholder, batch)) for batch in batches for to, template in templates]
        offsets = [0] * (len(producers) * PARTITIONS)
        for position, response in enumerate(produce(self.client, frames)):
            for index, offset in response.items():
                offsets[position // len(templates) * PARTITIONS + index] = offset
        return offsets

    def write(self, sample: Sequence[int], sequence: int) -> list[int]:
        pairs = [(f"{TOPIC}-{entry % PARTITIONS}", self.producers[entry // PARTITIONS]) for entry in sample]
        frames = [(to, encode(requests.produce(to, small_batch(it, sequence=sequence)))) for to, it in pairs]
        results = self.client.retry(partial(produce, self.client, frames))
        return [offset for response in results for offset in response.values()]

    def check(self, sample: Sequence[int]) -> None:
        expect_equal(self.write(sample, 0), [self.offsets[entry] for entry in sample], "offsets of duplicates")
        appended = self.write(sample, 1)
        if min(appended) < len(self.producers):
            raise RuntimeError(f"a new record got offset {min(appended)}, which an earlier one had")
        expect_equal(self.write(sample, 1), appended, "offsets of duplicates")


class CommittedOffsets:
    """Groups with several offsets each. An offset is a number for the commit, followed by a byte for the partition."""

    name = "committed offsets"
    GROUP_PLACEHOLDER, COMMIT_PLACEHOLDER = "group-########", b"#commit"

    def __init__(self, client: PipelinedClient) -> None:
        self.client = client
        partitions = tuple(
            committing.OffsetCommitRequestPartition(
                partition_index=i32(index), committed_offset=i64(offset), committed_metadata=""
            )
            for index, offset in self.offsets_of(int.from_bytes(self.COMMIT_PLACEHOLDER)).items()
        )
        topics = (committing.OffsetCommitRequestTopic(name=TOPIC, partitions=partitions),)
        request = committing.OffsetCommitRequest(group_id=GroupId(self.GROUP_PLACEHOLDER), member_id="", topics=topics)
        self.template = encode(request)

    @staticmethod
    def offsets_of(commit: int) -> dict[int, int]:
        return {index: commit << 8 | index for index in range(OFFSETS_PER_GROUP)}

    @staticmethod
    def first_commits(entries: Sequence[int]) -> dict[str, int]:
        return {f"group-{number:08}": number for number in {entry // OFFSETS_PER_GROUP for entry in entries}}

    def create(self, entries: range) -> None:
        self.client.retry(partial(self.commit, self.first_commits(entries)))

    def commit(self, commits: dict[str, int]) -> None:
        frames = []
        for group, commit in commits.items():
            frame = self.template.replace(self.COMMIT_PLACEHOLDER, commit.to_bytes(len(self.COMMIT_PLACEHOLDER)))
            frame = frame.replace(self.GROUP_PLACEHOLDER.encode(), group.encode())
            frames.append((coordinator_partition(OFFSETS_TOPIC, group), frame))
        results = [decode(payload, OffsetCommitResponse) for payload in set(self.client.exchange(frames))]
        expect_no_errors((it.error_code for each in results for it in each.topics[0].partitions), "OffsetCommit")

    def expect_committed(self, commits: dict[str, int]) -> None:
        fetches = [
            (coordinator_partition(OFFSETS_TOPIC, group), OffsetFetchRequest(group_id=GroupId(group), topics=None))
            for group in commits
        ]
        results = self.client.call_all(fetches, OffsetFetchResponse)
        expect_no_errors((response.error_code for response in results), "OffsetFetch")
        found = [
            {it.partition_index: it.committed_offset for topic in response.topics for it in topic.partitions}
            for response in results
        ]
        expect_equal(found, list(map(self.offsets_of, commits.values())), "groups' offsets")

    def check(self, sample: Sequence[int]) -> None:
        first = self.first_commits(sample)
        second = {group: commit + 1 for group, commit in first.items()}
        self.client.retry(partial(self.expect_committed, first))
        self.client.retry(partial(self.commit, second))
        self.client.retry(partial(self.expect_committed, second))


class TransactionalIds:
    name = "transactional ids"
    PLACEHOLDER = TransactionalId("transactional-########")

    def __init__(self, client: PipelinedClient) -> None:
        self.client = client
        self.producers: list[tuple[ProducerId, i16]] = []
        request = InitProducerIdRequest(transactional_id=self.PLACEHOLDER, transaction_timeout=TRANSACTION_TIMEOUT)
        self.template = encode(request)

    @staticmethod
    def id_of(entry: int) -> TransactionalId:
        return TransactionalId(f"transactional-{entry:08}")

    def init(self, entries: Sequence[int]) -> list[tuple[ProducerId, i16]]:
        placeholder = self.PLACEHOLDER.encode()
        frames = [
            (coordinator_partition(TRANSACTIONS_TOPIC, name), self.template.replace(placeholder, name.encode()))
            for name in map(self.id_of, entries)
        ]
        return self.client.retry(partial(init_producers, self.client, frames))

    def create(self, entries: range) -> None:
        self.producers += self.init(entries)

    def check(self, sample: Sequence[int]) -> None:
        """Each commits a transaction with the epoch that it has, and then restarts, which keeps its producer id."""
        adds, writes, ends = [], [], []
        for entry in sample:
            name, (producer, epoch), index = self.id_of(entry), self.producers[entry], i32(entry % PARTITIONS)
            coordinator, partition = coordinator_partition(TRANSACTIONS_TOPIC, name), f"{TOPIC}-{index}"
            add = AddPartitionsToTxnRequest(
                v3_and_below_transactional_id=name,
                v3_and_below_producer_id=producer,
                v3_and_below_producer_epoch=epoch,
                v3_and_below_topics=(AddPartitionsToTxnTopic(name=TOPIC, partitions=(index,)),),
            )
            write = requests.produce(partition, small_batch(producer, epoch, attributes=TRANSACTIONAL), name)
            end = EndTxnRequest(transactional_id=name, producer_id=producer, producer_epoch=epoch, committed=True)
            adds.append((coordinator, add))
            writes.append((partition, encode(write)))
            ends.append((coordinator, end))
        self.client.retry(partial(self.add_partitions, adds))
        self.client.retry(partial(produce, self.client, writes))
        self.client.retry(partial(self.end_transactions, ends))
        restarted = [producer for producer, _ in self.init(sample)]
        expect_equal(restarted, [self.producers[entry][0] for entry in sample], "producer ids")

    def add_partitions(self, adds: list[tuple[str, AddPartitionsToTxnRequest]]) -> None:
        topics = [it.results_by_topic_v3_and_below[0] for it in self.client.call_all(adds, AddPartitionsToTxnResponse)]
        expect_no_errors((it.results_by_partition[0].partition_error_code for it in topics), "AddPartitionsToTxn")

    def end_transactions(self, ends: list[tuple[str, EndTxnRequest]]) -> None:
        expect_no_errors((it.error_code for it in self.client.call_all(ends, EndTxnResponse)), "EndTxn")
