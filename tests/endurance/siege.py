"""One node under a memory cap, with ever more clients that misbehave, and one that does not."""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

import frames
import healthy
from besiegers import Crowd, half_a_frame, never_reading
from cap import Cap, memory_cap
from frames import Address, Link
from node import HOST, Node, scratch

PORT = 19092
BACKLOG, FLOOD = "backlog", "flood"
# For each core.
BACKLOG_RECORDS, BACKLOG_RECORD_BYTES = 400, 500_000
# A client's library gives a request up after 30 s.
WAIT_MAX = 30
PIPELINED = 500
NOT_ENOUGH_REPLICAS = 19


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/endurance/run siege", description=__doc__)
    for name, default, meaning in (
        ("cap", 1_000_000_000, "bytes of memory for the node and its socket buffers"),
        ("cores", 2, "the node's"),
        ("idle", 10_000, "connections that have made one request"),
        ("crowd", 1000, "connections that never read, and as many that send half a maximal frame"),
        ("producers", 1_000_000, "producer ids, each of which writes a record"),
        ("seconds", 30, "the least that each stage lasts"),
    ):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} (default: {default})")
    return parser.parse_args()


def first_fetch(broker: Address, partition: int) -> float:
    began = time.monotonic()
    with closing(Link(broker, WAIT_MAX)) as newcomer:
        if len(newcomer.call([frames.fetch(BACKLOG, partition, 0, 1)])[0]) < BACKLOG_RECORD_BYTES:
            raise RuntimeError("a new consumer has got no record")
    return time.monotonic() - began


class Siege:
    def __init__(self, options: argparse.Namespace, folder: Path, cap: Cap, stack: ExitStack) -> None:
        self.options, self.cap, self.stack, self.rounds = options, cap, stack, folder / "rounds"
        settings = {"listeners": f"PLAINTEXT://{HOST}:{PORT}", "cores": options.cores}
        self.node = Node(folder / "node", settings | {"offsets.topic.replication.factor": 1}, cap.folder)
        stack.callback(self.node.kill)
        self.node.await_ready()
        self.leaders = self.create_topics()
        with self.rounds.open("w") as rounds:
            command = ["setpriv", "--pdeathsig", "KILL", sys.executable, healthy.__file__, f"{HOST}:{PORT}"]
            self.healthy = stack.enter_context(subprocess.Popen(command, stdout=rounds))
        stack.callback(self.healthy.kill)
        while len(self.waits_since(0)) < healthy.PARTITIONS:
            time.sleep(0.2)

    def create_topics(self) -> dict[str, dict[int, Address]]:
        admin = AdminClient({"bootstrap.servers": f"{HOST}:{PORT}"})
        cores = self.options.cores
        topics = [NewTopic(healthy.TOPIC, healthy.PARTITIONS), NewTopic(BACKLOG, cores), NewTopic(FLOOD, cores)]
        for created in admin.create_topics(topics).values():
            created.result(WAIT_MAX)
        producer = Producer({"bootstrap.servers": f"{HOST}:{PORT}"})
        for number in range(cores * BACKLOG_RECORDS):
            producer.produce(BACKLOG, bytes(BACKLOG_RECORD_BYTES), partition=number % cores)
        if producer.flush(WAIT_MAX):
            raise RuntimeError("the backlog is not written")
        known = admin.list_topics(timeout=WAIT_MAX)
        brokers = {it.id: (str(it.host), it.port) for it in known.brokers.values()}
        return {
            name: {index: brokers[it.leader] for index, it in known.topics[name].partitions.items()}
            for name in (BACKLOG, FLOOD)
        }

    def waits_since(self, since: float) -> list[float]:
        self.node.expect_alive()
        if self.healthy.poll() is not None:
            raise RuntimeError("the healthy client has given up")
        rounds = [json.loads(line) for line in self.rounds.read_text().splitlines()]
        return [ended - began for began, ended in rounds if ended > since]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A stage ends with a round of the healthy client, so that no wait goes unseen, and with a newcomer."""
        began = time.monotonic()
        yield
        time.sleep(max(0, began + self.options.seconds - time.monotonic()))
        ended = time.monotonic()
        while not self.waits_since(ended):
            time.sleep(0.2)
        newcomers_wait = max(first_fetch(broker, index) for index, broker in self.leaders[BACKLOG].items())
        waits, usage, peaks = self.waits_since(began), self.node.usage(), self.cap.peaks()
        so_far = ", ".join(f"{part} {peak / 1e6:.0f} MB" for part, peak in peaks.items())
        print(f"{name}, {ended - began:.0f} s")
        print(f"  node: {usage.memory / 1e6:.0f} MB resident, {usage.descriptors} descriptors; peaks so far: {so_far}")
        middle = statistics.median(waits)
        print(f"  healthy client: {len(waits)} rounds, median {middle:.3f} s, longest {max(waits):.3f} s")
        print(f"  a new consumer's first fetch: {newcomers_wait:.3f} s", flush=True)
        if sum(peaks.values()) > self.options.cap or max(waits) > WAIT_MAX:
            raise RuntimeError("that is more memory than the cap, or a longer wait than a client has patience for")

    def run(self) -> None:
        options, brokers = self.options, list(self.leaders[FLOOD].values())
        with self.stage("quiet"):
            pass
        with self.stage(f"{options.idle} idle connections"):
            idle = [self.greet(broker) for _, broker in zip(range(options.idle), cycle(brokers))]
        with self.stage(f"and {options.crowd} that never read"):
            places = self.leaders[BACKLOG].items()
            fetching = [
                (broker, never_reading(BACKLOG, index, BACKLOG_RECORDS, fetches))
                for index, broker in places
                for fetches in (1, 20)
            ]
            crowds = [Crowd(options.crowd, fetching)]
        with self.stage(f"and {options.crowd} that send half a maximal frame"):
            crowds.append(Crowd(options.crowd, [(broker, half_a_frame) for broker in brokers]))
        with self.stage(f"and {options.producers} producer ids"):
            codes = self.flood()
        print(f"  {codes[0]} of their records are stored, and {codes[NOT_ENOUGH_REPLICAS]} are told to retry")
        with self.stage("the crowds have left"):
            for crowd in crowds:
                crowd.disperse()
            for link in idle:
                link.call([frames.api_versions()])
        print(f"The node threw out {' and '.join(str(it.thrown_out) for it in crowds)} of the crowds, and none other.")

    def greet(self, broker: Address) -> Link:
        link = self.stack.enter_context(closing(Link(broker, WAIT_MAX)))
        link.call([frames.api_versions()])
        return link

    def flood(self) -> Counter[int]:
        codes: Counter[int] = Counter()
        links = cycle([(index, self.greet(broker)) for index, broker in self.leaders[FLOOD].items()])
        while (wanted := min(PIPELINED, self.options.producers - codes.total())) > 0:
            index, link = next(links)
            ids = map(frames.producer_id_in, link.call([frames.init_producer_id()] * wanted))
            replies = link.call([frames.first_batch(FLOOD, index, it) for it in ids if it is not None])
            codes.update(frames.produce_error_in(reply, FLOOD) for reply in replies)
        if not codes[0] or codes.keys() - {0, NOT_ENOUGH_REPLICAS}:
            raise RuntimeError(f"new producers got the error codes {dict(codes)}")
        return codes


def main() -> None:
    options = parse()
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    with scratch() as folder, memory_cap(options.cap) as cap, ExitStack() as stack:
        Siege(options, folder, cap, stack).run()


if __name__ == "__main__":
    main()
