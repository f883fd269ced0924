"""A job's output on the head: `output.log`, and for a job on several nodes each rank's own bytes as well."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from ...base import logfile
from ...host import pruning

LONGEST_LINE = 1 << 16
PARTIAL_LINE_WAIT = 2.0
LOST = b"muster: some output was lost here, since the disk was full.\n"


def log_path(folder: Path, rank: int | None = None) -> Path:
    return folder / ("output.log" if rank is None else f"rank-{rank}.log")


def append(path: Path, data: bytes) -> None:
    """Appends to a log within its bounds. It never raises, so the job goes on whatever becomes of its output."""
    if not data:
        return
    with suppress(OSError):
        if lacks_its_end(path) and _write(path, b"\n" + LOST) == len(LOST) + 1:
            _loss_marker(path).unlink()
    written = _write(path, data)
    if written < len(data):
        with suppress(OSError):
            logfile.prune(path, pruning.SMALL_LOG, logfile.DISK_FULL)
        if written + _write(path, data[written:]) < len(data):
            with suppress(OSError):
                _loss_marker(path).touch()


def _write(path: Path, data: bytes) -> int:
    """A job can print faster than the daemon looks, so the bounds are kept here too."""
    written = 0
    with suppress(OSError):
        written, held = logfile.append(path, data)
        if held > (limit := pruning.limit_on_disk(path, pruning.job_log_limit(), held)):
            logfile.prune(path, int(limit * pruning.KEPT_SHARE), logfile.TOO_LARGE)
        elif held > 4 * pruning.SMALL_LOG and pruning.is_nearly_full(path):
            logfile.prune(path, pruning.SMALL_LOG, logfile.DISK_FULL)
    return written


def lacks_its_end(path: Path) -> bool:
    """Whether output was lost to a disk that has had no room since, not even for saying so."""
    return _loss_marker(path).exists()


def _loss_marker(path: Path) -> Path:
    """An empty file needs no free block."""
    return path.with_suffix(".lost")


def note(folder: Path, message: str) -> None:
    """Adds a line of our own to the job's output."""
    path = log_path(folder)
    size = logfile.size_of(path)
    gap = "" if not size or logfile.read(path, size - 1, 1)[0].endswith(b"\n") else "\n"
    append(path, f"{gap}muster: {message}\n".encode(errors="replace"))


class RankWriter:
    """Adds one rank's output to the shared log in whole, prefixed lines, so that ranks never split each other's."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.own, self.shared = log_path(folder, rank), log_path(folder)
        self.prefix = f"(rank {rank}) ".encode()
        self.partial = b""
        self.partial_since = 0.0

    def write(self, data: bytes) -> None:
        append(self.own, data)
        fresh = not self.partial
        *lines, self.partial = (self.partial + data).split(b"\n")
        if lines or fresh:
            self.partial_since = time.monotonic()
        self._share(lines)
        if len(self.partial) > LONGEST_LINE:
            self.flush()

    def flush_if_stale(self) -> None:
        if time.monotonic() - self.partial_since > PARTIAL_LINE_WAIT:
            self.flush()

    def flush(self) -> None:
        if self.partial:
            self._share([self.partial])
            self.partial = b""

    def _share(self, lines: list[bytes]) -> None:
        # Of a progress bar, only the latest drawing is kept.
        shown = (line.rstrip(b"\r").rpartition(b"\r")[2] for line in lines)
        append(self.shared, b"".join(self.prefix + line + b"\n" for line in shown))
