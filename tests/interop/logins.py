"""Logs in with SASL: by hand, so that a test can choose each token, and with the clients."""

import json
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kio.schema.errors import ErrorCode
from kio.schema.sasl_authenticate.v1 import SaslAuthenticateRequest, SaslAuthenticateResponse
from kio.schema.sasl_handshake.v1 import SaslHandshakeRequest, SaslHandshakeResponse

from harness.environment import BUILD, JVM, KILL_WITH_PARENT, ringmill_binary
from harness.node import Node
from harness.properties import Settings, format_properties
from harness.wait import TIMEOUT_SECONDS, wait_until
from harness.wire import Address, Connection
from interop.programs import HOST


class Refusal(NamedTuple):
    code: ErrorCode
    message: str | None


class Refused(Exception):
    pass


class SaslConnection(Connection):
    def __init__(self, broker: Address, mechanism: str) -> None:
        super().__init__(broker, TIMEOUT_SECONDS)
        response = self.call(SaslHandshakeRequest(mechanism=mechanism), SaslHandshakeResponse)
        assert response.error_code is ErrorCode.none

    def authenticate(self, token: bytes) -> bytes:
        """Returns the challenge, or raises `Refused` with a `Refusal`."""
        response = self.call(SaslAuthenticateRequest(auth_bytes=token), SaslAuthenticateResponse)
        if response.error_code is not ErrorCode.none:
            raise Refused(Refusal(response.error_code, response.error_message))
        return response.auth_bytes


def audit_file(node: Node) -> Path:
    return Path(str(node.settings["audit.file"]))


def audited(file: Path) -> dict[str, object]:
    return {"audit.file": file, "audit.summary.interval.ms": 100}


def audit_events(nodes: Iterable[Node]) -> list[dict[str, Any]]:
    """A last line that is still being written is left out."""
    return [json.loads(line) for node in nodes for line in audit_file(node).read_text().split("\n")[:-1]]


def await_event(nodes: Iterable[Node], **fields: object) -> None:
    """Each text need only be part of its field."""

    def matches(event: dict[str, Any]) -> bool:
        return all(str(it) in str(event.get(name)) for name, it in fields.items())

    wait_until(lambda: any(map(matches, audit_events(nodes))), f"an audit file has {fields}")


def assert_not_logged(nodes: Iterable[Node], secrets: Iterable[str]) -> None:
    text = "".join(file.read_text() for node in nodes for file in (node.log, node.stdout, audit_file(node)))
    assert [secret for secret in secrets if secret in text] == []


def run(command: Sequence[object], lines: str = "") -> subprocess.CompletedProcess[str]:
    arguments = [*KILL_WITH_PARENT, *map(str, command)]
    return subprocess.run(arguments, input=lines, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def output_of(command: Sequence[object], lines: str = "") -> str:
    done = run(command, lines)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ringmill(settings: Settings, arguments: str) -> list[str]:
    return [ringmill_binary(), *arguments.split(), *(f"-X{key}={value}" for key, value in settings.items())]


def kcat(settings: Settings, arguments: str) -> list[str]:
    return ["kcat", *arguments.split(), *(f"-X{key}={value}" for key, value in settings.items())]


def client(bootstrap: object, mechanism: str) -> dict[str, object]:
    return {"bootstrap.servers": bootstrap, "security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": mechanism}


def await_in_sync(settings: Settings, topic: str) -> None:
    def is_in_sync() -> bool:
        described = json.loads(output_of(ringmill(settings, f"topic describe {topic} --json")))
        return all(len(partition["in_sync"]) == 3 for partition in described["partitions"])

    wait_until(is_in_sync, "every replica is in sync")


class Java:
    """Kafka's tools and `Login`, with these system properties."""

    def __init__(self, directory: Path, properties: Settings) -> None:
        # Java looks up the name of a broker's address, and this keeps it from asking DNS.
        (hosts := directory / "hosts").write_text(f"{HOST} {HOST}\n127.0.0.1 localhost\n")
        properties = {**properties, "jdk.net.hosts.file": hosts, "org.slf4j.simpleLogger.defaultLogLevel": "error"}
        self.directory = directory
        self.command = [*JVM, *(f"-D{key}={value}" for key, value in properties.items())]
        self.command += ["-cp", f"{BUILD}/java:{BUILD}/tools/*"]

    def file(self, name: str, settings: Settings) -> Path:
        (file := self.directory / name).write_text(format_properties(settings))
        return file

    def log_in(self, topic: str, cases: Mapping[str, Settings]) -> dict[str, str]:
        """The first case also creates the topic. Returns the outcome of each."""
        files = [self.file(name, settings) for name, settings in cases.items()]
        lines = output_of([*self.command, "Login", topic, "unused", "unused", *files]).splitlines()
        return {name: outcome for name, outcome in map(str.split, lines)}
