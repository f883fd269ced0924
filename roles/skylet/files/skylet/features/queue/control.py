"""A job's control pipe. Its runner holds it open, so it both carries requests and shows that the runner lives."""

from __future__ import annotations

import errno
import json
import os
from contextlib import suppress
from typing import NamedTuple

from ...base.layout import Layout
from .records import job_folder

DEFAULT_GRACE = 10.0


class Ending(NamedTuple):
    """A request to end a job."""

    status: str = "cancelled"
    reason: str | None = None
    grace: float = DEFAULT_GRACE  # seconds between TERM and KILL
    keep_pending: bool = False  # a job that has not started stays in the queue


def create(layout: Layout, job_id: int) -> int:
    """The descriptor to give a new runner as its standard input."""
    folder = job_folder(layout, job_id)
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        os.mkfifo(folder / "control", 0o600)
    return os.open(folder / "control", os.O_RDWR)


def has_runner(layout: Layout, job_id: int) -> bool:
    return _write(layout, job_id, b"")


def ask_to_end(layout: Layout, job_id: int, ending: Ending) -> bool:
    """False when the job has no runner to hear it."""
    return _write(layout, job_id, json.dumps(ending).encode() + b"\n")


def receive(descriptor: int) -> Ending:
    return Ending(*json.loads(os.read(descriptor, 1 << 16).splitlines()[0]))


def _write(layout: Layout, job_id: int, message: bytes) -> bool:
    try:
        descriptor = os.open(job_folder(layout, job_id) / "control", os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return False
        raise
    try:
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(descriptor, message)
    finally:
        os.close(descriptor)
    return True
