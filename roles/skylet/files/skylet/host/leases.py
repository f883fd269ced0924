"""Work that skylet cannot see keeps the cluster busy through a lease, which expires if its holder dies."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from ..base.call import Call, handles
from ..base.layout import Layout, locked, read_json, write_json
from ..protocol.autostop import LEASE, LeaseName, LeaseRequest
from ..protocol.core import Empty

LAUNCH = LeaseName.LAUNCH
RENEWAL_SECONDS = 300


class Lease(TypedDict):
    until: float | None  # None until it is released
    hold: bool


def leases_path(layout: Layout) -> Path:
    return layout.root / "leases.json"


@handles(LEASE)
def lease(call: Call[LeaseRequest]) -> Empty:
    """Takes, renews or releases a lease."""
    take(call.layout, call.args["name"], call.args["seconds"], bool(call.args.get("hold")))
    return {}


def take(layout: Layout, name: str, seconds: float | None, hold: bool = False) -> None:
    """Takes a lease. Zero seconds releases it, and None keeps it until then. A `hold` also suspends max_lifetime."""
    with locked(layout.root / "leases.lock"):
        others = {other: terms for other, terms in current(layout).items() if other != name}
        until = None if seconds is None else time.time() + seconds
        write_json(leases_path(layout), others if seconds == 0 else {**others, name: {"until": until, "hold": hold}})


def renew_launch(layout: Layout) -> None:
    """Extends the launch's lease if it runs low, or a short timer would fire between two of the launch's steps."""

    def runs_low() -> bool:
        launch = current(layout).get(LAUNCH)
        until = launch["until"] if launch else None
        return until is not None and until - time.time() < RENEWAL_SECONDS * 0.8

    if runs_low():
        with suppress(OSError), locked(layout.root / "leases.lock"):
            if runs_low():  # and was not released meanwhile
                renewed = {"until": time.time() + RENEWAL_SECONDS, "hold": False}
                write_json(leases_path(layout), {**current(layout), LAUNCH: renewed})


def current(layout: Layout) -> dict[str, Lease]:
    """Returns the leases that have not expired, by name."""
    stored = read_json(leases_path(layout), {})
    return {name: terms for name, terms in stored.items() if terms["until"] is None or terms["until"] > time.time()}
