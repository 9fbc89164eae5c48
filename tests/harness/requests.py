"""Builds data-path requests for a single partition, and names the response class of each."""

from datetime import timedelta

from kio.schema.api_versions.v0 import ApiVersionsRequest, ApiVersionsResponse
from kio.schema.fetch.v11.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.fetch.v11.response import FetchResponse
from kio.schema.init_producer_id.v0 import InitProducerIdRequest, InitProducerIdResponse
from kio.schema.produce.v3.request import PartitionProduceData, ProduceRequest, TopicProduceData
from kio.schema.produce.v3.response import ProduceResponse
from kio.schema.types import TopicName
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


def produce(partition: str, batch: bytes) -> ProduceRequest:
    """With acks=all."""
    data = PartitionProduceData(index=i32(index_of(partition)), records=Records(batch))
    topic = TopicProduceData(name=TopicName(topic_of(partition)), partition_data=(data,))
    return ProduceRequest(acks=i16(-1), timeout=PRODUCE_TIMEOUT, topic_data=(topic,))
