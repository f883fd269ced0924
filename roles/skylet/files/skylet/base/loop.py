"""The daemon's log, and its repeated duties."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

AFTER_AN_ERROR = 2.0


def log(message: str) -> None:
    """Writes a line with the time to the daemon's log. Never raises."""
    with suppress(OSError):
        os.write(2, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n".encode(errors="replace"))


def log_exception() -> None:
    """Logs the exception that is being handled, with its traceback."""
    import traceback  # costly, and most processes never need it

    log(traceback.format_exc())


class Loop:
    """A thread that calls `tick` again and again, also after an error. `tick` returns the seconds until it is next
    due.
    """

    def __init__(self, tick: Callable[[], float]) -> None:
        self.tick = tick
        self.error: str | None = None
        self._due = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def wake(self) -> None:
        self._due.set()

    def _run(self) -> None:
        while True:
            self._due.clear()
            try:
                pause, self.error = self.tick(), None
            except Exception as error:
                if repr(error) != self.error:
                    log_exception()
                pause, self.error = AFTER_AN_ERROR, repr(error)
            self._due.wait(pause)
