"""How a node of ringmill, or of Kafka, is set up and started."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.network import CONTROLLER_PORT, PORT, address

VOTERS = (1, 2, 3)
LOG_FORMAT = """\
appender.out.type=Console
appender.out.name=out
appender.out.target=SYSTEM_ERR
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d{ISO8601}{UTC} %p %m%n
rootLogger.level=info
rootLogger.appenderRef.out.ref=out
"""


def write_settings(home: Path, node: int, data: Path, own: dict[str, int]) -> Path:
    is_voter = node in VOTERS
    listener = f"PLAINTEXT://{address(node)}:{PORT}"
    settings = {
        "node.id": node,
        "broker.rack": f"rack-{node}",
        "process.roles": "broker,controller" if is_voter else "broker",
        "listeners": f"{listener},CONTROLLER://{address(node)}:{CONTROLLER_PORT}" if is_voter else listener,
        "controller.quorum.voters": ",".join(f"{it}@{address(it)}:{CONTROLLER_PORT}" for it in VOTERS),
        "log.dirs": data,
        **own,
    }
    common = (Path(__file__).parent.parent / "node.properties").read_text()
    path = home / "server.properties"
    path.write_text(common + "".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


@dataclass
class Ringmill:
    binary: Path
    stops_without_quorum = True
    # Clients pause this many times as long between their steps.
    slowness = 1
    tombstone_ms = 3000

    def prepare(self, home: Path, node: int, data: Path, cores: int) -> list[str | Path]:
        # With the least memory, caches are small and journals are soon reused.
        own = {"cores": cores, "core.memory.bytes": 64 << 20}
        return [self.binary, "serve", write_settings(home, node, data, own)]


@dataclass
class Kafka:
    jars: Path
    stops_without_quorum = False
    # Three JVMs that have just started would not keep up on a small machine.
    slowness = 4
    # A replica that is away for longer misses tombstones, and keeps what they have deleted.
    tombstone_ms = 600_000

    def prepare(self, home: Path, node: int, data: Path, cores: int) -> list[str | Path]:
        settings = write_settings(home, node, data, {"log.initial.task.delay.ms": 1000})
        (home / "log4j2.properties").write_text(LOG_FORMAT)
        java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
        java += ["-cp", f"{self.jars}/*", f"-Dlog4j2.configurationFile={home}/log4j2.properties"]
        if not data.exists():
            arguments = ["kafka.tools.StorageTool", "format", "-t", "cmluZ21pbGwtdG9ydHVyZQ", "-c", str(settings)]
            subprocess.run(java + arguments, check=True, capture_output=True)
        return [*java, "kafka.Kafka", settings]


Broker = Ringmill | Kafka
