"""Lines for the user, and the log that each launch keeps of them."""

from __future__ import annotations

import errno
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...module_utils._base.files import is_nearly_full, unwritable
from .._setup.log_lines import printable

LOGS_KEPT = 30  # of one cluster
ALL_LOGS_KEPT = 1000
ALL_LOGS_SIZE = 2 << 30
LOG_SIZE = 64 << 20
# Up to this size a log is no threat to any disk.
SMALL_LOG = 256 << 10
# A larger one leaves this many times its own size free, for outputs.
ROOM_LEFT = 3
_CUT = "This log leaves out the progress and output from here on, {}. For the job's output, use `logs`."


class Output:
    """A log that cannot be written ends nothing."""

    def __init__(self, show: Callable[[str], None], warn: Callable[[str], None], log: Path | None = None) -> None:
        self._show = show
        self._warn = warn
        self.log = log
        self._warned: set[str] = set()
        self._is_cut = self._is_broken = False

    def say(self, text: str) -> None:
        self._show(printable(text))
        self.record_progress(text)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)
            self.record(f"warning: {text}")

    def warn_unwritable(self, error: OSError) -> None:
        self.warn(unwritable(error))

    def record_progress(self, text: str) -> None:
        """Unlike warnings and the outcome, it gives way to the bound, and to outputs that need the same disk."""
        if not self.log or self._is_cut:
            return
        size = len(text)
        with suppress(OSError):
            size += self.log.stat().st_size
        if size > LOG_SIZE:
            self._cut(f"since it has reached {LOG_SIZE >> 20} MiB")
        elif size > SMALL_LOG and is_nearly_full(self.log.parent, ROOM_LEFT * size):
            self._cut("since the disk is nearly full")
            self.warn_unwritable(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        else:
            self.record(text)

    def record(self, text: str) -> None:
        if not self.log or self._is_broken:
            return
        stamp = time.strftime("%H:%M:%S ")
        try:
            with self.log.open("a", encoding="utf-8", errors="replace") as file:
                file.write(stamp + text.replace("\n", "\n" + stamp) + "\n")
        except OSError as error:
            self._is_broken = True
            self.warn_unwritable(error)

    def _cut(self, why: str) -> None:
        self._is_cut = True
        self.record(_CUT.format(why))


def launch_logs(state_dir: Path, cluster: str) -> list[Path]:
    """Oldest first."""
    return sorted((state_dir / "logs" / cluster).glob("*.log"))


def new_launch_log(state_dir: Path, cluster: str, run_id: str) -> Path:
    """If it cannot be made, the first line for it gives the warning."""
    log = state_dir / "logs" / cluster / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{run_id[:4]}.log"
    with suppress(OSError):
        _prune(state_dir, cluster)
    with suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch(mode=0o600)
    return log


def trace_beside(log: Path) -> Path:
    return log.with_suffix(".trace.json")


def _prune(state_dir: Path, cluster: str) -> None:
    """Makes way for one more. The newest launch stays, even if the logs that `muster_down` saved for it are large."""
    for old in launch_logs(state_dir, cluster)[: -LOGS_KEPT + 1]:
        _delete(old)
    total = 0
    for place, log in enumerate(sorted(state_dir.glob("logs/*/*.log"), key=lambda path: path.name, reverse=True)):
        total += sum(path.stat().st_size for path in (log, *log.with_suffix("").glob("*")))
        if place and (place >= ALL_LOGS_KEPT - 1 or total > ALL_LOGS_SIZE):
            _delete(log)


def _delete(log: Path) -> None:
    shutil.rmtree(log.with_suffix(""), ignore_errors=True)
    trace_beside(log).unlink(missing_ok=True)
    log.unlink(missing_ok=True)
    with suppress(OSError):
        log.parent.rmdir()
