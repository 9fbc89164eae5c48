"""A run in which little happened would pass every other check, and so it fails this one."""

from collections import Counter
from collections.abc import Iterator

from checker.anomaly import Anomaly, Kind
from checker.facts import Facts
from history import Calm, Committed, Fault, Follow, Offsets, Poll, Replica
from workload import CLIENTS, COMPACTED, EXPIRING, TOPICS, clients, groups, partitions

LIBRARY_OF = {client.name: client.library for client in CLIENTS}
COPIES = 3

# How often something was done, and how often it must be.
Tally = dict[str, tuple[int, int]]


def check(facts: Facts) -> Iterator[Anomaly]:
    yield from (Anomaly(Kind.TOO_LITTLE, it) for it in shortfalls(of_clients(facts) | of_cluster(facts)))


def shortfalls(tally: Tally) -> list[str]:
    return [f"{what}: {done}, but {needed} are needed" for what, (done, needed) in tally.items() if done < needed]


def of_clients(facts: Facts) -> Tally:
    acks = Counter(facts.sends[value].client for value in facts.acks)
    polled = Counter(poll.client for poll in facts.all(Poll) for _ in poll.records)
    commits = Counter(it.client for it in facts.all(Committed))
    follows = Counter(LIBRARY_OF[it.client] for it in facts.all(Follow))
    ends = Counter((facts.begins[it].protocol, facts.intents[it]) for it in facts.ended)
    tally = {f"writes of {it.name}": (acks[it.name], 200) for it in clients("producer")}
    tally |= {f"reads of {it.name}": (polled[it.name], 100) for it in clients("member")}
    tally |= {f"commits of {it.name}": (commits[it.name], 5) for it in clients("member")}
    tally |= {f"signs of {it} at a follower": (follows[it], 1) for it in sorted(set(LIBRARY_OF.values()))}
    for protocol in (1, 2):
        tally[f"commits under transaction protocol {protocol}"] = ends[protocol, "commit"], 10
        tally[f"aborts under transaction protocol {protocol}"] = ends[protocol, "abort"], 2
    return tally


def of_cluster(facts: Facts) -> Tally:
    compared = [it for it in partitions(*TOPICS) if len(facts.replicas.get(it, [])) >= COPIES]
    finals = {it.group for it in facts.all(Offsets) if it.is_final}
    return {
        "faults": (len(facts.all(Fault)), 1),
        "acknowledgements without an offset": (len(facts.acks) - len(facts.acknowledgements), 0),
        "healings of the whole cluster": (len(facts.all(Calm)), 1),
        "partitions whose replicas were compared": (len(compared), len(partitions(*TOPICS))),
        "groups whose last offsets were read": (len(finals), len(groups("member") + groups("transactor"))),
    } | of_cleanup(facts.all(Replica))


def of_cleanup(replicas: list[Replica]) -> Tally:
    expired = [it for it in replicas if it.partition in partitions(EXPIRING) and it.start > 0]
    compacted = [it for it in replicas if it.partition in partitions(COMPACTED) and it.removed > 0]
    return {"replicas cut by retention": (len(expired), 1), "replicas compacted": (len(compacted), 1)}
