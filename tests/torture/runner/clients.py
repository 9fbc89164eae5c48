"""The client processes: one for each library, and one for the disposable share consumers."""

import subprocess
import sys
from pathlib import Path

from harness.environment import BUILD, JVM
from torture.history import Crash, Recorder
from torture.runner.plan import Shape
from torture.workload import CLIENTS

STOP_SECONDS = 30
LIBRARIES = ("java", "librdkafka")
DISPOSABLE = "disposable"


class Clients:
    def __init__(self, directory: Path, bootstrap: str, shape: Shape, delay_factor: int, record: Recorder) -> None:
        self.directory, self.bootstrap, self.shape, self.delay_factor = directory, bootstrap, shape, delay_factor
        self.record = record
        self.restarts = 0
        self.processes = {name: self.start(name) for name in (*LIBRARIES, DISPOSABLE)}

    def start(self, name: str) -> subprocess.Popen[bytes]:
        """Each start has a history file of its own, because a kill may cut the last line short."""
        java = [*JVM, "-Xmx1g", "-cp", f"{BUILD}/torture/java:{BUILD}/java/*"]
        java += ["-Duser.timezone=UTC", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
        java += ["-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS", f"-DinFlight={self.shape.in_flight}"]
        program = [sys.executable, "-m", "torture.librdkafka"] if name == "librdkafka" else [*java, "Main"]
        history = f"{self.directory}/history/{name}-{self.restarts}.jsonl"
        arguments = [history, self.bootstrap, str(self.shape.seed + self.restarts), str(self.delay_factor)]
        arguments += [it.argument() for it in CLIENTS if name == (DISPOSABLE if it.is_disposable else it.library)]
        with (self.directory / f"{name}.log").open("ab") as log:
            return subprocess.Popen(program + arguments, stdin=subprocess.PIPE, stdout=log, stderr=log)

    def replace_disposable(self) -> None:
        """Sends their process SIGKILL, and starts another."""
        with self.processes[DISPOSABLE] as process:
            if (status := process.poll()) is not None:
                self.record(Crash(DISPOSABLE, f"ended with status {status}"))
            process.kill()
        self.restarts += 1
        self.processes[DISPOSABLE] = self.start(DISPOSABLE)

    def stop(self, *names: str) -> None:
        """Each client finishes what it has begun."""
        stopping = {name: self.processes[name] for name in names}
        for process in stopping.values():
            assert process.stdin
            process.stdin.close()
        for name, process in stopping.items():
            try:
                if status := process.wait(STOP_SECONDS):
                    self.record(Crash(name, f"ended with status {status}"))
            except subprocess.TimeoutExpired:
                self.record(Crash(name, f"did not stop within {STOP_SECONDS} s"))
                process.kill()

    def kill(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()
