"""What the head asks of each node when it saves: see jobs/errands.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout
from .. import managed
from ..files import buckets
from .files import list_source
from .upload import upload

MOST_NAMED = 3


def count_files(layout: Layout, sources: list[str]) -> dict[str, Any]:
    return {source: len(list_source(layout, source)["files"]) for source in sources}


def find_unsaved(layout: Layout, sources: list[str]) -> dict[str, Any]:
    """Waits for mounted buckets, and then names all that has no copy off this node."""
    found = [f"it has the only key to the stopped cluster {name}" for name in managed.kept_clusters(layout)]
    try:
        buckets.flush(layout)
    except SkyletError:
        found.append("writes to a mounted bucket have not arrived there")
    for source in sources:
        listing = list_source(layout, source)
        names = [file["name"] for file in listing["files"] if not file["saved_to"]] + listing["missed"]
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        if names:
            found.append(f"{source} has the only copy of {', '.join(names[:MOST_NAMED])}{more}")
    return {"unsaved": found}


TASKS: dict[str, Callable[..., dict[str, Any]]] = {"count": count_files, "upload": upload, "unsaved": find_unsaved}
