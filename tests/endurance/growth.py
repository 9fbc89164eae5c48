"""Whether a series of readings has levelled off."""

from collections.abc import Sequence
from statistics import median

# What the last quarter may have over the second. A line that rises steadily from zero has 133% over it.
GROWTH_MAX = 0.1


def quarters(readings: Sequence[int]) -> list[float]:
    """The median of each, since cleanup makes a sawtooth."""
    return [median(readings[len(readings) * n // 4 : len(readings) * (n + 1) // 4]) for n in range(4)]


def has_levelled(readings: Sequence[int]) -> bool:
    """The first quarter is for caches to fill, and for the first things to expire."""
    _, second, _, last = quarters(readings)
    return last <= second * (1 + GROWTH_MAX)
