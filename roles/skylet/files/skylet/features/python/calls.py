"""What the controller asks in order to supply a node that has no route to an index, or to know what it has."""

from __future__ import annotations

import json
import zlib
from typing import Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...host import system
from ...host.runtime import Runtime
from ...protocol.core import ErrorKind
from ...steps import system_packages
from ...steps.step import last_applied, steps_are_running
from ..files.sync import ledger_of
from . import choice, uv
from .reads import Reads
from .step import PackagesStep
from .tools import Tools


def _step(call: Call[dict[str, Any]]) -> PackagesStep:
    return PackagesStep(call.layout, "packages", call.args["settings"])


def reach(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Whether the node reaches its `index`, and which `uv` wheel it must be sent, if any."""
    step = _step(call)
    was_busy = steps_are_running(call.layout)
    if step.is_current() and not was_busy and not Runtime(call.layout).environment.get("after_setup"):
        return {"index": True, "uv": None}
    if step.hints.get("settle"):
        system_packages.wait_for_boot(step)
    tools = Tools(call.layout, step.hints)
    found = uv.search(tools.wheel, tools.fetcher(tools.index), step.hints.get("public_index"))
    has_uv = (found.reachable and found.candidates) or uv.adopt_installed(tools.cache, tools.wheel)
    return {
        "index": found.reachable,
        "uv": None if has_uv else tools.wheel._asdict(),
        # Either may yet give the node a route or an index.
        "unsettled": was_busy or (system.is_booting() and not system.is_local(call.layout)),
    }


def needed(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """The `requirements` to install, and the `interpreter` they are for. `needs` says why that is not known yet."""
    step = _step(call)
    builder = step.builder()
    settings = {**step.settings, **builder.reads.checked_lines()}
    tools, facts = builder.tools, builder.reusable(Runtime(call.layout).environment)
    try:
        if facts is None and (existing := choice.choose_existing(tools, settings)):
            facts = existing.base
    except SkyletError as error:
        if error.kind != ErrorKind.NO_PYTHON:
            raise
        return {"needs": "setup"}
    if facts is None:
        if not uv.adopt_installed(tools.cache, tools.wheel) and not any(tools.sent_uv.glob("uv-*.whl")):
            return {"needs": "uv"}
        facts = choice.as_if_empty(choice.choose(tools, settings).base)
    lines = {"requirements": choice.requirements(facts, settings), "constraints": settings["constraints"]}
    return {"needs": None, "interpreter": facts, **lines}


def outdated(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """The `paths` that the installed packages came from, and that the files with these `digests` would change.

    If it takes manifests to tell, it names the targets that it `needs`, and is called again with them as the payload.
    """
    layout, settings = call.layout, (last_applied(call.layout, "packages") or {}).get("settings")
    present = Reads(layout, settings).digests if settings else {}
    changed = [name for name, new in call.args["digests"].items() if present and ledger_of(layout, name).digest != new]
    if not changed or not settings:
        return {"paths": []}
    if not call.payload:
        return {"needs": changed}
    coming = Reads(layout, settings, json.loads(zlib.decompress(call.payload))).digests
    return {"paths": [path for path, digest in coming.items() if present.get(path) != digest]}


def applied_inputs(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """What this node last had from the controller's files, for a controller that does not have them."""
    return {name: (last_applied(call.layout, name) or {}).get("settings") for name in ("packages", "setup")}
