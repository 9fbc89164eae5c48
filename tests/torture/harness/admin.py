"""What an operator asks of a cluster. Each function makes one attempt, and raises `NotYet` if that fails."""

from collections.abc import Mapping
from dataclasses import dataclass

from kio.schema.alter_partition_reassignments.v0 import request as reassigning
from kio.schema.alter_partition_reassignments.v0.response import AlterPartitionReassignmentsResponse
from kio.schema.create_topics.v5 import request as creating
from kio.schema.create_topics.v5.response import CreateTopicsResponse
from kio.schema.describe_quorum.v0 import request as describing
from kio.schema.describe_quorum.v0.response import DescribeQuorumResponse
from kio.schema.errors import ErrorCode
from kio.schema.find_coordinator.v3 import FindCoordinatorRequest, FindCoordinatorResponse
from kio.schema.metadata.v9 import MetadataRequest, MetadataResponse
from kio.schema.offset_fetch.v7 import OffsetFetchRequest, OffsetFetchResponse
from kio.schema.types import BrokerId, GroupId, TopicName
from kio.static.primitive import i16, i32

from harness.network import PORT, address
from harness.wire import TIMEOUT, Address, NotYet, call, expect_success
from workload import PARTITIONS, index_of, topic_of

COPIES = 3


@dataclass
class Layout:
    """What one node believes: the live brokers, and each partition's leader, replicas and ISR."""

    brokers: dict[int, Address]
    leaders: dict[str, int]
    replicas: dict[str, list[int]]
    in_sync: dict[str, list[int]]


def node_of(broker: int) -> int:
    return broker % 10_000


def at(node: int) -> Address:
    return address(node), PORT


def layout(node: int) -> Layout:
    request = MetadataRequest(
        topics=None, include_cluster_authorized_operations=False, include_topic_authorized_operations=False
    )
    response = call(at(node), request, MetadataResponse)
    partitions = {f"{topic.name}-{it.partition_index}": it for topic in response.topics for it in topic.partitions}
    return Layout(
        {it.node_id: (it.host, it.port) for it in response.brokers},
        {name: it.leader_id for name, it in partitions.items()},
        {name: list(it.replica_nodes) for name, it in partitions.items()},
        {name: list(it.isr_nodes) if it.leader_id >= 0 else [] for name, it in partitions.items()},
    )


def create_topic(node: int, name: str, settings: Mapping[str, object]) -> None:
    topic = creating.CreatableTopic(
        name=TopicName(name),
        num_partitions=i32(PARTITIONS),
        replication_factor=i16(COPIES),
        assignments=(),
        configs=tuple(creating.CreatableTopicConfig(name=key, value=str(value)) for key, value in settings.items()),
    )
    (result,) = call(
        at(node), creating.CreateTopicsRequest(topics=(topic,), timeout=TIMEOUT), CreateTopicsResponse
    ).topics
    if result.error_code is not ErrorCode.topic_already_exists:
        expect_success(result.error_code, f"creating {name} ({result.error_message})")


def reassign(node: int, partition: str, replicas: list[int]) -> None:
    move = reassigning.ReassignablePartition(
        partition_index=i32(index_of(partition)), replicas=tuple(map(BrokerId, replicas))
    )
    topic = reassigning.ReassignableTopic(name=TopicName(topic_of(partition)), partitions=(move,))
    request = reassigning.AlterPartitionReassignmentsRequest(timeout=TIMEOUT, topics=(topic,))
    response = call(at(node), request, AlterPartitionReassignmentsResponse)
    expect_success(response.error_code, "reassigning")
    expect_success(response.responses[0].partitions[0].error_code, "reassigning")


def voters_in_step(node: int) -> list[int]:
    """The voters that have all of the committed metadata. The seat of a node's wiped self stays behind."""
    log = describing.PartitionData(partition_index=i32(0))
    topic = describing.TopicData(topic_name=TopicName("__cluster_metadata"), partitions=(log,))
    response = call(at(node), describing.DescribeQuorumRequest(topics=(topic,)), DescribeQuorumResponse)
    expect_success(response.error_code, "describing the quorum")
    quorum = response.topics[0].partitions[0]
    expect_success(quorum.error_code, "describing the quorum")
    return sorted(it.replica_id for it in quorum.current_voters if it.log_end_offset >= quorum.high_watermark)


def stable_offsets(node: int, group: str) -> dict[str, int]:
    found = call(at(node), FindCoordinatorRequest(key=group), FindCoordinatorResponse)
    expect_success(found.error_code, f"finding the coordinator of {group}")
    request = OffsetFetchRequest(group_id=GroupId(group), topics=None, require_stable=True)
    response = call((found.host, found.port), request, OffsetFetchResponse)
    expect_success(response.error_code, f"the offsets of {group}")
    offsets = {f"{topic.name}-{it.partition_index}": it for topic in response.topics for it in topic.partitions}
    if troubles := {name: it.error_code.name for name, it in offsets.items() if it.error_code is not ErrorCode.none}:
        raise NotYet(f"the offsets of {group}: {troubles}")
    return {name: it.committed_offset for name, it in offsets.items()}
