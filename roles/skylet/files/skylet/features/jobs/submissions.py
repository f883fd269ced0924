"""What each node keeps for one job, from before it is queued until it ends: its secrets, and a claim on its files.

The controller opens a submission on every node, the head first. The head closes it, and the workers follow.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json, write_json
from ...host import leases, node
from ...host.runtime import Runtime
from ..files import sync
from ..files.stage import ABANDONED_AFTER, submissions_folder
from ..queue.records import Queue, jobs_folder, open_queue
from . import handover

LEASE_SECONDS = 600


def folder_of(layout: Layout, key: str) -> Path:
    if not key.isalnum():
        raise SkyletError(f"{key!r} is not the name of a submission")
    return submissions_folder(layout) / key


def open_submission(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Stores `secrets`, and claims those of `files` (digests by target) that are in place. The rest are `stale`.

    `inherit` names the secrets that keep the cluster's value, and None means all. `path` is the job's own PATH.
    Calling it again shows that the controller is still at work.
    """
    layout, args = call.layout, call.args
    reply = _open_on_head(layout, args) if node.describe(layout).is_head else {}
    folder, runtime, shared = folder_of(layout, args["key"]), Runtime(layout), read_json(layout.secrets, {})
    inherited = (
        shared if args["inherit"] is None else {name: shared[name] for name in args["inherit"] if name in shared}
    )
    secrets = {**inherited, **args["secrets"]}
    stored = {
        "secrets": secrets,
        # No other value may stand in for these once the job has ended.
        "own": [name for name, value in secrets.items() if shared.get(name) != value],
        "path": args["path"],
        "full_path": runtime.search_path(args["path"]),
        "defaults": runtime.defaults(),
        "files": args["files"],
    }
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    write_json(folder / "submission.json", stored)
    runtime.share_with_jobs()
    stale = [target for target, digest in args["files"].items() if not sync.hold(layout, args["key"], target, digest)]
    return {**reply, "stale": stale, "is_empty": not (secrets or args["path"] or args["files"])}


def _open_on_head(layout: Layout, args: dict[str, Any]) -> dict[str, Any]:
    if missing := sorted(set(args["inherit"] or ()) - set(read_json(layout.secrets, {}))):
        raise SkyletError(
            f"the secret {', '.join(missing)} has no value, here or on the cluster. Export it before the command, or "
            "pass it in the mapping muster_secrets."
        )
    if args.get("lease"):
        leases.take(layout, args["lease"], LEASE_SECONDS)
    with open_queue(layout, create=True) as queue:
        state = handover.state_for(layout, args["launch"], args["files"])
        return {"state": state, "running": handover.disturbed_by(layout, queue, args["files"])}


def read_submission(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """The arguments with which to open it on a node that joins later. Empty once it is closed."""
    stored = load(call.layout, call.args["key"])
    return stored and {**{name: stored[name] for name in ("secrets", "path", "files")}, "inherit": []}


def close_submission(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """For a controller that gives up. If its job was queued after all, the submission is the job's."""
    with open_queue(call.layout) as queue:
        if not queue.by_key(call.args["key"]):
            close(call.layout, [call.args["key"]])
            sync.sweep(call.layout)
    return {}


def begin_launch(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Before a launch changes the nodes. With `wait`, it must ask again."""
    layout = call.layout
    variable_names(layout)
    with open_queue(layout) as queue:
        reply = handover.give_to_launch(layout, queue, call.args["launch"], call.args["files"], call.args["hurry"])
        return {**reply, "has_jobs": bool(queue.unfinished()), "submissions": keys(layout)}


def variable_names(layout: Layout) -> list[str]:
    """Every name that the cluster's `env` and secrets have had. A Ray that is running may still have any of them."""
    path = jobs_folder(layout) / "variable-names.json"
    with locked(path.with_suffix(".lock")):
        names = sorted({*read_json(path, []), *Runtime(layout).variables()})
        with suppress(OSError):
            write_json(path, names)
    return names


def load(layout: Layout, key: str) -> dict[str, Any]:
    return dict(read_json(folder_of(layout, key) / "submission.json", {}))


def keys(layout: Layout) -> list[str]:
    return sorted(path.name for path in submissions_folder(layout).glob("*"))


def close(layout: Layout, ended: Iterable[str]) -> None:
    """Their staged files go with the next sweep."""
    for key in ended:
        shutil.rmtree(folder_of(layout, key), ignore_errors=True)


def prune(layout: Layout, queue: Queue) -> None:
    """On the head: closes those whose job has ended, or never came."""

    def has_ended(key: str) -> bool:
        if job := queue.by_key(key):
            return job.finished
        with suppress(FileNotFoundError):
            return folder_of(layout, key).stat().st_mtime < time.time() - ABANDONED_AFTER
        return False

    close(layout, filter(has_ended, keys(layout)))
    sync.sweep(layout)
