"""A run in which little happened would pass every other check, and so it fails this one."""

from collections import Counter
from collections.abc import Iterator

from torture.checker.anomaly import Anomaly, Kind
from torture.checker.deliveries import Deliveries
from torture.checker.index import HistoryIndex
from torture.history import Calm, Committed, DeadLetter, Fault, Follow, Offsets, Poll, Replica
from torture.workload import (
    CLIENTS,
    COMPACTED,
    DELIVERY_COUNT_LIMIT,
    EXPIRING,
    LOCK_SECONDS,
    REPLICATION_FACTOR,
    SHARE_KILL,
    TOPICS,
    clients,
    groups,
    partitions,
)

LIBRARY_OF = {client.name: client.library for client in CLIENTS}

# How often something was done, and how often it must be.
Counts = dict[str, tuple[int, int]]


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    yield from (Anomaly(Kind.TOO_LITTLE, it) for it in shortfalls(of_run(indexed)))


def of_run(indexed: HistoryIndex) -> Counts:
    return of_clients(indexed) | of_share_group(indexed) | of_cluster(indexed)


def shortfalls(counts: Counts) -> list[str]:
    return [f"{what}: {done}, but {needed} are needed" for what, (done, needed) in counts.items() if done < needed]


def of_clients(indexed: HistoryIndex) -> Counts:
    acks = Counter(indexed.sends[value].client for value in indexed.acks)
    polled = Counter(poll.client for poll in indexed.all(Poll) for _ in poll.records)
    commits = Counter(it.client for it in indexed.all(Committed))
    follows = Counter(LIBRARY_OF[it.client] for it in indexed.all(Follow))
    ends = Counter((indexed.begins[it].protocol, indexed.intents[it]) for it in indexed.ended)
    counts = {f"writes of {it.name}": (acks[it.name], 200) for it in clients("producer")}
    counts |= {f"reads of {it.name}": (polled[it.name], 100) for it in clients("member")}
    counts |= {f"commits of {it.name}": (commits[it.name], 5) for it in clients("member")}
    counts |= {f"signs of {it} at a follower": (follows[it], 1) for it in sorted(set(LIBRARY_OF.values()))}
    for protocol in (1, 2):
        counts[f"commits under transaction version {protocol}"] = ends[protocol, "commit"], 10
        counts[f"aborts under transaction version {protocol}"] = ends[protocol, "abort"], 2
    return counts


def of_share_group(indexed: HistoryIndex) -> Counts:
    deliveries = Deliveries(indexed)
    confirmed = Counter(it.type for it in deliveries.all() if it.is_confirmed())
    stalled = [it for it in deliveries.all() if it.type and it.acknowledged - it.delivered > LOCK_SECONDS]
    exhausted = [it for it in indexed.all(DeadLetter) if it.delivery_count >= DELIVERY_COUNT_LIMIT]
    return {
        "confirmed acceptances": (confirmed["accept"], 200),
        "confirmed releases": (confirmed["release"], 5),
        "confirmed rejections": (confirmed["reject"], 1),
        "locks known to have been held": (sum(len(deliveries.locks(it)) for it in deliveries.of_record), 100),
        "records kept beyond their locks": (len(stalled), 1),
        "dead letters out of attempts": (len(exhausted), 1),
        "kills of share consumers": (sum(it.name == SHARE_KILL for it in indexed.all(Fault)), 1),
    }


def of_cluster(indexed: HistoryIndex) -> Counts:
    compared = [it for it in partitions(*TOPICS) if len(indexed.replicas.get(it, [])) >= REPLICATION_FACTOR]
    finals = {it.group for it in indexed.all(Offsets) if it.is_final}
    return {
        "faults": (sum(it.name != SHARE_KILL for it in indexed.all(Fault)), 1),
        "acknowledgements without an offset": (len(indexed.acks) - len(indexed.acknowledgements), 0),
        "healings of the whole cluster": (len(indexed.all(Calm)), 1),
        "partitions whose replicas were compared": (len(compared), len(partitions(*TOPICS))),
        "groups whose last offsets were read": (len(finals), len(groups("member") + groups("transactor"))),
    } | of_cleanup(indexed.all(Replica))


def of_cleanup(replicas: list[Replica]) -> Counts:
    expired = [it for it in replicas if it.partition in partitions(EXPIRING) and it.start > 0]
    compacted = [it for it in replicas if it.partition in partitions(COMPACTED) and it.removed > 0]
    return {"replicas cut by retention": (len(expired), 1), "replicas compacted": (len(compacted), 1)}
