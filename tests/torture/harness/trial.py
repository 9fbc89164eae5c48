"""The course of a run: setting up, the rounds of faults, recovery, and reading what is left."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random

from checker import effort, progress
from checker.facts import Facts
from harness import admin, scan
from harness.brokers import Broker
from harness.clients import Clients
from harness.cluster import Cluster, Stalled
from harness.faults import FAULTS
from harness.plan import Round, Shape
from harness.wire import NotYet
from history import Calm, Fault, Heal, Offsets, Reader, Recorder, Replica, Start
from workload import TOPICS, groups, partitions


class Trial:
    def __init__(self, folder: Path, command: str, broker: Broker, shape: Shape) -> None:
        self.folder, self.broker, self.shape = folder, broker, shape
        (folder / "history").mkdir()
        self.history = Reader(folder / "history")
        self.record = Recorder(folder / "history" / "harness.jsonl")
        self.record(start := Start(command, time.time()))
        self.began = start.time
        self.cluster = Cluster(folder, broker, shape.cores, self.record)

    def run(self, rounds: Iterable[Round], seconds: int | None) -> None:
        with ExitStack() as stack, suppress(Stalled):
            stack.callback(self.cluster.kill)
            self.set_up()
            clients = Clients(self.folder, self.cluster.bootstrap, self.shape, self.broker.slowness, self.record)
            stack.callback(clients.kill)
            # A stall still leaves logs that are worth checking.
            with suppress(Stalled):
                self.cluster.await_(partial(self.expect_work, self.began))
                self.torture(rounds, seconds)
                self.recover()
            clients.stop()
            self.audit()

    def say(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:6.1f} s  {text}", flush=True)

    def set_up(self) -> None:
        self.cluster.await_(self.cluster.expect_whole)
        for topic, settings in TOPICS.items():
            more = {"delete.retention.ms": self.broker.tombstone_ms}
            more |= {"flush.messages": 1} if topic in self.shape.synced else {}
            self.cluster.await_(partial(admin.create_topic, 1, topic, {**settings, **more}))
        self.cluster.await_(self.cluster.expect_whole)

    def expect_work(self, since: float) -> None:
        facts = Facts(self.history.read())
        if undone := [*progress.idle(facts, since), *effort.shortfalls(effort.of_clients(facts))]:
            # Each look costs CPU time that the clients need.
            time.sleep(0.5)
            raise NotYet("; ".join(undone))

    def torture(self, rounds: Iterable[Round], seconds: int | None) -> None:
        began = time.monotonic()
        for number, each in enumerate(rounds):
            if seconds and time.monotonic() - began > seconds:
                break
            if each.destroys_data():
                self.cluster.await_(self.cluster.expect_mended)
            with ExitStack() as in_force:
                for name in each.faults:
                    in_force.enter_context(self.fault(name, Random(f"{self.shape.seed} {number} {name}")))
                    time.sleep(each.hold if name == each.faults[-1] else each.stagger)
            self.cluster.await_(self.cluster.expect_serving)
            time.sleep(each.rest)

    @contextmanager
    def fault(self, name: str, random: Random) -> Iterator[None]:
        began = time.monotonic()
        with FAULTS[name].inject(self.cluster, random) as detail:
            self.record(Fault(name, detail, time=began))
            self.say(f"{name}: {detail}")
            yield
        self.record(Heal(name))

    def recover(self) -> None:
        self.record(calm := Calm())
        self.say("all is healed")
        self.cluster.await_(self.cluster.expect_mended)
        self.cluster.await_(partial(self.expect_work, calm.time))
        self.say("every client has made progress")

    def audit(self) -> None:
        for replica in self.cluster.await_(self.read_replicas):
            self.record(replica)
        for group in groups("member") + groups("transactor"):
            since = time.monotonic()
            offsets = self.cluster.await_(partial(admin.stable_offsets, 1, group))
            absent = dict.fromkeys(partitions(*TOPICS), -1)
            self.record(Offsets(group, absent | offsets, since, is_final=True))
        self.say("every replica is read")

    def read_replicas(self) -> list[Replica]:
        """Followers learn of the last commits a moment later, and cleanup takes its time."""
        layout = self.cluster.expect_whole()
        replicas = []
        for partition, brokers in layout.replicas.items():
            copies = [scan.read(layout, it, partition) for it in brokers]
            if len(ends := {it.end for it in copies}) > 1:
                raise NotYet(f"the replicas of {partition} end at {sorted(ends)}")
            replicas += copies
        if undone := effort.shortfalls(effort.of_cleanup(replicas)):
            raise NotYet("; ".join(undone))
        return replicas

    def close(self, keeps_data: bool) -> None:
        for node in self.cluster.nodes:
            node.disk.unmount(node.home if keeps_data else None)
