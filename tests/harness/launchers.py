"""The command lines that run ringmill and Kafka."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.environment import JVM, ringmill_binary

# Takes a node's properties file and log directory, and returns the command that runs it.
Launcher = Callable[[Path, Path], list[str]]

KAFKA_CLUSTER_ID = "cmluZ21pbGwtdG9ydHVyZQ"
KAFKA_LOG_CONFIG = """\
appender.out.type=Console
appender.out.name=out
appender.out.target=SYSTEM_ERR
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d{ISO8601}{UTC} %p %m%n
rootLogger.level=info
rootLogger.appenderRef.out.ref=out
"""


def launch_ringmill(properties: Path, data: Path) -> list[str]:
    return [ringmill_binary(), "serve", str(properties)]


@dataclass
class KafkaLauncher:
    jars: Path

    def __call__(self, properties: Path, data: Path) -> list[str]:
        """Formats the log directory first if it does not exist."""
        log_config = properties.with_name("log4j2.properties")
        log_config.write_text(KAFKA_LOG_CONFIG)
        java = [*JVM, "-Xmx1g", "-cp", f"{self.jars}/*", f"-Dlog4j2.configurationFile={log_config}"]
        if not data.exists():
            arguments = ["kafka.tools.StorageTool", "format", "-t", KAFKA_CLUSTER_ID, "-c", str(properties)]
            subprocess.run(java + arguments, check=True, capture_output=True)
        return [*java, "kafka.Kafka", str(properties)]
