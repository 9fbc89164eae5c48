"""The client programs, as processes that speak the command line of README.md."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from harness.environment import BUILD, JVM
from harness.wait import TIMEOUT_SECONDS

HERE = Path(__file__).parent
BOOTSTRAP = os.environ["BOOTSTRAP"]
HOST = BOOTSTRAP.rpartition(":")[0]

JAVA = [*JVM, "-cp", f"{BUILD}/java:{BUILD}/java/*"]
GO_CLIENTS = ["franz-go", "kafka-go", "sarama-1.0.0", "sarama-2.1.0", "sarama-2.8.0", "sarama-3.6.0"]
COMMANDS = {
    "java": [*JAVA, "Client"],
    "librdkafka": [sys.executable, f"{HERE}/python/client.py"],
    "kcat": [f"{HERE}/kcat/client"],
    **{name: [f"{BUILD}/go-client", name] for name in GO_CLIENTS},
}


class Record(NamedTuple):
    partition: int
    offset: int
    value: str


@dataclass
class Consumer:
    """A running `consume`."""

    process: subprocess.Popen[str]
    input: IO[str]
    output: IO[str]
    worked: list[Record]

    def pauses(self) -> Iterator[Record]:
        """Yields in each pause, and ends it when asked for the next."""
        for line in self.output:
            event, partition, offset, value = line.split()
            record = Record(int(partition), int(offset), value)
            if event == "work":
                self.worked.append(record)
            else:
                yield record
                print(file=self.input, flush=True)

    def finish(self) -> list[Record]:
        for _ in self.pauses():
            pass
        if status := self.process.wait():
            raise subprocess.CalledProcessError(status, self.process.args)
        return self.worked


def produce(client: str, topic: str, lines: Iterable[str], *, codec: str = "none", partition: int = -1) -> None:
    command = [*COMMANDS[client], "produce", BOOTSTRAP, topic, codec, str(partition)]
    subprocess.run(
        command, input="".join(f"{line}\n" for line in lines), text=True, check=True, timeout=TIMEOUT_SECONDS
    )


@contextmanager
def consumer(
    client: str,
    topic: str,
    group: str,
    count: int,
    *,
    protocol: str = "classic",
    commits: str = "auto",
    bootstrap: str = BOOTSTRAP,
) -> Iterator[Consumer]:
    """Leaving the block kills the consumer, if it still runs."""
    command = [*COMMANDS[client], "consume", bootstrap, topic, group, protocol, commits, str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            yield Consumer(process, process.stdin, process.stdout, [])
        finally:
            watchdog.cancel()
            process.kill()


class Pipeline:
    """A running `shout` or `count`."""

    def __init__(self, *arguments: str) -> None:
        # RocksDB unpacks itself at each start, and a killed JVM leaves that behind.
        self.unpacked = tempfile.TemporaryDirectory(dir=BUILD)
        self.command = [*JAVA, f"-Djava.io.tmpdir={self.unpacked.name}", "Pipeline", *arguments]
        self.paused_at: set[str] = set()
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout

    def next_pause(self) -> str:
        """Returns what it has just sent. Work that is done again after an abort goes on without a pause."""
        watchdog = threading.Timer(TIMEOUT_SECONDS, self.process.kill)
        watchdog.start()
        try:
            for sent in map(str.strip, self.output):
                if sent not in self.paused_at:
                    self.paused_at.add(sent)
                    return sent
                self.resume()
        finally:
            watchdog.cancel()
        raise subprocess.CalledProcessError(self.process.wait(), self.command)

    def resume(self) -> None:
        print(file=self.input, flush=True)

    def stop_pausing(self) -> None:
        self.input.close()

    def kill(self) -> None:
        with self.process:
            self.process.kill()

    def restart(self) -> None:
        self.kill()
        self.start()

    def close(self) -> None:
        self.kill()
        self.unpacked.cleanup()
