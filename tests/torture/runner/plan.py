"""What a seed decides: the cluster's shape and the rounds of faults."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from torture.runner.faults import CORES, FAULTS, Scope
from torture.workload import TOPICS

VIEWS = ("cores", "nodes")


@dataclass(frozen=True)
class Shape:
    seed: int
    # Of each node.
    cores: tuple[int, ...]
    # The topics with `flush.messages=1`.
    synced: tuple[str, ...]
    # Java's `max.in.flight.requests.per.connection`.
    in_flight: int
    # `advertised.brokers`.
    view: str

    def __str__(self) -> str:
        return f"nodes with {self.cores} cores, advertising {self.view}, syncing {', '.join(self.synced) or 'no topic'}"


@dataclass(frozen=True)
class Round:
    """Its faults begin one after the other, last together for `hold` seconds, and are healed in the reverse order."""

    faults: tuple[str, ...]
    stagger: float
    hold: float
    rest: float

    def destroys_data(self) -> bool:
        return any(FAULTS[name].scope is Scope.DATA for name in self.faults)


SHORT = (
    Round(("reassign", "kill"), 0.2, 0.5, 0.5),
    Round(("partition",), 0, 4, 0.5),
    Round(("full-disk",), 0, 2, 0.5),
    Round(("wipe",), 0, 0.5, 0.5),
    Round(("move-log-dirs", "fail-disk"), 1, 2, 0.5),
    Round(("flip-segment",), 0, 0, 0.5),
    Round(("kill-all",), 0, 0, 0),
)


def shape(seed: int, nodes: int | None, in_flight: int, view: str | None) -> Shape:
    random = Random(f"{seed} shape")
    drawn = random.choice([3, 3, 4, 5])
    cores = tuple(random.choice(CORES[:2]) for _ in range(nodes or drawn))
    synced = tuple(topic for topic in TOPICS if random.randrange(4) == 0)
    return Shape(seed, cores, synced, in_flight, view or VIEWS[seed % len(VIEWS)])


def rounds(seed: int, faults: list[str]) -> Iterator[Round]:
    """Faults are drawn without replacement, so that each occurs soon. A round has at most one process fault."""
    random = Random(f"{seed} rounds")
    outer = [name for name in faults if FAULTS[name].scope is Scope.ENVIRONMENT]
    inner = [name for name in faults if name not in outer]
    while True:
        for name in random.sample(faults, len(faults)):
            together: tuple[str, ...] = (name,)
            if outer and inner and random.random() < 0.6:
                together = (name, random.choice(inner)) if name in outer else (random.choice(outer), name)
            # Some are over before any timeout, and some outlast those of nodes, members or transactions.
            holds = [0.1, 1, 4] if together[0] not in outer and name != "pause" else [0.5, 2, 4, 4, 7, 10]
            stagger, hold = random.choice([0, 0.3, 1.5, 4]), random.choice(holds) * random.uniform(0.8, 1.2)
            yield Round(together, stagger, hold, random.uniform(0.5, 3))
