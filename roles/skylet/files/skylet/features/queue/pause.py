"""Pending jobs wait for the next `start`, so that a node which is started only to be read does not begin them."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ...base.layout import Layout, read_json, write_json
from .records import Queue, jobs_folder


def _path(layout: Layout) -> Path:
    return jobs_folder(layout) / "paused.json"


def pause(layout: Layout, queue: Queue) -> None:
    """Keeps the jobs that are pending now from starting."""
    with suppress(OSError):
        write_json(_path(layout), queue.get(None).id)


def resume(layout: Layout) -> None:
    """Lets pending jobs start again."""
    _path(layout).unlink(missing_ok=True)


def is_paused(layout: Layout, queue: Queue) -> bool:
    """Says whether pending jobs must wait. A new job ends the pause too."""
    newest = read_json(_path(layout))
    return newest is not None and newest == queue.get(None).id
