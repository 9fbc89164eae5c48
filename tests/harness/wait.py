"""Polling with a timeout."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough that only a hang reaches it, even on a busy machine.
TIMEOUT_SECONDS = 90
POLL_SECONDS = 0.2
PROGRESS_SECONDS = 10


class NotReady(Exception):
    """The cluster is not yet in the expected state, or has not responded. The caller may retry."""


def retry(attempt: Callable[[], T], timeout: float = TIMEOUT_SECONDS) -> T:
    """Calls `attempt` until it stops raising `NotReady`. On timeout, raises `TimeoutError` with the last reason."""
    began = reported = time.monotonic()
    while True:
        try:
            return attempt()
        except NotReady as reason:
            now = time.monotonic()
            if now > began + timeout:
                raise TimeoutError(str(reason)) from reason
            if now > reported + PROGRESS_SECONDS:
                reported = now
                print(f"          still waiting after {now - began:.0f} s: {reason}", flush=True)
        time.sleep(POLL_SECONDS)


def wait_until(condition: Callable[[], object], description: str, timeout: float = TIMEOUT_SECONDS) -> None:
    def attempt() -> None:
        if not condition():
            raise NotReady(f"expected that {description}")

    retry(attempt, timeout)
