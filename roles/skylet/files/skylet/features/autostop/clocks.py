"""How long the node has been up, and idle. Both start again at each boot, and outlast a restart of the daemon."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from ...base import processes
from ...base.layout import Layout, read_json, write_json


def uptime() -> float:
    """Returns the seconds since the boot. Unlike the time of day it never jumps, and it goes on while a laptop
    sleeps.
    """
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def booted_at() -> float:
    """Returns the `uptime` at which this host started, which is zero unless the host is itself a container."""
    first = processes.read_entry(1)
    return first.started / os.sysconf("SC_CLK_TCK") if first else 0


class Clocks:
    """When the node started and since when it is idle, as values of `uptime`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        stored = read_json(layout.clocks, {})
        stored = stored if stored.get("boot") == processes.boot_id() else {}
        self.started_at: float = stored.get("started_at", uptime())
        # None while the node is busy.
        self.idle_since: float | None = stored.get("idle_since") or uptime()
        self._save()

    def idle_for(self) -> float:
        since = self.idle_since
        return 0 if since is None else uptime() - since

    def note(self, busy: bool, was_busy: bool = False) -> None:
        """Stops the idle clock while the node is busy, and starts it anew after any work."""
        before = self.idle_since
        if busy:
            self.idle_since = None
        elif was_busy or before is None:
            self.idle_since = uptime()
        if self.idle_since != before:
            self._save()

    def _save(self) -> None:
        with suppress(OSError):  # on a full disk they run in memory alone
            times = {"started_at": self.started_at, "idle_since": self.idle_since}
            write_json(self.layout.clocks, {"boot": processes.boot_id(), **times})
