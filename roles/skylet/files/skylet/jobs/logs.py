"""A job's output on the head: `output.log`, and for a job on several nodes each rank's own bytes as well."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

LONGEST_LINE = 1 << 16
PARTIAL_LINE_WAIT = 2.0
BLOCK = 1 << 16


def log_path(folder: Path, rank: int | None = None) -> Path:
    return folder / ("output.log" if rank is None else f"rank-{rank}.log")


def append(path: Path, data: bytes) -> None:
    # On a full disk the output is lost, and the job goes on.
    with suppress(OSError), path.open("ab") as file:
        file.write(data)


def note(folder: Path, message: str) -> None:
    """A line of our own in the job's output."""
    path = log_path(folder)
    size = size_of(path)
    gap = "" if not size or read(path, size - 1, 1) == b"\n" else "\n"
    append(path, f"{gap}muster: {message}\n".encode(errors="replace"))


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def read(path: Path, offset: int, size: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return os.pread(file.fileno(), size, offset)
    return b""


def start_of_tail(path: Path, lines: int) -> int:
    """Where the last lines begin, found by reading backwards."""
    end = size_of(path)
    if lines <= 0:
        return end
    end -= 1  # a final newline begins no line
    while end > 0:
        start = max(end - BLOCK, 0)
        block = read(path, start, end - start)
        found = block.count(b"\n")
        if found >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - found, start
    return 0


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
