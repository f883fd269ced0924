"""Ending everything of ours on a node, and removing it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..base import processes
from ..base.call import Call
from ..base.config import check_membership, load_config
from ..base.errors import SkyletError
from ..base.layout import Layout, is_locked
from ..host import boot, service
from . import workspace
from .jobs import hooks
from .ray import temp
from .ray.supervisor import end_ray

GRACE = 5


def halt(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Ends jobs, Ray, the container and the daemon. They stay ended until `configure`, or a rented node's next boot."""
    layout = call.layout
    check_membership(layout, call.args.get("cluster"))
    changed = not layout.halted.exists() or is_locked(service.lock_path(layout))
    if not call.args.get("check"):
        halt_node(layout, "stop")
    return {"changed": changed}


def remove(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Halts, then deletes all that is ours. The workdir, mounted files and what jobs wrote stay."""
    check_membership(call.layout, call.args.get("cluster"))
    if not call.args.get("check"):
        halt_node(call.layout, "down")
        remove_node(call.layout)
    return {"changed": True}


def shutdown(layout: Layout, _arguments: list[str]) -> int:
    """The hook that the local provider runs before it stops or deletes a node."""
    try:
        halt_node(layout, "stop")
    except SkyletError as error:
        sys.stderr.write(f"{error}\n")
        return 1
    return 0


def halt_node(layout: Layout, why: str, from_daemon: bool = False) -> None:
    """Goes on past a part that fails, and then reports every failure."""
    with suppress(OSError):  # a full disk must not keep a node up
        if not layout.halted.exists():
            layout.halted.write_text(f"{why}\n{processes.boot_id()}")
    parts: list[Callable[[], None]] = [
        lambda: hooks.end_all(layout),
        lambda: end_ray(layout),
        lambda: workspace.stop(layout),
        lambda: None if from_daemon else boot.stop_unit(layout),
        lambda: _end_the_rest(layout),
    ]
    failures = []
    for part in parts:
        try:
            part()
        except Exception as error:
            failures.append(str(error))
    if failures:
        raise SkyletError(f"could not stop everything: {'; '.join(failures)}")


def halt_reason(layout: Layout) -> str | None:
    return (layout.halted.read_text().partition("\n")[0] or "stop") if layout.halted.exists() else None


def lift_halt(layout: Layout) -> bool:
    """Counts as a boot for autostop. Says whether the node was halted."""
    if not layout.halted.exists():
        return False
    layout.clocks.unlink(missing_ok=True)
    layout.halted.unlink(missing_ok=True)
    return True


def lift_halt_after_boot(layout: Layout) -> None:
    """An instance that someone starts from the cloud's console must not run without its autostop."""
    with suppress(FileNotFoundError):
        if load_config(layout).is_rented and not layout.halted.read_text().endswith(processes.boot_id()):
            lift_halt(layout)


def remove_node(layout: Layout) -> None:
    temp.remove(layout, load_config(layout))
    workspace.remove(layout)
    boot.uninstall(layout)
    os.chdir("/")
    shutil.rmtree(layout.root, ignore_errors=True)
    if layout.root.exists():
        # A container's user may have left files that the login user cannot delete.
        with suppress(OSError):
            argv = [*boot.sudo(), "rm", "-rf", "--one-file-system", "--", str(layout.root)]
            subprocess.run(argv, capture_output=True, check=False)
    if layout.root.exists():
        raise SkyletError(f"cannot delete all of {layout.root}. Delete it as root.")
    with suppress(OSError):
        layout.root.parent.rmdir()


def _end_the_rest(layout: Layout) -> None:
    survivors = processes.end_tree(layout.node_id, GRACE)
    if survivors:
        raise SkyletError(f"the processes {survivors} belong to another user, or hang in the kernel")
