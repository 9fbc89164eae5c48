"""A seed's plan is the same each time, is complete, and keeps to the fault model."""

from itertools import islice

from torture.runner.faults import FAULTS, Scope
from torture.runner.plan import SHORT, Round, rounds


def one_deck(seed: int) -> list[Round]:
    return list(islice(rounds(seed, list(FAULTS)), len(FAULTS)))


def test_the_seed_decides() -> None:
    assert one_deck(1) == one_deck(1) != one_deck(2)


def test_every_fault_has_its_turn() -> None:
    assert {name for each in one_deck(1) for name in each.faults} == set(FAULTS)


def test_no_round_touches_processes_or_data_twice() -> None:
    for each in [*SHORT, *(it for seed in range(100) for it in one_deck(seed))]:
        assert all(FAULTS[name].scope is Scope.ENVIRONMENT for name in each.faults[:-1])
