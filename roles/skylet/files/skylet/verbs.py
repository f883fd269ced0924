"""Everything that can be asked of skylet, by name. Imports are lazy, since each call is a new process."""

from __future__ import annotations

import importlib
from typing import Any

from .errors import SkyletError

# function(call: rpc.Call) -> dict
VERBS = {
    "spec_read": "stored_spec:read",
    "spec_write": "stored_spec:write",
    "steps_check": "steps:check",
    "steps_log": "steps:read_log",
    "steps_start": "steps:start",
    "steps_wait": "steps:wait",
}

# function(layout, arguments) -> exit status; started with Layout.program
PROGRAMS = {
    "steps": "steps:work",
}

# subclasses of steps.Step
STEPS: dict[str, str] = {}


def load(table: dict[str, str], name: str) -> Any:
    if name not in table:
        raise SkyletError(f"this node's skylet does not know `{name}`. Launch again to upgrade it.", "unknown")
    module, attribute = table[name].split(":")
    return getattr(importlib.import_module(f".{module}", __package__), attribute)
