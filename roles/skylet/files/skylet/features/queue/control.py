"""A job's control pipe. Its runner holds it open, so it both carries requests and shows that the runner lives."""

from __future__ import annotations

import errno
import json
import os
from contextlib import suppress
from typing import NamedTuple

from ...base.layout import Layout
from ...protocol.jobs import JobStatus
from .records import job_folder

DEFAULT_GRACE = 10.0


class Ending(NamedTuple):
    """A request to end a job."""

    status: JobStatus = JobStatus.CANCELLED
    reason: str | None = None
    grace: float = DEFAULT_GRACE  # seconds between TERM and KILL
    keep_pending: bool = False  # a job that has not started stays in the queue


def create(layout: Layout, job_id: int) -> int:
    """Makes the pipe, and returns the descriptor to give a new runner as its standard input."""
    folder = job_folder(layout, job_id)
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        os.mkfifo(folder / "control", 0o600)
    return os.open(folder / "control", os.O_RDWR)


def has_runner(layout: Layout, job_id: int) -> bool:
    """Says whether a runner holds the job's pipe open."""
    return _write(layout, job_id, b"")


def ask_to_end(layout: Layout, job_id: int, ending: Ending) -> bool:
    """Sends the request to the job's runner. Returns False if the job has none."""
    return _write(layout, job_id, json.dumps(ending).encode() + b"\n")


def receive(descriptor: int) -> Ending:
    """Reads a request to end, in the runner."""
    status, *rest = json.loads(os.read(descriptor, 1 << 16).splitlines()[0])
    return Ending(JobStatus(status), *rest)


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
