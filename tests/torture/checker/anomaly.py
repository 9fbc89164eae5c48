"""What the checker can find."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    LOST_WRITE = "lost write"
    DOUBLED_WRITE = "doubled write"
    REORDERED_WRITE = "reordered write"
    UNWRITTEN_READ = "read of what nobody wrote"
    TWO_VALUES = "two values at one offset"
    ABORTED_READ = "aborted read"
    EARLY_READ = "read of an open transaction"
    TORN_TRANSACTION = "torn transaction"
    ZOMBIE_COMMIT = "commit by a fenced producer"
    INEXACT_COPY = "input not copied exactly once"
    SKIPPING_POLL = "skipping poll"
    BACKWARD_POLL = "backward poll"
    LOST_COMMIT = "lost commit"
    ABANDONED_RECORD = "abandoned record"
    TWO_LOCKS = "record locked by two consumers"
    REDELIVERY = "delivery of a finished record"
    STALE_DELIVERY = "delivery by a deposed leader"
    LOST_DEAD_LETTER = "lost dead letter"
    WRONG_DEAD_LETTER = "wrong dead letter"
    DIFFERENT_REPLICAS = "replicas differ"
    CRASH = "crash"
    NO_PROGRESS = "no progress"
    TOO_LITTLE = "too little done"


@dataclass(frozen=True)
class Anomaly:
    kind: Kind
    description: str
    # The moment around which to look for the cause.
    time: float | None = None
    # Set only if a late request that hits one of these transactions would explain it.
    transactions: tuple[str, ...] = ()
