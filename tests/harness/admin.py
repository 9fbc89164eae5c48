"""Admin requests to one chosen broker. Each function makes one attempt, and raises `NotReady` if that fails."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from kio.schema.alter_partition_reassignments.v0 import request as reassigning
from kio.schema.alter_partition_reassignments.v0.response import AlterPartitionReassignmentsResponse
from kio.schema.alter_replica_log_dirs.v2 import request as moving
from kio.schema.alter_replica_log_dirs.v2.response import AlterReplicaLogDirsResponse
from kio.schema.create_topics.v5 import request as creating
from kio.schema.create_topics.v5.response import CreateTopicsResponse
from kio.schema.describe_quorum.v0 import request as describing
from kio.schema.describe_quorum.v0.response import DescribeQuorumResponse
from kio.schema.errors import ErrorCode
from kio.schema.find_coordinator.v3 import FindCoordinatorRequest, FindCoordinatorResponse
from kio.schema.incremental_alter_configs.v1 import request as altering
from kio.schema.incremental_alter_configs.v1.response import IncrementalAlterConfigsResponse
from kio.schema.metadata.v9 import MetadataRequest, MetadataResponse
from kio.schema.offset_fetch.v7 import OffsetFetchRequest, OffsetFetchResponse
from kio.schema.types import BrokerId, GroupId, TopicName
from kio.static.primitive import i8, i16, i32, i32Timedelta

from harness.partitions import index_of, topic_of
from harness.properties import Settings
from harness.wait import NotReady
from harness.wire import Address, call, expect_success

# Shorter than the socket's timeout, so that the broker can report its own.
TIMEOUT = i32Timedelta.parse(timedelta(seconds=2))
BROKER_RESOURCE, GROUP_RESOURCE = i8(4), i8(32)


@dataclass
class ClusterMetadata:
    """One broker's view: the live brokers, and each partition's leader, replicas and ISR."""

    brokers: dict[int, Address]
    leaders: dict[str, int]
    replicas: dict[str, list[int]]
    isr: dict[str, list[int]]


def node_of(broker: int) -> int:
    """ringmill advertises each core as a broker, whose id is the node's id modulo 10,000."""
    return broker % 10_000


def metadata(broker: Address) -> ClusterMetadata:
    request = MetadataRequest(
        topics=None, include_cluster_authorized_operations=False, include_topic_authorized_operations=False
    )
    response = call(broker, request, MetadataResponse)
    partitions = {f"{topic.name}-{it.partition_index}": it for topic in response.topics for it in topic.partitions}
    return ClusterMetadata(
        {it.node_id: Address(it.host, it.port) for it in response.brokers},
        {name: it.leader_id for name, it in partitions.items()},
        {name: list(it.replica_nodes) for name, it in partitions.items()},
        {name: list(it.isr_nodes) if it.leader_id >= 0 else [] for name, it in partitions.items()},
    )


def create_topic(broker: Address, name: str, partitions: int, replication_factor: int, settings: Settings) -> None:
    topic = creating.CreatableTopic(
        name=TopicName(name),
        num_partitions=i32(partitions),
        replication_factor=i16(replication_factor),
        assignments=(),
        configs=tuple(creating.CreatableTopicConfig(name=key, value=str(value)) for key, value in settings.items()),
    )
    (result,) = call(
        broker, creating.CreateTopicsRequest(topics=(topic,), timeout=TIMEOUT), CreateTopicsResponse
    ).topics
    if result.error_code is not ErrorCode.topic_already_exists:
        expect_success(result.error_code, f"creating {name} ({result.error_message})")


def set_cluster_defaults(broker: Address, settings: Settings) -> None:
    set_settings(broker, BROKER_RESOURCE, "", settings)


def set_group_settings(broker: Address, group: str, settings: Settings) -> None:
    set_settings(broker, GROUP_RESOURCE, group, settings)


def set_settings(broker: Address, resource_type: i8, name: str, settings: Settings) -> None:
    configs = tuple(
        altering.AlterableConfig(name=key, config_operation=i8(0), value=str(value)) for key, value in settings.items()
    )
    resource = altering.AlterConfigsResource(resource_type=resource_type, resource_name=name, configs=configs)
    request = altering.IncrementalAlterConfigsRequest(resources=(resource,), validate_only=False)
    (result,) = call(broker, request, IncrementalAlterConfigsResponse).responses
    expect_success(result.error_code, f"changing settings ({result.error_message})")


def reassign(broker: Address, partition: str, replicas: list[int]) -> None:
    move = reassigning.ReassignablePartition(
        partition_index=i32(index_of(partition)), replicas=tuple(map(BrokerId, replicas))
    )
    topic = reassigning.ReassignableTopic(name=TopicName(topic_of(partition)), partitions=(move,))
    request = reassigning.AlterPartitionReassignmentsRequest(timeout=TIMEOUT, topics=(topic,))
    response = call(broker, request, AlterPartitionReassignmentsResponse)
    expect_success(response.error_code, "reassigning")
    expect_success(response.responses[0].partitions[0].error_code, "reassigning")


def move_to_log_dir(broker: Address, partition: str, log_dir: Path) -> None:
    topic = moving.AlterReplicaLogDirTopic(name=TopicName(topic_of(partition)), partitions=(i32(index_of(partition)),))
    request = moving.AlterReplicaLogDirsRequest(dirs=(moving.AlterReplicaLogDir(path=str(log_dir), topics=(topic,)),))
    response = call(broker, request, AlterReplicaLogDirsResponse)
    expect_success(response.results[0].partitions[0].error_code, f"moving {partition}")


def caught_up_voters(broker: Address) -> list[int]:
    """The voters with all committed metadata. A wiped node's old voter entry never catches up, and is omitted."""
    log = describing.PartitionData(partition_index=i32(0))
    topic = describing.TopicData(topic_name=TopicName("__cluster_metadata"), partitions=(log,))
    response = call(broker, describing.DescribeQuorumRequest(topics=(topic,)), DescribeQuorumResponse)
    expect_success(response.error_code, "describing the quorum")
    quorum = response.topics[0].partitions[0]
    expect_success(quorum.error_code, "describing the quorum")
    return sorted(it.replica_id for it in quorum.current_voters if it.log_end_offset >= quorum.high_watermark)


def stable_offsets(broker: Address, group: str) -> dict[str, int]:
    found = call(broker, FindCoordinatorRequest(key=group), FindCoordinatorResponse)
    expect_success(found.error_code, f"finding the coordinator of {group}")
    request = OffsetFetchRequest(group_id=GroupId(group), topics=None, require_stable=True)
    response = call(Address(found.host, found.port), request, OffsetFetchResponse)
    expect_success(response.error_code, f"the offsets of {group}")
    offsets = {f"{topic.name}-{it.partition_index}": it for topic in response.topics for it in topic.partitions}
    if errors := {name: it.error_code.name for name, it in offsets.items() if it.error_code is not ErrorCode.none}:
        raise NotReady(f"the offsets of {group}: {errors}")
    return {name: it.committed_offset for name, it in offsets.items()}
