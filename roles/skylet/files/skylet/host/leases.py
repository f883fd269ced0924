"""Work that skylet cannot see keeps the cluster busy through a lease, which expires if its holder dies."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base.call import Call
from ..base.layout import Layout, locked, read_json, write_json

LAUNCH = "launch"
RENEWAL_SECONDS = 300


def leases_path(layout: Layout) -> Path:
    return layout.root / "leases.json"


def lease(call: Call[dict[str, Any]]) -> dict[str, Any]:
    take(call.layout, call.args["name"], call.args["seconds"], bool(call.args.get("hold")))
    return {}


def take(layout: Layout, name: str, seconds: float | None, hold: bool = False) -> None:
    """Zero seconds releases it, and None keeps it until then. A `hold` also suspends max_lifetime."""
    with locked(layout.root / "leases.lock"):
        others = {other: terms for other, terms in current(layout).items() if other != name}
        until = None if seconds is None else time.time() + seconds
        write_json(leases_path(layout), others if seconds == 0 else {**others, name: {"until": until, "hold": hold}})


def renew_launch(layout: Layout) -> None:
    """A launch that is visibly at work keeps its lease, or a short timer would fire between two of its steps."""

    def runs_low() -> bool:
        until = current(layout).get(LAUNCH, {}).get("until")
        return until is not None and until - time.time() < RENEWAL_SECONDS * 0.8

    if runs_low():
        with suppress(OSError), locked(layout.root / "leases.lock"):
            if runs_low():  # and was not released meanwhile
                renewed = {"until": time.time() + RENEWAL_SECONDS, "hold": False}
                write_json(leases_path(layout), {**current(layout), LAUNCH: renewed})


def current(layout: Layout) -> dict[str, dict[str, Any]]:
    stored = read_json(leases_path(layout), {})
    return {name: terms for name, terms in stored.items() if terms["until"] is None or terms["until"] > time.time()}
