"""Where a launch's time went: by phase with its slowest node, and as a trace that Perfetto opens."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...module_utils._base.files import write_atomically
from ...module_utils._base.table import format_duration
from .journal import TIMES, Journal

# The summary leaves out what took less than this share of the launch.
WORTH_SHOWING = 0.04


def phases(journal: Journal) -> list[dict[str, Any]]:
    """In the order in which they began."""
    slowest: dict[str, dict[str, Any]] = {}
    for span in sorted(journal.entries(TIMES), key=lambda span: float(span["began"])):
        if span["phase"] not in slowest or span["seconds"] > slowest[span["phase"]]["seconds"]:
            slowest[span["phase"]] = span
    return [
        {"phase": phase, "seconds": round(span["seconds"], 2), "slowest_node": span["node"]}
        for phase, span in slowest.items()
    ]


def describe(timeline: list[dict[str, Any]], total: float) -> str:
    parts = [
        f"{entry['phase']} {format_duration(entry['seconds'])}"
        + (f" ({node})" if (node := entry["slowest_node"]) else "")
        for entry in timeline
        if entry["seconds"] >= WORTH_SHOWING * total
    ]
    return format_duration(total) + (f": {', '.join(parts)}" if parts else "")


def write_trace(journal: Journal, path: Path) -> None:
    """Chrome's trace event format, with one track for the controller and one for each node."""
    spans = journal.entries(TIMES)
    tracks = {name: number for number, name in enumerate(dict.fromkeys(span["node"] for span in spans), 1)}
    names = [
        {"ph": "M", "name": "process_name", "pid": number, "args": {"name": name or "controller"}}
        for name, number in tracks.items()
    ]
    events = [
        {
            "ph": "X",
            "name": span["phase"],
            "pid": tracks[span["node"]],
            # A node's steps overlap the controller's calls to it, and slices on one thread must nest.
            "tid": 2 if span.get("on_node") else 1,
            "ts": round(span["began"] * 1e6),
            "dur": round(span["seconds"] * 1e6),
        }
        for span in spans
    ]
    try:
        write_atomically(path, json.dumps({"traceEvents": [*names, *events]}))
    except OSError as error:
        journal.on_unwritable(error)
