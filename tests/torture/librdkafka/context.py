"""What each client is given, and the settings that they share."""

import sys
import threading
import time
from dataclasses import dataclass
from random import Random
from typing import Any

from torture.history import Recorder

# A call that may block gives up after this many seconds.
TIMEOUT = 10


@dataclass
class ClientContext:
    name: str
    group: str
    group_protocol: str
    rack: str
    bootstrap: str
    delay_factor: int
    random: Random
    record: Recorder
    stop: threading.Event

    def goes_on_after(self, seconds: float) -> bool:
        return not self.stop.wait(seconds * self.delay_factor)

    def settings(self) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.bootstrap,
            "client.id": self.name,
            "socket.timeout.ms": 3000,
            "socket.connection.setup.timeout.ms": 2000,
            "reconnect.backoff.max.ms": 500,
            "topic.metadata.refresh.interval.ms": 3000,
        }

    def producer_settings(self) -> dict[str, Any]:
        return self.settings() | {
            "enable.idempotence": True,
            "request.timeout.ms": 3000,
            "compression.type": self.random.choice(["none", "gzip"]),
            # Kafka refuses a batch that is larger than a segment.
            "batch.size": 50_000,
        }

    def consumer_settings(self) -> dict[str, Any]:
        classic = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500, "max.poll.interval.ms": 20_000}
        return self.settings() | {
            "group.id": self.group,
            "group.protocol": self.group_protocol,
            "client.rack": self.rack,
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "check.crcs": True,
            # A commit can block for longer than that. Under KIP-848 librdkafka may then rejoin with a malformed
            # heartbeat, and takes the refusal as fatal, so there the default of five minutes stays.
            **(classic if self.group_protocol == "classic" else {}),
        }

    def note(self, trouble: object) -> None:
        """Logs an error that faults may cause."""
        print(f"{time.strftime('%T', time.gmtime())} {self.name}: {trouble}", file=sys.stderr, flush=True)
