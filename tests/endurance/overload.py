"""One node under a memory limit, with a growing number of misbehaving clients and one healthy client."""

import argparse
import json
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path

from confluent_kafka import Producer
from kio.schema.errors import ErrorCode

from endurance import healthy_client
from endurance.bad_clients import FRAME_BYTES_MAX, BadClientPool, half_a_frame, never_reading
from endurance.cgroup import MemoryCgroup, memory_cgroup
from endurance.options import parse_numbers
from harness import admin, requests, responses
from harness.environment import KILL_WITH_PARENT, loopback_host, raise_file_limit, scratch_directory
from harness.node import Node
from harness.partitions import topic_of
from harness.records import small_batch
from harness.wait import NotReady, retry, wait_until
from harness.wire import Address, Connection, encode

LISTENER = Address(loopback_host(), 19092)
BACKLOG, FLOOD = "backlog", "flood"
# Per partition. Both topics have one partition per core.
BACKLOG_RECORDS, BACKLOG_RECORD_BYTES = 400, 500_000
# The default request.timeout.ms of Kafka's clients.
REQUEST_TIMEOUT_SECONDS = 30
PIPELINE_DEPTH = 1000
# The minimum duration of a phase without bad clients, in which no timeout of the node has to pass.
QUIET_SECONDS = 2
NEWCOMER_SECONDS_MAX = 2
# What docs/memory.md allows on top of the budget: for the process, and per core for two requests that do not fit.
PROCESS_OVERHEAD, CORE_OVERHEAD = 64 << 20, FRAME_BYTES_MAX + (2 << 20)


def parse_arguments() -> argparse.Namespace:
    return parse_numbers(
        "overload",
        __doc__,
        ("memory-limit", 1_000_000_000, "bytes of memory for the node and its socket buffers"),
        ("cores", 2, "the node's cores"),
        ("idle", 10_000, "connections that make one request and then stay idle"),
        ("bad-clients", 1000, "connections that never read, and as many that send half of a maximum-size frame"),
        ("producers", 1_000_000, "producer ids, each of which writes one record"),
        ("seconds", 15, "minimum duration of a phase with bad clients, which the node may close after 10"),
    )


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

    def time_newcomers(self, has_ended: threading.Event) -> float:
        """Connects a consumer to each core every second, and once more at the end. Returns the longest wait."""
        longest, is_last = 0.0, False
        while not is_last:
            is_last = has_ended.wait(1)
            for partition, broker in self.leaders[BACKLOG].items():
                longest = max(longest, time_first_fetch(broker, partition))
        return longest

    def peak_resident(self) -> int:
        assert self.node.process
        status = Path(f"/proc/{self.node.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    @contextmanager
    def phase(self, name: str, seconds_min: float) -> Iterator[None]:
        """Runs the block, and then checks memory and latency, including that of a new consumer."""
        began, has_ended = time.monotonic(), threading.Event()
        with ThreadPoolExecutor() as pool:
            newcomers = pool.submit(self.time_newcomers, has_ended)
            try:
                yield
                time.sleep(max(0, began + seconds_min - time.monotonic()))
            finally:
                has_ended.set()
        first_fetch, ended = newcomers.result(), time.monotonic()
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
        with self.phase("baseline", QUIET_SECONDS):
            pass
        with self.phase(f"{options.idle} idle connections", QUIET_SECONDS):
            idle = [self.connect(broker) for _, broker in zip(range(options.idle), cycle(brokers))]
        with self.phase(f"plus {options.bad_clients} that never read", options.seconds):
            fetchers = [
                (broker, never_reading(partition, BACKLOG_RECORDS, fetches))
                for partition, broker in self.leaders[BACKLOG].items()
                for fetches in (1, 20)
            ]
            pools = [BadClientPool(options.bad_clients, fetchers)]
        with self.phase(f"plus {options.bad_clients} that send half of a maximum-size frame", options.seconds):
            pools.append(BadClientPool(options.bad_clients, [(broker, half_a_frame) for broker in brokers]))
        with self.phase(f"plus {options.producers} producer ids", options.seconds):
            codes = self.produce_with_new_ids()
        print(f"  {codes[ErrorCode.none]} records stored, {codes[ErrorCode.not_enough_replicas]} got a retriable error")
        with self.phase("after the bad clients disconnect", QUIET_SECONDS):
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
        init_frame, placeholder = encode(requests.init_producer_id()), small_batch(0)
        while (count := min(PIPELINE_DEPTH, self.options.producers - codes.total())) > 0:
            partition, connection = next(connections)
            inits = map(responses.init_producer_id, connection.exchange([init_frame] * count))
            template = encode(requests.produce(partition, placeholder))
            frames = [template.replace(placeholder, small_batch(producer)) for code, producer, _ in inits if not code]
            codes.update(ErrorCode(code) for it in connection.exchange(frames) for _, code, _ in responses.produce(it))
        if not codes[ErrorCode.none] or codes.keys() - {ErrorCode.none, ErrorCode.not_enough_replicas}:
            raise RuntimeError(f"new producers got these error codes: {dict(codes)}")
        return codes


def main() -> None:
    options = parse_arguments()
    raise_file_limit()
    with scratch_directory() as directory, memory_cgroup(options.memory_limit) as cgroup, ExitStack() as stack:
        test = OverloadTest(options, directory, cgroup, stack)
        try:
            test.run()
        except OSError:
            print(f"The end of the node's log:\n{test.node.log_tail()}", file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
