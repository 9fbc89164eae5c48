"""One node under a memory limit, with a growing number of misbehaving clients and one healthy client."""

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
from functools import partial
from itertools import cycle
from pathlib import Path

from confluent_kafka import Producer
from kio.schema.errors import ErrorCode

from endurance import healthy_client
from endurance.bad_clients import FRAME_BYTES_MAX, BadClientPool, half_a_frame, never_reading
from endurance.cgroup import MemoryCgroup, memory_cgroup
from harness import admin, requests
from harness.environment import KILL_WITH_PARENT, loopback_host, scratch_directory
from harness.node import Node
from harness.partitions import topic_of
from harness.records import first_batch
from harness.wait import NotReady, retry, wait_until
from harness.wire import Address, Connection, encode

LISTENER = Address(loopback_host(), 19092)
BACKLOG, FLOOD = "backlog", "flood"
# Per partition. Both topics have one partition per core.
BACKLOG_RECORDS, BACKLOG_RECORD_BYTES = 400, 500_000
# The default request.timeout.ms of Kafka's clients.
REQUEST_TIMEOUT_SECONDS = 30
PIPELINE_DEPTH = 500
NEWCOMER_SECONDS_MAX = 2
# What docs/memory.md allows on top of the budget: for the process, and per core for two requests that do not fit.
PROCESS_OVERHEAD, CORE_OVERHEAD = 64 << 20, FRAME_BYTES_MAX + (2 << 20)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/endurance/run overload", description=__doc__)
    for name, default, meaning in (
        ("memory-limit", 1_000_000_000, "bytes of memory for the node and its socket buffers"),
        ("cores", 2, "the node's cores"),
        ("idle", 10_000, "connections that make one request and then stay idle"),
        ("bad-clients", 1000, "connections that never read, and as many that send half of a maximum-size frame"),
        ("producers", 1_000_000, "producer ids, each of which writes one record"),
        ("seconds", 30, "minimum duration of each phase"),
    ):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} (default: {default})")
    return parser.parse_args()


def time_first_fetch(broker: Address, partition: str) -> float:
    began = time.monotonic()
    with closing(Connection(broker, REQUEST_TIMEOUT_SECONDS)) as connection:
        response = connection.call(requests.fetch(partition, 0, 1), requests.FetchResponse)
    if len(response.responses[0].partitions[0].records or b"") < BACKLOG_RECORD_BYTES:
        raise RuntimeError("a new consumer's first fetch returned no record")
    return time.monotonic() - began


def leaders_of(topic: str) -> dict[str, Address]:
    metadata = admin.metadata(LISTENER)
    leaders = {partition: leader for partition, leader in metadata.leaders.items() if topic_of(partition) == topic}
    if not leaders or not set(leaders.values()) <= metadata.brokers.keys():
        raise NotReady(f"not every partition of {topic} has a leader")
    return {partition: metadata.brokers[leader] for partition, leader in leaders.items()}


