"""Reads the whole log of one replica, leader or follower."""

import gzip
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from crc32c import crc32c
from kio.records.readers import read_record
from kio.records.schema import Record
from kio.schema.fetch.v11.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.fetch.v11.response import FetchResponse, PartitionData
from kio.schema.list_offsets.v4.request import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic
from kio.schema.list_offsets.v4.response import ListOffsetsResponse
from kio.schema.types import BrokerId, TopicName
from kio.static.primitive import i8, i32, i32Timedelta, i64

from harness.admin import Layout, node_of
from harness.wire import Address, NotYet, call, expect_success
from history import Replica, value_of
from workload import index_of, topic_of

# Base offset, length, CRC, attributes, last offset delta, base timestamp, producer id and number of records.
HEADER = struct.Struct(">qi5xIhiq8xq6xi")
LENGTH_FROM, CHECKED_FROM = 12, 21
GZIP, TRANSACTIONAL, CONTROL = 0x01, 0x10, 0x20


@dataclass
class Batch:
    base: int
    end: int
    attributes: int
    timestamp: int
    producer: int
    count: int
    body: bytes

    def records(self) -> Iterator[Record]:
        body, position = gzip.decompress(self.body) if self.attributes & GZIP and self.count else self.body, 0
        for _ in range(self.count):
            record, size = read_record(body, i64(self.timestamp), i64(self.base), position)
            position += size
            yield record


Reply = tuple[PartitionData, list[Batch]]


def fetch(broker: Address, partition: str, offset: int, is_committed: bool) -> PartitionData:
    wanted = FetchPartition(
        partition=i32(index_of(partition)), fetch_offset=i64(offset), partition_max_bytes=i32(1 << 20)
    )
    request = FetchRequest(
        max_wait=i32Timedelta.parse(timedelta()),
        min_bytes=i32(0),
        isolation_level=i8(int(is_committed)),
        topics=(FetchTopic(topic=TopicName(topic_of(partition)), partitions=(wanted,)),),
        forgotten_topics_data=(),
    )
    response = call(broker, request, FetchResponse)
    expect_success(response.error_code, f"fetching from {broker}")
    reply = response.responses[0].partitions[0]
    expect_success(reply.error_code, f"fetching {partition}@{offset} from {broker}")
    return reply


def split(records: bytes) -> Iterator[Batch]:
    position = 0
    while position + HEADER.size <= len(records):
        base, length, crc, attributes, last_delta, timestamp, producer, count = HEADER.unpack_from(records, position)
        if (end := position + LENGTH_FROM + length) > len(records):
            return
        if crc != crc32c(records[position + CHECKED_FROM : end]):
            raise ValueError(f"the batch at {base} is served with a wrong CRC")
        body = records[position + HEADER.size : end]
        yield Batch(base, base + last_delta + 1, attributes, timestamp, producer, count, body)
        position = end


def latest_offset(leader: Address, partition: str) -> int:
    wanted = ListOffsetsPartition(partition_index=i32(index_of(partition)), timestamp=i64(-1))
    topic = ListOffsetsTopic(name=TopicName(topic_of(partition)), partitions=(wanted,))
    request = ListOffsetsRequest(replica_id=BrokerId(-1), isolation_level=i8(0), topics=(topic,))
    found = call(leader, request, ListOffsetsResponse).topics[0].partitions[0]
    expect_success(found.error_code, f"the end of {partition} at {leader}")
    return found.offset


def walk(layout: Layout, replica: int, partition: str, is_committed: bool) -> Iterator[Reply]:
    """Every reply, from the log's start to the high watermark of the first."""
    broker = layout.brokers[replica]
    # A follower tells where its log starts only in the reply to a fetch that is in range.
    probe = fetch(broker, partition, latest_offset(layout.brokers[layout.leaders[partition]], partition), False)
    offset, end = int(probe.log_start_offset), None
    while end is None or offset < end:
        reply = fetch(broker, partition, offset, is_committed)
        end = reply.high_watermark if end is None else end
        batches = [batch for batch in split(reply.records or b"") if batch.end > offset]
        if not batches and offset < end:
            raise NotYet(f"{broker} serves {partition} only up to {offset} of {end}")
        yield reply, batches
        offset = batches[-1].end if batches else offset


def touch(layout: Layout, replica: int, partition: str) -> None:
    """Damage is found only by reading it."""
    for _ in walk(layout, replica, partition, is_committed=False):
        pass


def read(layout: Layout, broker: int, partition: str) -> Replica:
    """As a client would: it goes by the list of aborted transactions, and a marker only ends one."""
    replies = list(walk(layout, broker, partition, is_committed=True))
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


def summarize(record: Record) -> tuple[int, str, str]:
    serial = next((header.value for header in record.headers if header.key == b"serial"), None)
    return record.offset, (record.key or b"").decode("latin-1"), value_of(serial or b"", record.key, record.value)
