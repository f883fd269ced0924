"""The cloud's time, which tests can push forward or stop."""

import threading
import time
from datetime import datetime, timezone


class Clock:
    """Follows real time, plus whatever was skipped. Give `monotonic` and `sleep` to the code under test."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running_since: float | None = time.monotonic()
        self.restart()

    def restart(self) -> None:
        """Back to zero. A frozen clock stays frozen."""
        self._epoch = int(time.time())  # EC2 tells whole seconds, and where one ends must not depend on chance.
        self._skipped = self.slept = 0.0
        if self._running_since is not None:
            self._running_since = time.monotonic()

    def monotonic(self) -> float:
        since = self._running_since
        return self._skipped + (0.0 if since is None else time.monotonic() - since)

    def date(self, moment: float | None = None) -> datetime:
        return datetime.fromtimestamp(self._epoch + (self.monotonic() if moment is None else moment), timezone.utc)

    def advance(self, seconds: float) -> None:
        with self._lock:
            self._skipped += seconds

    def sleep(self, seconds: float) -> None:
        """Returns at once, with the time gone by. `slept` adds up what was asked for."""
        with self._lock:
            self._skipped += seconds
            self.slept += seconds

    def freeze(self) -> None:
        """From now on only `advance` and `sleep` move the clock, so the machine's speed cannot change a result."""
        with self._lock:
            self._skipped, self._running_since = self.monotonic(), None

    def thaw(self) -> None:
        with self._lock:
            self._skipped, self._running_since = self.monotonic(), time.monotonic()

    def spend(self, seconds: float) -> None:
        """Takes that long: really, unless the clock is frozen."""
        if self._running_since is None:
            self.advance(seconds)
        elif seconds > 0:
            time.sleep(seconds)
