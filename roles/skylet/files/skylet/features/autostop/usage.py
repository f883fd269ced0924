"""Which processes are at work, and which terminals are being typed in."""

from __future__ import annotations

import math
import os
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ...base.processes import Entry, read_file
from .clocks import uptime

# Of one core. An idle Ray actor, notebook server or TensorBoard stays well below it.
BUSY_SHARE = 0.05
# The share must also hold over this long, so that an idle helper's short bursts start no clock again.
WINDOW_SECONDS = 30
SHORTEST_INTERVAL = 1.0
# A process that waits for the network and writes down its results is at work too, if it writes this often.
WRITING_SECONDS = 90
# The kernel notes a terminal's last input only to eight seconds.
TYPING_SECONDS = 15
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_PTS_MAJOR = 136


class Reading(NamedTuple):
    at: float
    # By PID and start.
    ticks: dict[tuple[int, int], int]


class Usage:
    """Compares each reading of the process table with the earlier ones."""

    def __init__(self) -> None:
        self._readings: deque[Reading] = deque()
        # What each process had written, and when that last changed.
        self._written: dict[tuple[int, int], tuple[object, float]] = {}
        self.computing: list[Entry] = []
        self.writing: list[Entry] = []

    def read(self, entries: Iterable[Entry]) -> None:
        now = uptime()
        if self._readings and now - self._readings[-1].at < SHORTEST_INTERVAL:
            return
        by_key = {(entry.pid, entry.started): entry for entry in entries if not entry.is_kernel_thread}
        while len(self._readings) > 1 and now - self._readings[1].at >= WINDOW_SECONDS:
            self._readings.popleft()
        earlier = [self._readings[0], self._readings[-1]] if self._readings else []
        self.computing = [
            entry
            for entry in by_key.values()
            if earlier and all(_share(entry, one, now) >= BUSY_SHARE for one in earlier)
        ]
        self._readings.append(Reading(now, {key: entry.ticks for key, entry in by_key.items()}))
        self._read_writes(by_key, now)

    def _read_writes(self, entries: dict[tuple[int, int], Entry], now: float) -> None:
        before, self._written, self.writing = self._written, {}, []
        for key, entry in entries.items():
            amount = _amount_written(entry.pid)
            last_amount, changed_at = before.get(key, (amount, -math.inf))
            if amount != last_amount and now - changed_at <= WRITING_SECONDS:
                self.writing.append(entry)
            self._written[key] = (amount, changed_at if amount == last_amount else now)


def _share(entry: Entry, since: Reading, now: float) -> float:
    """Of one core since that reading, or since the process began."""
    seconds = now - max(since.at, entry.started / _TICKS_A_SECOND)
    used = entry.ticks - since.ticks.get((entry.pid, entry.started), 0)
    return used / _TICKS_A_SECOND / max(seconds, SHORTEST_INTERVAL)


def _amount_written(pid: int) -> object:
    """To files, and not to terminals or sockets. The kernel counts whole pages, so a redirected output is measured."""
    counts = read_file(f"/proc/{pid}/io").split()
    if not counts:
        return None
    with suppress(OSError):
        output = os.stat(f"/proc/{pid}/fd/1")
        if stat.S_ISREG(output.st_mode):
            return counts[11], output.st_size
    return counts[11]


def terminals_in_use(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Yields the processes of each terminal that had input lately. Output, as of a forgotten `top`, does not count."""
    by_terminal: dict[int, list[Entry]] = {}
    for entry in entries:
        if entry.terminal and os.major(entry.terminal) == _PTS_MAJOR:
            by_terminal.setdefault(entry.terminal, []).append(entry)
    for number, own in by_terminal.items():
        with suppress(OSError):
            if abs(time.time() - os.stat(f"/dev/pts/{os.minor(number)}").st_atime) < TYPING_SECONDS:
                yield own
