"""Builds data-path requests, and names the response class of each."""

from datetime import timedelta

from kio.schema.api_versions.v0 import ApiVersionsRequest, ApiVersionsResponse
from kio.schema.fetch.v11.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.fetch.v11.response import FetchResponse
from kio.schema.init_producer_id.v0 import InitProducerIdRequest, InitProducerIdResponse
from kio.schema.produce.v3.request import PartitionProduceData, ProduceRequest, TopicProduceData
from kio.schema.produce.v3.response import ProduceResponse
from kio.schema.types import TopicName, TransactionalId
from kio.static.primitive import Records, i8, i16, i32, i32Timedelta, i64

from harness.partitions import index_of, topic_of

__all__ = ["ApiVersionsResponse", "FetchResponse", "InitProducerIdResponse", "ProduceRequest", "ProduceResponse"]

NO_WAIT = i32Timedelta.parse(timedelta())
PRODUCE_TIMEOUT = i32Timedelta.parse(timedelta(seconds=30))


def api_versions() -> ApiVersionsRequest:
    return ApiVersionsRequest()


def init_producer_id() -> InitProducerIdRequest:
    """For an idempotent producer without a transactional id."""
    return InitProducerIdRequest(transactional_id=None, transaction_timeout=NO_WAIT)


def fetch(partition: str, offset: int, max_bytes: int, read_committed: bool = False) -> FetchRequest:
    """A consumer's fetch that does not wait for new records. Followers serve this version too (KIP-392)."""
    position = FetchPartition(
        partition=i32(index_of(partition)), fetch_offset=i64(offset), partition_max_bytes=i32(max_bytes)
    )
    return FetchRequest(
        max_wait=NO_WAIT,
        min_bytes=i32(0),
        max_bytes=i32(max_bytes),
        isolation_level=i8(int(read_committed)),
        topics=(FetchTopic(topic=TopicName(topic_of(partition)), partitions=(position,)),),
        forgotten_topics_data=(),
    )


def produce(partition: str, batch: bytes, transactional_id: str | None = None) -> ProduceRequest:
    return produce_to_each(topic_of(partition), [index_of(partition)], batch, transactional_id)


def produce_to_each(name: str, indexes: list[int], batch: bytes, transactional_id: str | None = None) -> ProduceRequest:
    """Writes the same batch to several partitions of a topic, with acks=all."""
    data = tuple(PartitionProduceData(index=i32(index), records=Records(batch)) for index in indexes)
    return ProduceRequest(
        transactional_id=TransactionalId(transactional_id) if transactional_id else None,
        acks=i16(-1),
        timeout=PRODUCE_TIMEOUT,
        topic_data=(TopicProduceData(name=TopicName(name), partition_data=data),),
    )
