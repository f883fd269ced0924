"""The bounds on a node's logs, which the daemon keeps. Nothing but logs is ever touched."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..base import logfile
from ..base.config import load_config
from ..base.layout import Layout
from .templates import log_limits

# A log that passes its limit keeps this share of it.
KEPT_SHARE = 0.125
# Of the room that a disk has for logs and outputs together.
SHARE_OF_ROOM = 0.25
# What is left of each log on a disk that is nearly full.
SMALL_LOG = 64 << 10
NEARLY_FULL_SHARE = 0.1
NEARLY_FULL_BYTES = 1 << 30
ROUND_SECONDS = 30
# After a round that could not make enough room.
RETRY_SECONDS = 5


class LogFile(NamedTuple):
    modified: float
    size: int
    path: Path


@cache
def job_log_limit() -> int:
    """Returns the limit on one log of a job, as it was when this process first wrote to one."""
    return log_limits(load_config(Layout.of_this_node())).job_log


def is_nearly_full(path: Path) -> bool:
    """Says whether the disk that holds `path` has so little room that logs must give way."""
    usage = shutil.disk_usage(path)
    return usage.free < min(usage.total * NEARLY_FULL_SHARE, NEARLY_FULL_BYTES)


def limit_on_disk(path: Path, limit: int, held: int) -> int:
    """Returns `limit`, or less on a disk so small that an output could need the room before the logs have given way."""
    return min(limit, max(int((shutil.disk_usage(path).free + held) * SHARE_OF_ROOM), 4 * SMALL_LOG))


class Pruner:
    """The daemon's duty of pruning logs: in regular rounds, and at once when the disk is nearly full."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._last_round = -math.inf
        self._left_it_full = False

    def tick(self) -> float:
        """Looks at the disk, which an output may be filling, and prunes if that is due."""
        with suppress(FileNotFoundError):  # the node is being removed
            pause = (RETRY_SECONDS if self._left_it_full else 0) if is_nearly_full(self.layout.root) else ROUND_SECONDS
            if time.monotonic() >= self._last_round + pause:
                prune_logs(self.layout)
                self._last_round, self._left_it_full = time.monotonic(), is_nearly_full(self.layout.root)
        return 1


def prune_logs(layout: Layout) -> None:
    """Brings each log, and all job logs together, within their limits. The oldest give way first."""
    limits = log_limits(load_config(layout))
    of_jobs = _oldest_first([*_matching(layout, "jobs/*/output.log", "jobs/*/rank-*.log"), *_managed_logs(layout)])
    others = _oldest_first(
        _matching(layout, "logs/*.log*", "jobs/*/runner.log", "jobs/*/placement.log", "buckets/*.log", "managed/*.log")
    )
    for log in others:
        _keep_within(log, limits.setup_log if log.path.name.startswith(layout.setup_log.name) else limits.other_log)
    held = sum(_keep_within(log, limits.job_log) for log in of_jobs)
    excess = held - limit_on_disk(layout.root, limits.all_job_logs, held)
    for log in _oldest_first(log.path for log in of_jobs) if excess > 0 else ():
        if excess > 0:
            _prune(log, max(log.size - excess, 0), logfile.ALL_TOO_LARGE)
            excess -= log.size
    for log in [*of_jobs, *others]:
        if log.size > 2 * SMALL_LOG and is_nearly_full(layout.root):
            _prune(log, SMALL_LOG, logfile.DISK_FULL)


def _keep_within(log: LogFile, limit: int) -> int:
    """Returns its size afterwards."""
    if log.size <= limit:
        return log.size
    _prune(log, int(limit * KEPT_SHARE), logfile.TOO_LARGE)
    return int(limit * KEPT_SHARE)


def _prune(log: LogFile, keep: int, why: str) -> None:
    with suppress(OSError):  # one that is gone, or root's, must not spare the others
        logfile.prune(log.path, keep, why)


def _matching(layout: Layout, *patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in layout.root.glob(pattern)]


def _managed_logs(layout: Layout) -> Iterator[Path]:
    """Of jobs that have ended, or whose writer has said that it allows for pruning. Outputs lie a level deeper."""
    for job in _matching(layout, "managed/jobs/*"):
        if (job / "prunable").exists() or not (job / "secrets.json").exists():
            yield from job.glob("kept/*.log")


def _oldest_first(paths: Iterable[Path]) -> list[LogFile]:
    found = []
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            found.append(LogFile(status.st_mtime, min(status.st_size, status.st_blocks * 512), path))
    return sorted(found)
