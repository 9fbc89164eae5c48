"""Reads the whole log of one replica, leader or follower."""

from collections.abc import Iterator

from kio.records.schema import Record
from kio.schema.fetch.v11.response import PartitionData
from kio.schema.list_offsets.v4.request import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic
from kio.schema.list_offsets.v4.response import ListOffsetsResponse
from kio.schema.types import BrokerId, TopicName
from kio.static.primitive import i8, i32, i64

from harness import requests
from harness.admin import ClusterMetadata, node_of
from harness.partitions import index_of, topic_of
from harness.records import CONTROL, TRANSACTIONAL, Batch, decode_batches
from harness.wait import NotReady
from harness.wire import Address, call, expect_success
from torture.history import DeadLetter, Replica, checksum_of, value_of
from torture.workload import DEAD_LETTERS, partitions

FETCH_MAX_BYTES = 1 << 20

Reply = tuple[PartitionData, list[Batch]]


def fetch(broker: Address, partition: str, offset: int, read_committed: bool) -> PartitionData:
    response = call(broker, requests.fetch(partition, offset, FETCH_MAX_BYTES, read_committed), requests.FetchResponse)
    expect_success(response.error_code, f"fetching from {broker}")
    reply = response.responses[0].partitions[0]
    expect_success(reply.error_code, f"fetching {partition}@{offset} from {broker}")
    return reply


def latest_offset(leader: Address, partition: str) -> int:
    wanted = ListOffsetsPartition(partition_index=i32(index_of(partition)), timestamp=i64(-1))
    topic = ListOffsetsTopic(name=TopicName(topic_of(partition)), partitions=(wanted,))
    request = ListOffsetsRequest(replica_id=BrokerId(-1), isolation_level=i8(0), topics=(topic,))
    found = call(leader, request, ListOffsetsResponse).topics[0].partitions[0]
    expect_success(found.error_code, f"the end of {partition} at {leader}")
    return found.offset


def walk(metadata: ClusterMetadata, replica: int, partition: str, read_committed: bool) -> Iterator[Reply]:
    """Every reply, from the log's start to the high watermark of the first."""
    broker = metadata.brokers[replica]
    # A follower tells where its log starts only in the reply to a fetch that is in range.
    probe = fetch(broker, partition, latest_offset(metadata.brokers[metadata.leaders[partition]], partition), False)
    offset, end = int(probe.log_start_offset), None
    while end is None or offset < end:
        reply = fetch(broker, partition, offset, read_committed)
        end = reply.high_watermark if end is None else end
        batches = [batch for batch in decode_batches(reply.records or b"") if batch.end > offset]
        if not batches and offset < end:
            raise NotReady(f"{broker} serves {partition} only up to {offset} of {end}")
        yield reply, batches
        offset = batches[-1].end if batches else offset


def touch(metadata: ClusterMetadata, replica: int, partition: str) -> None:
    """Corruption is found only by reading it."""
    for _ in walk(metadata, replica, partition, read_committed=False):
        pass


def read(metadata: ClusterMetadata, broker: int, partition: str) -> Replica:
    """As a client would: it goes by the list of aborted transactions, and a marker only ends one."""
    replies = list(walk(metadata, broker, partition, read_committed=True))
    first = replies[0][0]
    replica = Replica(node_of(broker), partition, first.log_start_offset, first.high_watermark, [])
    replica.removed = replica.end - replica.start - sum(it.count for _, batches in replies for it in batches)
    for reply, batches in replies:
        ahead = sorted(((it.first_offset, it.producer_id) for it in reply.aborted_transactions or ()), reverse=True)
        aborting: set[int] = set()
        for batch in batches:
            while ahead and ahead[-1][0] < batch.end:
                aborting.add(ahead.pop()[1])
            if batch.attributes & CONTROL:
                if any(record.key and record.key[2:4] == b"\0\0" for record in batch.records()):
                    aborting.discard(batch.producer)
            elif not (batch.attributes & TRANSACTIONAL and batch.producer in aborting):
                replica.records += map(summarize, batch.records())
    return replica


def dead_letters(metadata: ClusterMetadata) -> list[DeadLetter]:
    return [
        dead_letter(record)
        for partition in partitions(DEAD_LETTERS)
        for _, batches in walk(metadata, metadata.leaders[partition], partition, read_committed=False)
        for batch in batches
        for record in batch.records()
    ]


def dead_letter(record: Record) -> DeadLetter:
    headers = {it.key: (it.value or b"").decode() for it in record.headers}
    topic, index, offset, count = (
        headers[b"__dlq.errors." + name] for name in (b"topic", b"partition", b"offset", b"delivery.count")
    )
    return DeadLetter(f"{topic}-{index}", int(offset), int(count), checksum_of(record.key, record.value))


def summarize(record: Record) -> tuple[int, str, str]:
    serial = next((header.value for header in record.headers if header.key == b"serial"), None)
    return record.offset, (record.key or b"").decode("latin-1"), value_of(serial or b"", record.key, record.value)
