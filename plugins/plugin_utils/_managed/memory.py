"""What this machine remembers of the controller for each provider: its spec, and the last table that it gave."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._base.files import write_atomically

FORMAT = 1


@dataclass
class Memory:
    job_provider: str
    controller: dict[str, Any]
    custom: bool  # it came from muster_controller
    jobs: list[dict[str, Any]] = field(default_factory=list)
    seen: float | None = None


def _folder(context: Context) -> Path:
    return context.state_dir / "managed"


def remember(context: Context, memory: Memory) -> None:
    with suppress(OSError):  # It is only a cache.
        write_atomically(
            _folder(context) / f"{memory.job_provider}.json", json.dumps({"format": FORMAT, **asdict(memory)})
        )


def recall(context: Context, job_provider: str | None) -> Memory | None:
    """With no provider, the one that was used last."""
    files = sorted(_folder(context).glob(f"{job_provider or '*'}.json"), key=lambda file: file.stat().st_mtime)
    if not files:
        return None
    try:
        stored = json.loads(files[-1].read_text())
        if stored.pop("format") <= FORMAT:
            return Memory(**stored)
    except (ValueError, TypeError, KeyError, AttributeError):
        context.warn(f"{files[-1]} is damaged and was ignored.")
        return None
    raise MusterError(
        f"{files[-1]} was written by a newer muster.cluster. Upgrade the collection, or delete that file."
    )
