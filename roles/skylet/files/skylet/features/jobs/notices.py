"""Spot interruption notices. Each spot node watches for its own, and the head keeps those of the whole cluster."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from ...base import providers
from ...base.config import load_config
from ...base.layout import Layout, read_json, write_json
from ...protocol.jobs import SpotNotice
from ...protocol.providers import SpotCheck
from ..queue.records import jobs_folder

POLL_SECONDS = 2.0
# The instance is gone two minutes after its notice, and its replacement takes its name.
LIFETIME = 300.0


def _path(layout: Layout) -> Path:
    return jobs_folder(layout) / "notices.json"


def read(layout: Layout) -> dict[str, SpotNotice]:
    """Returns the recent notices, by node name."""
    known = read_json(_path(layout), {})
    return {name: notice for name, notice in known.items() if time.time() - notice["seen"] < LIFETIME}


def record(layout: Layout, name: str, instance: str) -> None:
    """Notes that this node's instance is about to be taken, unless that is known already."""
    known = read(layout)
    if name not in known or known[name]["instance"] != instance:
        write_json(_path(layout), {**known, name: {"instance": instance, "seen": time.time()}})


def spot_check(layout: Layout) -> SpotCheck | None:
    """Returns how this node learns of its own interruption. None unless it is a spot node whose provider says how."""
    config = load_config(layout)
    find = providers.describe(config.provider).get("spot_check") if config.spot else None
    return find() if find else None


def watch(layout: Layout, check: SpotCheck) -> None:
    """Records this node's notice when it comes. Never returns."""
    while True:
        with suppress(OSError, ValueError):
            if instance := check():
                record(layout, load_config(layout).name, instance)
        time.sleep(POLL_SECONDS)
