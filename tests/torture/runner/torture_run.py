"""The course of a run: setting up, the rounds of faults, recovery, and reading what is left."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random

from harness import admin
from harness.wait import NotReady
from torture.checker import coverage, progress, shares
from torture.checker.deliveries import Deliveries
from torture.checker.index import HistoryIndex
from torture.history import Calm, Fault, Heal, Offsets, Reader, Recorder, Replica, Start
from torture.runner import network, scan
from torture.runner.brokers import IDLE_BALANCER, Broker
from torture.runner.clients import DISPOSABLE, LIBRARIES, Clients
from torture.runner.cluster import Stalled, TortureCluster
from torture.runner.faults import FAULTS
from torture.runner.plan import Round, Shape
from torture.workload import (
    DEAD_LETTER_SETTINGS,
    DEAD_LETTERS,
    PARTITIONS,
    REPLICATION_FACTOR,
    SHARE_GROUP,
    SHARE_GROUP_SETTINGS,
    SHARE_KILL,
    TOPICS,
    groups,
    partitions,
)

# The disposable share consumers are killed in the first round, and then in one of so many.
ROUNDS_PER_SHARE_KILL = 4


class Trial:
    def __init__(self, directory: Path, command: str, broker: Broker, shape: Shape) -> None:
        self.directory, self.broker, self.shape = directory, broker, shape
        (directory / "history").mkdir()
        self.history = Reader(directory / "history")
        self.record = Recorder(directory / "history" / "harness.jsonl")
        self.record(start := Start(command, time.time()))
        self.began = start.time
        self.cluster = TortureCluster(directory, broker, shape.cores, self.record)

    def run(self, rounds: Iterable[Round], seconds: int | None) -> None:
        with ExitStack() as stack, suppress(Stalled):
            stack.callback(self.cluster.kill)
            self.set_up()
            clients = Clients(self.directory, self.cluster.bootstrap, self.shape, self.broker.delay_factor, self.record)
            stack.callback(clients.kill)
            # A stall still leaves logs that are worth checking.
            with suppress(Stalled):
                self.cluster.await_(partial(self.expect_work, self.began))
                self.await_balancer()
                self.torture(clients, rounds, seconds)
                self.recover()
            clients.stop(*LIBRARIES)
            self.audit(clients)

    def say(self, text: str) -> None:
        print(f"{time.monotonic() - self.began:6.1f} s  {text}", flush=True)

    def set_up(self) -> None:
        self.cluster.await_(self.cluster.expect_whole)
        for topic, settings in TOPICS.items():
            more = {"delete.retention.ms": self.broker.tombstone_ms}
            more |= {"flush.messages": 1} if topic in self.shape.synced else {}
            create = partial(admin.create_topic, network.listener(1), topic, PARTITIONS, REPLICATION_FACTOR)
            self.cluster.await_(partial(create, {**settings, **more}))
        create = partial(admin.create_topic, network.listener(1), DEAD_LETTERS, PARTITIONS, REPLICATION_FACTOR)
        self.cluster.await_(partial(create, DEAD_LETTER_SETTINGS))
        self.cluster.await_(partial(admin.set_group_settings, network.listener(1), SHARE_GROUP, SHARE_GROUP_SETTINGS))
        self.cluster.await_(self.cluster.expect_whole)

    def expect_work(self, since: float) -> None:
        indexed = HistoryIndex(self.history.read())
        if undone := [*progress.idle(indexed, since), *coverage.shortfalls(coverage.of_clients(indexed))]:
            # Each look costs CPU time that the clients need.
            time.sleep(0.5)
            raise NotReady("; ".join(undone))

    def await_balancer(self) -> None:
        """Unbalances the cluster, so that the faults begin with the balancer at work."""
        if self.broker.has_cores_setting:
            self.cluster.await_(self.cluster.lead_all_from_one_core)
            self.cluster.await_(partial(self.cluster.expect_balancer_moves, self.cluster.balancer_moves() + 1))

    def torture(self, clients: Clients, rounds: Iterable[Round], seconds: int | None) -> None:
        began = time.monotonic()
        for number, each in enumerate(rounds):
            if seconds and time.monotonic() - began > seconds:
                break
            if each.destroys_data():
                self.cluster.await_(self.cluster.expect_repaired)
            with ExitStack() as in_force:
                for name in each.faults:
                    in_force.enter_context(self.fault(name, Random(f"{self.shape.seed} {number} {name}")))
                    time.sleep(each.hold if name == each.faults[-1] else each.stagger)
                if number % ROUNDS_PER_SHARE_KILL == 0:
                    self.record(Fault(SHARE_KILL, "the process of the disposable ones"))
                    clients.replace_disposable()
                    self.record(Heal(SHARE_KILL))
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
        self.cluster.await_(self.cluster.expect_repaired)
        self.cluster.await_(partial(self.expect_work, calm.time))
        self.say("every client has made progress")
        if self.broker.has_cores_setting:
            self.cluster.await_(partial(admin.set_cluster_defaults, network.listener(1), IDLE_BALANCER))
            self.say(f"the balancer has made {self.cluster.balancer_moves()} moves")

    def audit(self, clients: Clients) -> None:
        """The disposable share consumers finish the group's records, and the other topics grow until they stop."""
        for replica in self.cluster.await_(self.read_workload):
            self.record(replica)
        with suppress(Stalled):
            self.cluster.await_(self.expect_share_group_done)
        clients.stop(DISPOSABLE)
        for replica in self.cluster.await_(partial(self.read_replicas, of_workload=False)):
            self.record(replica)
        for letter in self.cluster.await_(lambda: scan.dead_letters(self.cluster.expect_whole())):
            self.record(letter)
        for group in groups("member") + groups("transactor"):
            since = time.monotonic()
            offsets = self.cluster.await_(partial(admin.stable_offsets, network.listener(1), group))
            absent = dict.fromkeys(partitions(*TOPICS), -1)
            self.record(Offsets(group, absent | offsets, since, is_final=True))
        self.say("every replica is read")

    def expect_share_group_done(self) -> None:
        indexed, letters = HistoryIndex(self.history.read()), scan.dead_letters(self.cluster.expect_whole())
        if left := list(shares.check_outcomes(indexed, Deliveries(indexed), letters)):
            time.sleep(0.3)
            raise NotReady(f"{SHARE_GROUP} has {len(left)} records left: {left[0].description}")

    def read_workload(self) -> list[Replica]:
        """Cleanup takes its time."""
        replicas = self.read_replicas(of_workload=True)
        if undone := coverage.shortfalls(coverage.of_cleanup(replicas)):
            raise NotReady("; ".join(undone))
        return replicas

    def read_replicas(self, of_workload: bool) -> list[Replica]:
        """Those of the clients' topics, or of all others. Followers learn of the last commits a moment later."""
        metadata = self.cluster.expect_whole()
        replicas = []
        for partition, brokers in metadata.replicas.items():
            if (partition in partitions(*TOPICS)) != of_workload:
                continue
            copies = [scan.read(metadata, it, partition) for it in brokers]
            if len(ends := {it.end for it in copies}) > 1:
                raise NotReady(f"the replicas of {partition} end at {sorted(ends)}")
            replicas += copies
        return replicas

    def close(self, keeps_data: bool) -> None:
        for node in self.cluster.all_nodes():
            for index, disk in enumerate(node.disks):
                disk.unmount(node.directory / f"data-{index}" if keeps_data else None)
