"""Where a launch's time went: by phase with its slowest node, and as a trace that Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from ...module_utils._base.files import write_atomically
from ...module_utils._base.table import format_duration
from .._setup.spans import Span
from .result import PhaseTime

# The summary leaves out what took less than this share of the launch.
WORTH_SHOWING = 0.04


def phases(spans: Sequence[Span]) -> list[PhaseTime]:
    """Returns each phase's slowest span, in the order in which the phases began."""
    slowest: dict[str, Span] = {}
    for span in sorted(spans, key=lambda span: span.began):
        if span.phase not in slowest or span.seconds > slowest[span.phase].seconds:
            slowest[span.phase] = span
    return [
        {"phase": span.phase, "seconds": round(span.seconds, 2), "slowest_node": span.node} for span in slowest.values()
    ]


def describe(timeline: Sequence[PhaseTime], total: float) -> str:
    """Returns the total time, with the phases that took a fair share of it."""
    parts = [
        f"{entry['phase']} {format_duration(entry['seconds'])}"
        + (f" ({node})" if (node := entry["slowest_node"]) else "")
        for entry in timeline
        if entry["seconds"] >= WORTH_SHOWING * total
    ]
    return format_duration(total) + (f": {', '.join(parts)}" if parts else "")


def write_trace(spans: Sequence[Span], path: Path, on_error: Callable[[OSError], None]) -> None:
    """Writes Chrome's trace event format, with one track for the control machine and one for each node."""
    tracks = {name: number for number, name in enumerate(dict.fromkeys(span.node for span in spans), 1)}
    names = [
        {"ph": "M", "name": "process_name", "pid": number, "args": {"name": name or "control machine"}}
        for name, number in tracks.items()
    ]
    events = [
        {
            "ph": "X",
            "name": span.phase,
            "pid": tracks[span.node],
            # A node's steps overlap the control machine's calls to it, and slices on one thread must nest.
            "tid": 2 if span.on_node else 1,
            "ts": round(span.began * 1e6),
            "dur": round(span.seconds * 1e6),
        }
        for span in spans
    ]
    try:
        write_atomically(path, json.dumps({"traceEvents": [*names, *events]}))
    except OSError as error:
        on_error(error)
