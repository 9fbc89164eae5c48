"""How a run differs between ringmill and Kafka."""

from dataclasses import dataclass
from pathlib import Path

from harness.launchers import KafkaLauncher, Launcher, launch_ringmill
from harness.properties import Settings

EAGER_BALANCER = {"balancer.nodes.enable": "true", "balancer.interval.ms": 500, "balancer.min.load.bytes": 0}
# Reading the replicas is load too, and they should stay in place meanwhile.
IDLE_BALANCER = {"balancer.nodes.enable": "false", "balancer.cores.enable": "false"}


@dataclass(frozen=True)
class Broker:
    launcher: Launcher
    settings: Settings
    has_cores_setting: bool
    disks: int
    # Whether SIGTERM must stop a node in time even when it cannot reach the controller quorum.
    stops_without_quorum: bool
    # Multiplies the clients' pauses between operations.
    delay_factor: int
    tombstone_ms: int


def ringmill(view: str) -> Broker:
    return Broker(
        launch_ringmill,
        # The least memory, so that caches are small and journal files are soon reused.
        {"core.memory.bytes": 64 << 20, "advertised.brokers": view, **EAGER_BALANCER},
        has_cores_setting=True,
        disks=2,
        stops_without_quorum=True,
        delay_factor=1,
        tombstone_ms=3000,
    )


def kafka(jars: Path) -> Broker:
    return Broker(
        KafkaLauncher(jars),
        # ringmill fences a silent node as soon by default.
        {"log.initial.task.delay.ms": 1000, "broker.session.timeout.ms": 3000},
        has_cores_setting=False,
        disks=1,
        stops_without_quorum=False,
        # Three cold JVMs cannot keep up with the full load on a small machine.
        delay_factor=4,
        # A replica that is offline for longer than this misses tombstones, and keeps the deleted keys.
        tombstone_ms=600_000,
    )
