"""The two client processes."""

import subprocess
import sys
from pathlib import Path

from harness.environment import BUILD, JVM
from torture.history import Crash, Recorder
from torture.runner.plan import Shape
from torture.workload import CLIENTS

STOP_SECONDS = 30


class Clients:
    def __init__(self, directory: Path, bootstrap: str, shape: Shape, delay_factor: int, record: Recorder) -> None:
        self.record = record
        java = [*JVM, "-Xmx1g", "-cp", f"{BUILD}/torture/java:{BUILD}/java/*"]
        java += ["-Duser.timezone=UTC", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
        java += ["-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS", f"-DinFlight={shape.in_flight}"]
        programs = {"java": [*java, "Main"], "librdkafka": [sys.executable, "-m", "torture.librdkafka"]}
        self.processes = {}
        for library, program in programs.items():
            arguments = [f"{directory}/history/{library}.jsonl", bootstrap, str(shape.seed), str(delay_factor)]
            arguments += [client.argument() for client in CLIENTS if client.library == library]
            with (directory / f"{library}.log").open("wb") as log:
                self.processes[library] = subprocess.Popen(
                    program + arguments, stdin=subprocess.PIPE, stdout=log, stderr=log
                )

    def stop(self) -> None:
        """Each client finishes what it has begun."""
        for process in self.processes.values():
            assert process.stdin
            process.stdin.close()
        for library, process in self.processes.items():
            try:
                if status := process.wait(STOP_SECONDS):
                    self.record(Crash(library, f"ended with status {status}"))
            except subprocess.TimeoutExpired:
                self.record(Crash(library, f"did not stop within {STOP_SECONDS} s"))
        self.kill()

    def kill(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()
