"""Everything that can be asked of skylet, by name. Imports are lazy, since each call is a new process."""

from __future__ import annotations

import importlib
from typing import Any

from .errors import SkyletError

# function(call: rpc.Call) -> dict
VERBS = {
    "autostop": "autostop.policy:arm",
    "configure": "configure:configure",
    "halt": "teardown:halt",
    "lease": "autostop.leases:lease",
    "ray_nodes": "ray.nodes:wait",
    "remove": "teardown:remove",
    "status": "status:status",
    "token": "configure:token",
    "job_cancel": "jobs.calls:cancel",
    "job_list": "jobs.calls:list_jobs",
    "job_log": "jobs.calls:read_log",
    "job_submit": "jobs.calls:submit",
    "outputs_read": "jobs.outputs:read",
    "outputs_upload": "jobs.outputs:upload",
    "spec_read": "stored_spec:read",
    "spec_write": "stored_spec:write",
    "steps_check": "steps:check",
    "steps_log": "steps:read_log",
    "steps_start": "steps:start",
    "steps_wait": "steps:wait",
}

# function(layout, arguments) -> exit status; started with Layout.program
PROGRAMS = {
    "daemon": "daemon:main",
    "ray": "ray.launcher:main",
    "shell": "scripts:open_shell",
    "shutdown": "teardown:shutdown",
    "errand": "jobs.errands:main",
    "job": "jobs.runner:main",
    "save-outputs": "jobs.buckets:main",
    "steps": "steps:work",
}

# subclasses of steps.Step
STEPS = {
    "ray": "ray.step:RayStep",
}


def load(table: dict[str, str], name: str) -> Any:
    if name not in table:
        raise SkyletError(f"this node's skylet does not know `{name}`. Launch again to upgrade it.", "unknown")
    module, attribute = table[name].split(":")
    return getattr(importlib.import_module(f".{module}", __package__), attribute)
