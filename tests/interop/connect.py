"""A worker of Kafka Connect in distributed mode, and its REST interface."""

import fcntl
import json
import shutil
import subprocess
import urllib.request
from pathlib import Path
from typing import Any

from harness.cluster import Cluster
from harness.environment import BUILD, JVM
from harness.node import Node
from harness.wait import TIMEOUT_SECONDS, wait_until
from interop.programs import HERE, HOST

JARS = BUILD / "connect"
# The worker is on loopback, whatever proxy the environment names.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def install() -> None:
    pom, installed = HERE / "connect-pom.xml", JARS / "pom.xml"
    with (BUILD / "connect.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_bytes() != pom.read_bytes():
            shutil.rmtree(JARS, ignore_errors=True)
            goals = ["dependency:copy-dependencies", "dependency:copy", f"-DoutputDirectory={JARS}"]
            subprocess.run(["mvn", "-q", "-B", "-f", str(pom), *goals], check=True)
            shutil.copy(pom, installed)


class Worker:
    def __init__(self, cluster: Cluster[Node], port: int, exactly_once: bool) -> None:
        self.address = f"{HOST}:{port}"
        self.settings: Path = cluster.directory / f"worker-{port}.properties"
        self.settings.write_text(
            (HERE / "connect.properties").read_text()
            + f"bootstrap.servers={cluster.bootstrap}\nlisteners=http://{self.address}\nplugin.path={JARS}/plugins\n"
            + f"exactly.once.source.support={'enabled' if exactly_once else 'disabled'}\n"
        )
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        options = ["-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{JARS}/*"]
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        process = self.process = subprocess.Popen([*JVM, *options, main, str(self.settings)])

        def is_healthy() -> bool:
            assert process.poll() is None, "the worker has ended"
            return self.call("health") is not None

        wait_until(is_healthy, "the worker is healthy")

    def stop(self) -> None:
        assert self.process
        self.process.terminate()
        self.process.wait(TIMEOUT_SECONDS)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def call(self, path: str, put: dict[str, str] | None = None) -> Any:
        """The answer, or None if the worker has none now, as while it starts or rebalances."""
        body, method = (None, "GET") if put is None else (json.dumps(put).encode(), "PUT")
        request = urllib.request.Request(
            f"http://{self.address}/{path}", body, {"Content-Type": "application/json"}, method=method
        )
        try:
            with HTTP.open(request, timeout=TIMEOUT_SECONDS) as response:
                return json.load(response)
        except OSError as error:
            print(f"{method} {path}: {error}")
            return None

    def hosts(self) -> set[str]:
        """The workers on which connectors and tasks run, once all of them do."""
        statuses = [each["status"] for each in (self.call("connectors?expand=status") or {}).values()]
        parts = [part for status in statuses for part in [status["connector"], *(status["tasks"] or [{}])]]
        assert all(part.get("state") != "FAILED" for part in parts), parts
        return {part["worker_id"] for part in parts} if all(part.get("state") == "RUNNING" for part in parts) else set()
