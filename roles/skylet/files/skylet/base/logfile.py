"""A log whose beginning can be pruned while it is written and followed.

Pruning moves the end of the file to its start, under a first line that says how many bytes are gone. Offsets and sizes
count those bytes too, so they stay true. It needs no free space, and programs that only append need not know of it.
"""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

BLOCK = 1 << 16
TOO_LARGE = "since it had reached its limit, or its share of the disk"
ALL_TOO_LARGE = "since this node's logs had reached their limit, or their share of the disk"
DISK_FULL = "since the disk was nearly full"
_FIRST_LINE = re.compile(rb"muster: the first (\d+) bytes of this log were pruned, ([^\n]*)\n")
_LONGEST_FIRST_LINE = 200


class _Open(NamedTuple):
    descriptor: int
    pruned: int
    # Added to an offset, it gives the place in the file.
    shift: int
    size: int
    why: bytes

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self.descriptor, count, offset + self.shift)


@contextmanager
def _opened(path: Path, flags: int = os.O_RDONLY, lock: int = fcntl.LOCK_SH) -> Iterator[_Open]:
    descriptor = os.open(path, flags, 0o666)
    try:
        fcntl.flock(descriptor, lock)
        first = _FIRST_LINE.match(os.pread(descriptor, _LONGEST_FIRST_LINE, 0))
        pruned, shift, why = (int(first[1]), first.end() - int(first[1]), first[2]) if first else (0, 0, b"")
        yield _Open(descriptor, pruned, shift, os.fstat(descriptor).st_size - shift, why)
    finally:
        os.close(descriptor)


def size_of(path: Path) -> int:
    """Returns the log's size with the bytes that were pruned; zero if it does not exist."""
    with suppress(FileNotFoundError), _opened(path) as log:
        return log.size
    return 0


def read(path: Path, offset: int, count: int) -> tuple[bytes, int]:
    """Returns up to `count` bytes, and the offset to go on from. A line stands in for what has been pruned."""
    with suppress(FileNotFoundError), _opened(path) as log:
        if not count or offset >= log.size:
            return b"", offset
        start = max(offset, log.pruned)
        data = log.read(start, count)
        gap = b"muster: %d bytes of this log were pruned here, %s\n" % (start - offset, log.why)
        return (b"" if start == offset else b"\n" + gap if offset else gap) + data, start + len(data)
    return b"", offset


def start_of_tail(path: Path, lines: int) -> int:
    """Returns the offset at which the last lines begin."""
    with suppress(FileNotFoundError), _opened(path) as log:
        if lines <= 0:
            return log.size
        end = log.size - 1  # a final newline begins no line
        while end > log.pruned:
            start = max(end - BLOCK, log.pruned)
            block = log.read(start, end - start)
            found = block.count(b"\n")
            if found >= lines:
                return start + len(block.rsplit(b"\n", lines)[0]) + 1
            lines, end = lines - found, start
    return 0


def append(path: Path, data: bytes) -> tuple[int, int]:
    """Appends what the disk takes. Returns how many bytes that was, and how many the disk now holds of the log."""
    written = 0
    with _opened(path, os.O_RDWR | os.O_CREAT | os.O_APPEND) as log:
        with suppress(OSError):
            while written < len(data):
                written += os.write(log.descriptor, data[written:])
        return written, log.size - log.pruned + written


def prune(path: Path, keep: int, why: str) -> None:
    """Leaves about the last `keep` bytes, from the start of a line if one is near."""
    with _opened(path, os.O_RDWR, fcntl.LOCK_EX) as log:
        if log.size - log.pruned <= keep + _LONGEST_FIRST_LINE:
            return
        before = os.fstat(log.descriptor)
        start = log.size - keep
        start += max(log.read(start - 1, min(keep // 2, BLOCK)).find(b"\n"), 0)
        try:
            _move_to_front(log, start, why)
        except OSError:  # on some file systems, even overwriting takes space
            os.ftruncate(log.descriptor, 0)
            os.pwrite(log.descriptor, _first_line(log.size, why), 0)
        # It tells when the job last ran, and which log is the oldest.
        os.utime(log.descriptor, ns=(before.st_atime_ns, before.st_mtime_ns))


def _move_to_front(log: _Open, start: int, why: str) -> None:
    place = os.pwrite(log.descriptor, _first_line(start, why), 0)
    while block := log.read(start, 16 * BLOCK):
        moved = os.pwrite(log.descriptor, block, place)
        place, start = place + moved, start + moved
    os.ftruncate(log.descriptor, place)


def _first_line(pruned: int, why: str) -> bytes:
    return f"muster: the first {pruned} bytes of this log were pruned, {why}.\n".encode()
