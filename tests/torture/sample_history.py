"""A history without anomalies, for the checker's tests to spoil."""

from collections import defaultdict
from typing import Literal, TypeVar

from torture.checker.index import HistoryIndex
from torture.history import (
    Ack,
    Acknowledge,
    Assign,
    Begin,
    Calm,
    Commit,
    Committed,
    Confirm,
    DeadLetter,
    Deliver,
    End,
    Ended,
    Event,
    Fail,
    Fault,
    Follow,
    Heal,
    Offsets,
    Poll,
    Replica,
    Send,
    Start,
)
from torture.workload import (
    COMPACTED,
    DELIVERY_COUNT_LIMIT,
    EXPIRING,
    LOCK_SECONDS,
    OUTPUT,
    PARTITIONS,
    PLAIN,
    SHARE_KILL,
    SHARED,
    TOPICS,
    Client,
    clients,
    groups,
    partitions,
)

E = TypeVar("E", bound=Event)
KEYS = 4
EXPIRED = 10


class Sample:
    """It plays a broker that makes no mistake. `close` records its last state."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.now = 0.0
        self.logs: dict[str, list[tuple[int, Send]]] = defaultdict(list)
        self.ends: dict[str, int] = defaultdict(int)
        self.offsets: dict[str, dict[str, int]] = defaultdict(dict)
        self.leader_epoch = 0
        # The leader epoch in which each value was stored, and its latest offset.
        self.epochs: dict[str, int] = {}
        self.positions: dict[str, int] = {}
        # The partitions and offsets that the share group has dealt with.
        self.shared: set[tuple[str, int]] = set()
        self.add(Start("run --seed 7", wall_clock=3600))
        self.work()
        self.add(Fault("kill", "node 2"))
        self.add(Heal("kill"))
        self.add(Fault(SHARE_KILL, "two of them"))
        self.add(Heal(SHARE_KILL))
        self.now += 60
        self.add(Calm())
        self.work()

    def add(self, event: E) -> E:
        self.now += 0.001
        event.time = self.now
        self.events.append(event)
        return event

    def all(self, kind: type[E]) -> list[E]:
        return HistoryIndex(self.events).all(kind)

    def replicas(self, partition: str) -> list[Replica]:
        return HistoryIndex(self.events).replicas[partition]

    def work(self) -> None:
        for client in clients("producer"):
            for partition in partitions(PLAIN, COMPACTED, EXPIRING) * 12:
                self.store(self.send(client.name, partition))
        for client in clients("transactor"):
            for _ in range(PARTITIONS):
                self.transact(client, "abort")
                self.transact(client, "commit")
        for number, client in enumerate(clients("member")):
            self.add(Follow(client.name))
            for partition in partitions(*TOPICS)[number // 2 :: 2]:
                self.consume(client, partition)
        self.share()

    def send(self, client: str, partition: str, transaction: str | None = None, source: str | None = None) -> Send:
        key, value = str(self.ends[partition] % KEYS), f"value#{len(self.events)}"
        return self.add(Send(client, partition, key, value, False, transaction, source))

    def store(self, send: Send, counts: bool = True, is_acknowledged: bool = True) -> None:
        offset = self.ends[send.partition]
        self.ends[send.partition] += 1
        self.positions[send.value], self.epochs[send.value] = offset, self.leader_epoch
        if is_acknowledged:
            self.add(Ack(send.value, offset))
        if counts:
            self.logs[send.partition].append((offset, send))

    def transact(
        self, client: Client, intent: Literal["commit", "abort", "zombie"], succeeds: bool = True
    ) -> list[Send]:
        """Writes to each partition of the output topic, and copies every input that is left."""
        name = f"transaction-{len(self.events)}"
        self.add(Begin(client.name, name, client.name, 2 if client.library == "java" else 1))
        sends = [self.send(client.name, partition, name) for partition in partitions(OUTPUT)]
        for partition in partitions(PLAIN):
            for offset in range(self.offsets[client.group].get(partition, 0), self.ends[partition]):
                sends.append(self.send(client.name, f"{OUTPUT}-0", name, f"{partition}@{offset}"))
            if intent == "commit":
                self.offsets[client.group][partition] = self.ends[partition]
        for send in sends:
            self.store(send, counts=intent == "commit")
        self.add(End(name, intent))
        if succeeds:
            self.add(Ended(name))
        return sends

    def consume(self, client: Client, partition: str) -> None:
        position = self.offsets[client.group].get(partition, 0)
        self.add(Assign(client.name, partition))
        self.add(Poll(client.name, partition, [(at, it.value) for at, it in self.logs[partition] if at >= position]))
        commit = self.add(Commit(client.name, partition, self.ends[partition]))
        self.add(Committed(client.name))
        self.offsets[client.group][partition] = commit.offset
        self.add(Offsets(client.group, dict(self.offsets[client.group]), commit.time))

    def share(self) -> None:
        """The share group deals with every record that is left. A few are rejected, released or kept too long."""
        workers = clients("share-member")
        logs = (self.logs[partition] for partition in partitions(*SHARED))
        for offset, send in (it for log in logs for it in log if (it[1].partition, it[0]) not in self.shared):
            self.shared.add((send.partition, offset))
            self.positions[send.value] = offset
            worker = workers[offset % len(workers)].name
            if offset == 1:
                self.answer(self.deliver(worker, send), "reject")
                self.dead_letter(send, 1)
            elif offset == 2:
                for count in range(1, DELIVERY_COUNT_LIMIT + 1):
                    self.answer(self.deliver(worker, send, count), "release")
                self.dead_letter(send, DELIVERY_COUNT_LIMIT)
            else:
                deliver = self.deliver(worker, send)
                self.now += LOCK_SECONDS if (send.partition, offset) == (f"{PLAIN}-0", 3) else 0
                self.answer(deliver, "accept")

    def deliver(self, client: str, send: Send, count: int = 1) -> Deliver:
        offset, epoch = self.positions[send.value], self.epochs[send.value]
        name = f"delivery-{len(self.events)}"
        return self.add(Deliver(client, name, send.partition, [(offset, send.value, count, epoch)]))

    def answer(self, deliver: Deliver, type: str, is_confirmed: bool = True, since: float | None = None) -> None:
        self.add(Acknowledge(deliver.delivery, [type]))
        self.add((Confirm if is_confirmed else Fail)(deliver.delivery, since or deliver.time))

    def dead_letter(self, send: Send, count: int) -> DeadLetter:
        return self.add(DeadLetter(send.partition, self.positions[send.value], count, send.value.partition("#")[2]))

    def close(self) -> None:
        """Node 1 has compacted, and has expired some records. The others have not."""
        self.share()
        for partition in partitions(*TOPICS):
            for node in (1, 2, 3):
                start = EXPIRED if node == 1 and partition.startswith(EXPIRING) else 0
                records = [(at, it.key, it.value) for at, it in self.logs[partition] if at >= start]
                replica = self.add(Replica(node, partition, start, self.ends[partition], records))
                if node == 1 and partition.startswith(COMPACTED):
                    replica.records = sorted({record[1]: record for record in records}.values())
                    replica.removed = len(records) - len(replica.records)
        for group in groups("member") + groups("transactor"):
            self.add(Offsets(group, dict(self.offsets[group]), self.now, is_final=True))

    def erase(self, send: Send) -> None:
        self.logs[send.partition] = [it for it in self.logs[send.partition] if it[1] is not send]

    def reveal(self, send: Send) -> None:
        (offset,) = (ack.offset for ack in self.all(Ack) if ack.value == send.value)
        self.logs[send.partition] = sorted([*self.logs[send.partition], (offset, send)], key=lambda it: it[0])
