"""The folder in which each rank of a running job holds a lock, on every node that runs one."""

from __future__ import annotations

from pathlib import Path

from ...base.layout import Layout, is_locked
from ...host.runtime import Runtime
from .records import jobs_folder


def running(layout: Layout) -> str | None:
    """Returns the ID of a job that has a rank on this node, if any has."""
    return next((lock.parent.name for lock in _folder(layout).glob("*/lock") if is_locked(lock)), None)


def prepare(layout: Layout) -> None:
    """Lets ranks use their folder and the secrets: in a container they may be another user."""
    folder = _folder(layout)
    folder.mkdir(parents=True, exist_ok=True)
    runtime = Runtime(layout)
    for path in filter(Path.exists, (folder, layout.secrets)):
        runtime.share(path)


def _folder(layout: Layout) -> Path:
    return jobs_folder(layout) / "ranks"
