"""The options of the modules managed_job and managed_job_info, as the variables that their playbooks read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

WHICH = {
    "provider": {"type": "str"},
    "controller": {"type": "raw"},
    "id": {"type": "int"},
    "name": {"type": "str"},
    "all": {"type": "bool", "default": False},
}
MANAGED_JOB = {
    **WHICH,
    "state": {"type": "str", "choices": ["submitted", "cancelled"], "default": "submitted"},
    "file": {"type": "path"},
    "spec": {"type": "raw"},
    "secrets": {"type": "dict"},
    "idempotency_key": {"type": "str", "no_log": False},
    "wait": {"type": "bool", "default": True},
}
_RENAMED = {"id": "job_id", "name": "job_name"}
_NOT_VARIABLES = ("state", "idempotency_key", "wait")


def as_variables(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {_RENAMED.get(name, name): value for name, value in options.items() if name not in _NOT_VARIABLES}
    given["detach"] = not options.get("wait", True)
    return {f"muster_{name}": value for name, value in given.items() if value is not None}
