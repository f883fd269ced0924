"""Polling with a deadline, for tests on a machine of unknown speed."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(check: Callable[[], T], what: str, timeout: float = 120, detail: Callable[[], str] = str) -> T:
    """Returns the first true value of `check`. At the deadline it fails the test, showing `detail()`."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := check()):
        assert time.monotonic() < deadline, f"Waited {timeout:g} s for {what}.\n{detail()}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.5)
    return value