class OverloadTest:
    def __init__(self, options: argparse.Namespace, directory: Path, cgroup: MemoryCgroup, stack: ExitStack) -> None:
        self.options, self.cgroup, self.stack = options, cgroup, stack
        self.round_trips = directory / "round-trips"
        settings = {"listeners": f"PLAINTEXT://{LISTENER}", "cores": options.cores}
        settings["offsets.topic.replication.factor"] = 1
        self.node = Node(directory / "node", settings, wrapper=cgroup.wrapper())
        stack.callback(self.node.kill)
        self.node.start()
        self.node.await_ready()
        self.create_topics()
        self.leaders = {topic: retry(partial(leaders_of, topic)) for topic in (BACKLOG, FLOOD)}
        with self.round_trips.open("w") as output:
            command = [*KILL_WITH_PARENT, sys.executable, healthy_client.__file__, str(LISTENER)]
            self.healthy_client = stack.enter_context(subprocess.Popen(command, stdout=output))
        stack.callback(self.healthy_client.kill)
        wait_until(
            lambda: len(self.latencies_since(0)) >= healthy_client.PARTITIONS,
            "the healthy client has used every partition",
        )

    def create_topics(self) -> None:
        cores = self.options.cores
        for topic, partitions in {
            healthy_client.TOPIC: healthy_client.PARTITIONS,
            BACKLOG: cores,
            FLOOD: cores,
        }.items():
            retry(partial(admin.create_topic, LISTENER, topic, partitions, 1, {}))
        producer = Producer({"bootstrap.servers": str(LISTENER)})
        for number in range(cores * BACKLOG_RECORDS):
            producer.produce(BACKLOG, bytes(BACKLOG_RECORD_BYTES), partition=number % cores)
        if producer.flush(REQUEST_TIMEOUT_SECONDS):
            raise RuntimeError("timed out writing the backlog")

    def latencies_since(self, since: float) -> list[float]:
        """The durations of the healthy client's round trips that ended after `since`."""
        self.node.expect_running()
        if self.healthy_client.poll() is not None:
            raise RuntimeError("the healthy client failed")
        round_trips = [json.loads(line) for line in self.round_trips.read_text().splitlines()]
        return [ended - began for began, ended in round_trips if ended > since]

    def time_newcomers(self) -> float:
        return max(time_first_fetch(broker, partition) for partition, broker in self.leaders[BACKLOG].items())

    def peak_resident(self) -> int:
        assert self.node.process
        status = Path(f"/proc/{self.node.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Runs the block, and then checks memory and latency, including that of a new consumer."""
        began = time.monotonic()
        yield
        first_fetch = self.time_newcomers()
        while time.monotonic() < began + self.options.seconds:
            time.sleep(1)
            first_fetch = max(first_fetch, self.time_newcomers())
        ended = time.monotonic()
        # A round trip that is still in progress would otherwise not be measured.
        wait_until(lambda: self.latencies_since(ended), "the healthy client completes a round trip")
        latencies, usage, peaks = self.latencies_since(began), self.node.usage(), self.cgroup.peaks()
        so_far = ", ".join(f"{part} {peak / 1e6:.0f} MB" for part, peak in peaks.items())
        median, longest = statistics.median(latencies), max(latencies)
        print(f"{name}, {ended - began:.0f} s")
        print(f"  node: {usage.memory / 1e6:.0f} MB resident, {usage.descriptors} descriptors; peaks so far: {so_far}")
        print(f"  healthy client: {len(latencies)} round trips, median {median:.3f} s, max {longest:.3f} s")
        print(f"  a new consumer's first fetch: max {first_fetch:.3f} s")
        resident, budget = self.peak_resident(), self.options.memory_limit // 2
        overhead = PROCESS_OVERHEAD + self.options.cores * CORE_OVERHEAD
        print(f"  peak resident: {resident / 1e6:.0f} of {budget / 1e6:.0f} + {overhead / 1e6:.0f} MB", flush=True)
        if resident > budget + overhead:
            raise RuntimeError("the process exceeded its memory budget and the fixed overhead")
        if first_fetch > NEWCOMER_SECONDS_MAX:
            raise RuntimeError(f"a new consumer waited for over {NEWCOMER_SECONDS_MAX} s")
        if sum(peaks.values()) > self.options.memory_limit:
            raise RuntimeError("peak memory exceeded the limit")
        if longest > REQUEST_TIMEOUT_SECONDS:
            raise RuntimeError(f"a round trip of the healthy client took over {REQUEST_TIMEOUT_SECONDS} s")

    def run(self) -> None:
        options, brokers = self.options, list(self.leaders[FLOOD].values())
        with self.phase("baseline"):
            pass
        with self.phase(f"{options.idle} idle connections"):
            idle = [self.connect(broker) for _, broker in zip(range(options.idle), cycle(brokers))]
        with self.phase(f"plus {options.bad_clients} that never read"):
            fetchers = [
                (broker, never_reading(partition, BACKLOG_RECORDS, fetches))
                for partition, broker in self.leaders[BACKLOG].items()
                for fetches in (1, 20)
            ]
            pools = [BadClientPool(options.bad_clients, fetchers)]
        with self.phase(f"plus {options.bad_clients} that send half of a maximum-size frame"):
            pools.append(BadClientPool(options.bad_clients, [(broker, half_a_frame) for broker in brokers]))
        with self.phase(f"plus {options.producers} producer ids"):
            codes = self.produce_with_new_ids()
        print(f"  {codes[ErrorCode.none]} records stored, {codes[ErrorCode.not_enough_replicas]} got a retriable error")
        with self.phase("after the bad clients disconnect"):
            for pool in pools:
                pool.stop()
            for connection in idle:
                connection.call(requests.api_versions(), requests.ApiVersionsResponse)
        evicted = " and ".join(str(pool.evicted) for pool in pools)
        print(f"The node closed {evicted} connections of the two kinds of bad client, and no idle connection.")

    def connect(self, broker: Address) -> Connection:
        connection = self.stack.enter_context(closing(Connection(broker, REQUEST_TIMEOUT_SECONDS)))
        connection.call(requests.api_versions(), requests.ApiVersionsResponse)
        return connection

    def produce_with_new_ids(self) -> Counter[ErrorCode]:
        codes: Counter[ErrorCode] = Counter()
        connections = cycle([(partition, self.connect(broker)) for partition, broker in self.leaders[FLOOD].items()])
        init_frame = encode(requests.init_producer_id())
        while (count := min(PIPELINE_DEPTH, self.options.producers - codes.total())) > 0:
            partition, connection = next(connections)
            inits = connection.pipeline([init_frame] * count, requests.InitProducerIdResponse)
            batches = [first_batch(init.producer_id) for init in inits if init.error_code is ErrorCode.none]
            frames = [encode(requests.produce(partition, batch)) for batch in batches]
            responses = connection.pipeline(frames, requests.ProduceResponse)
            codes.update(response.responses[0].partition_responses[0].error_code for response in responses)
        if not codes[ErrorCode.none] or codes.keys() - {ErrorCode.none, ErrorCode.not_enough_replicas}:
            raise RuntimeError(f"new producers got these error codes: {dict(codes)}")
        return codes


def main() -> None:
    options = parse_arguments()
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    with scratch_directory() as directory, memory_cgroup(options.memory_limit) as cgroup, ExitStack() as stack:
        test = OverloadTest(options, directory, cgroup, stack)
        try:
            test.run()
        except OSError:
            print(f"The end of the node's log:\n{test.node.log_tail()}", file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
