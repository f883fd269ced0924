"""The Ray, autoscaler and autostop daemon that `ray up` or SkyPilot left on a node that is being adopted."""

from __future__ import annotations

import re
from pathlib import Path

from ..base import processes
from ..base.call import Call, handles
from ..base.errors import SkyletError
from ..protocol.node import RETIRE, RetireRequest, RetireResult

# Matched against a program's first arguments, so an editor or a grep that names these files is not taken for them.
_PYTHON = r"\S*python[\d.]* (?:-\w )*"
_MANAGER = re.compile(rf"{_PYTHON}(?:\S*/ray/autoscaler/\S*monitor\.py|sky\.skylet\.skylet)(?: |$)")
_RAY_SCRIPT = r"\S*/ray/(?:dashboard|_private)/\S+\.py|ray\.util\.client\.server"
_RAY = re.compile(rf"(?:\S*/ray/core/src/ray/\S+|{_PYTHON}(?:{_RAY_SCRIPT}))(?: |$)")
_WORKING = re.compile(r"ray::(?!IDLE|Dashboard|RuntimeEnv|Report|JobAgent|_?Stats|SPILL|RESTORE|DELETE)\S+")
GRACE_SECONDS = 10


@handles(RETIRE)
def retire(call: Call[RetireRequest]) -> RetireResult:
    """Ends them, managers first. With `check`, it only says what is there and which of its tasks are at work."""
    ours = {entry.pid for entry in processes.members(call.layout.node_id)}
    titles = {entry: _title(entry.pid) for entry in processes.read_table().values() if entry.pid not in ours}
    managers = [entry for entry, title in titles.items() if _MANAGER.match(title)]
    ray = [entry for entry, title in titles.items() if _RAY.match(title)]
    if not call.args.get("check"):
        for entries in filter(None, (managers, ray)):
            survivors = processes.end_tree(call.layout.tree("predecessor"), GRACE_SECONDS, entries)
            if survivors:
                raise SkyletError(f"the other tool's processes {survivors} could not be ended, even with sudo")
    working = sorted({found.group() for title in titles.values() if (found := _WORKING.match(title))})
    return {"managers": len(managers), "ray": len(ray), "working": working}


def _title(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
    except OSError:
        return ""
