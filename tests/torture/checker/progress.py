"""Nothing ends without cause, and once the faults are healed every client gets work done."""

from collections.abc import Iterator

from torture.checker.anomaly import Anomaly, Kind
from torture.checker.index import HistoryIndex
from torture.checker.polls import GROUP_OF
from torture.history import Calm, Committed, Confirm, Crash, Deliver, Poll, Stall
from torture.workload import COMPACTED, EXPIRING, PLAIN, SHARE_GROUP, SHARED, TOPICS, clients, groups, partitions


def check(indexed: HistoryIndex) -> Iterator[Anomaly]:
    yield from (Anomaly(Kind.CRASH, f"{it.who}: {it.cause}", it.time) for it in indexed.all(Crash))
    yield from (Anomaly(Kind.NO_PROGRESS, f"waited in vain: {it.awaited}", it.time) for it in indexed.all(Stall))
    for calm in indexed.all(Calm):
        yield from (Anomaly(Kind.NO_PROGRESS, f"after healing, {it}", calm.time) for it in idle(indexed, calm.time))


def idle(indexed: HistoryIndex, since: float) -> Iterator[str]:
    """What has yet to be done with records that were sent after a moment."""
    fresh = {value: send for value, send in indexed.sends.items() if send.time > since}
    written = {(send.client, send.partition) for value, send in fresh.items() if value in indexed.acks}
    for client in clients("producer"):
        if left := [it for it in partitions(PLAIN, COMPACTED, EXPIRING) if (client.name, it) not in written]:
            yield f"{client.name} has not written to {', '.join(left)}"

    done = [it for it in fresh.values() if it.transaction in indexed.ended and indexed.may_count(it)]
    committers = {send.client for send in done}
    yield from (f"{it.name} has committed no transaction" for it in clients("transactor") if it.name not in committers)
    copied = {(GROUP_OF[send.client], send.source.partition("@")[0]) for send in done if send.source}
    for group in groups("transactor"):
        if left := [it for it in partitions(PLAIN) if (group, it) not in copied]:
            yield f"{group} has not copied from {', '.join(left)}"

    polls = [it for it in indexed.all(Poll) if it.time > since and any(value in fresh for _, value in it.records)]
    read = {(GROUP_OF[poll.client], poll.partition) for poll in polls}
    for group in groups("member"):
        if left := [it for it in partitions(*TOPICS) if (group, it) not in read]:
            yield f"{group} has read nothing new from {', '.join(left)}"
    committers = {it.client for it in indexed.all(Committed) if it.time > since}
    yield from (f"{it.name} has committed no offset" for it in clients("member") if it.name not in committers)

    confirmed = {it.delivery for it in indexed.all(Confirm) if it.time > since}
    delivers = [it for it in indexed.all(Deliver) if it.delivery in confirmed]
    acknowledged = {it.partition for it in delivers if any(value in fresh for _, value, _, _ in it.records)}
    if left := [it for it in partitions(*SHARED) if it not in acknowledged]:
        yield f"{SHARE_GROUP} has acknowledged nothing new from {', '.join(left)}"
    workers = {it.client for it in delivers}
    yield from (f"{it.name} has acknowledged nothing" for it in clients("share-member") if it.name not in workers)
