"""Calls to skylet from a module that runs on the node itself."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ._base.errors import MusterError

MARKER = b"\n@muster-reply@"
# AnsibleModule.run_command
RunCommand = Callable[..., Any]


def call_skylet(run_command: RunCommand, verb: str, args: Mapping[str, Any]) -> tuple[dict[str, Any], bytes]:
    code = Path.home() / ".muster" / "node" / "code"
    if not (code / "current").is_dir():
        raise MusterError(
            f"There is no cluster in {Path.home()} on this host. Run this on the head, as its login user."
        )
    argv = [str(code / "python"), "-I", "-S", str(code / "current")]
    request = json.dumps({"verb": verb, "args": dict(args)})
    status, output, errors = run_command(argv, data=request, encoding=None, expand_user_and_vars=False)
    line, complete, payload = output.partition(MARKER)[2].partition(b"\n")
    if not complete:
        raise MusterError(f"skylet exited with status {status}: {errors.decode(errors='replace').strip()}")
    reply = json.loads(line)
    if "error" in reply:
        raise MusterError(reply["error"])
    return reply["result"], payload
