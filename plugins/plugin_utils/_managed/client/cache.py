"""The control machine's cache of each provider's job controller: its spec, and the jobs that it last listed."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ....module_utils._base.context import Context
from ....module_utils._base.errors import MusterError
from ....module_utils._base.files import write_atomically
from ..model import ManagedJobInfo, decode_job

FORMAT = 1


@dataclass
class CachedController:
    """One file of the cache. Its fields are the file's keys."""

    job_provider: str
    controller: dict[str, Any]  # its cluster file
    custom: bool  # it came from muster_controller
    jobs: list[ManagedJobInfo] = field(default_factory=list)
    seen: float | None = None  # when it listed `jobs`


def _folder(context: Context) -> Path:
    return context.state_dir / "managed"


def save(context: Context, entry: CachedController) -> None:
    """Writes the entry, unless the disk refuses."""
    with suppress(OSError):  # It is only a cache.
        write_atomically(
            _folder(context) / f"{entry.job_provider}.json", json.dumps({"format": FORMAT, **asdict(entry)})
        )


def load(context: Context, job_provider: str | None) -> CachedController | None:
    """Reads the provider's entry, or with no provider the newest. Raises MusterError for one of a newer format."""
    files = sorted(_folder(context).glob(f"{job_provider or '*'}.json"), key=lambda file: file.stat().st_mtime)
    if not files:
        return None
    try:
        stored = json.loads(files[-1].read_text())
        if stored.pop("format") <= FORMAT:
            return CachedController(**{**stored, "jobs": list(map(decode_job, stored.get("jobs", ())))})
    except (ValueError, TypeError, KeyError, AttributeError):
        context.warn(f"{files[-1]} is damaged and was ignored.")
        return None
    raise MusterError(
        f"{files[-1]} was written by a newer muster.cluster. Upgrade the collection, or delete that file."
    )
