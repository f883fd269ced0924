"""The verbs through which a controller saves a node's outputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..base.call import Call
from ..base.config import check_membership
from ..base.errors import SkyletError
from ..base.layout import Layout
from ..features import managed, workspace
from ..features.autostop.policy import load_policy
from ..features.files import buckets
from ..features.outputs import declared, files
from ..features.outputs.upload import upload as upload_source
from ..features.queue.activity import busy
from ..host import leases, node

LEASE_SECONDS = 3600


def declare(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """`outputs` are pairs of a source and its bucket, or None."""
    declared.declare(call.layout, [declared.Output(*pair) for pair in call.args["outputs"]])
    policy = load_policy(call.layout)
    return {"power_off_deletes": policy.down and not policy.can_keep_disk}


def survey(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """What a save has to cover here. It changes nothing, and is quick."""
    layout = call.layout
    check_membership(layout, call.args["cluster"])
    is_busy = busy(layout) is not None
    return {
        "declared": declared.load(layout),
        "unflushed": buckets.unsaved(layout),
        "busy": is_busy,
        "kept_clusters": managed.kept_clusters(layout),
        "in_use": is_busy or bool(leases.current(layout)),
    }


def prepare(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """After a stop, brings back the container and the mounts. What fails here shows when the files are read."""
    with _holding_off_autostop(call.layout), suppress(SkyletError):
        workspace.restore(call.layout)
    return {}


def list_files(call: Call[dict[str, Any]]) -> dict[str, Any]:
    layout = call.layout
    listing = files.list_source(layout, call.args["source"])
    return {**listing, "name": node.describe(layout).name, "origin": files.origin(layout)}


def read(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """The bytes of `pieces` (path, offset, size), and then the `hashes` of files (path, size)."""
    with _holding_off_autostop(call.layout):
        result, call.reply_payload = files.ask_reader(
            call.layout, {key: call.args[key] for key in ("pieces", "hashes")}
        )
    return result


def note_fetched(call: Call[dict[str, Any]]) -> dict[str, Any]:
    files.record_saved(call.layout, call.args["files"], files.ON_A_CONTROLLER)
    return {}


def upload(call: Call[dict[str, Any]]) -> dict[str, Any]:
    with _holding_off_autostop(call.layout):
        return upload_source(call.layout, **call.args)


def flush(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Returns once what was written to mounted buckets has arrived there."""
    buckets.flush(call.layout, call.args["timeout"])
    return {}


@contextmanager
def _holding_off_autostop(layout: Layout) -> Iterator[None]:
    """On a full disk, the fetch goes on without."""
    name = f"a fetch ({os.getpid()})"
    with suppress(OSError):
        leases.take(layout, name, LEASE_SECONDS)
    try:
        yield
    finally:
        with suppress(OSError):
            leases.take(layout, name, 0)
