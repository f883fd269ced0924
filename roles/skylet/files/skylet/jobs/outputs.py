"""The verbs that read a node's outputs, or upload them."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..autostop import leases
from ..errors import SkyletError
from ..layout import Layout
from ..rpc import Call
from . import node

LEASE_SECONDS = 3600


def read(call: Call) -> dict[str, Any]:
    """The `files` under `source`; with `pieces`, those parts of them."""
    with _holding_off_autostop(call.layout):
        result, call.reply_payload = _ask(call.layout, call.args)
    return result


def upload(call: Call) -> dict[str, Any]:
    with _holding_off_autostop(call.layout):
        return upload_source(call.layout, **call.args)


@contextmanager
def _holding_off_autostop(layout: Layout) -> Iterator[None]:
    """An autodown must not delete what is being fetched. On a full disk, the fetch goes on without."""
    with suppress(OSError):
        leases.take(layout, "a fetch", LEASE_SECONDS)
    try:
        yield
    finally:
        with suppress(OSError):
            leases.take(layout, "a fetch", 0)


def flush(call: Call) -> dict[str, Any]:
    """Returns once what was written to mounted buckets has arrived there."""
    from ..files import buckets

    buckets.flush(call.layout, call.args["timeout"])
    return {}


def count_files(layout: Layout, sources: list[str]) -> dict[str, Any]:
    return {source: len(_ask(layout, {"source": source})[0]["files"]) for source in sources}


def upload_source(layout: Layout, source: str, target: str) -> dict[str, Any]:
    from ..files import buckets

    buckets.upload(layout, source, target)
    return {}


def _ask(layout: Layout, request: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    argv, env, cwd = node.plain_program(layout, "read_outputs")
    done = subprocess.run(argv, env=env, cwd=cwd, input=json.dumps(request).encode(), capture_output=True, check=False)
    if done.returncode:
        raise SkyletError(f"cannot read the output {request['source']}: {done.stderr.decode(errors='replace').strip()}")
    line, _, data = done.stdout.partition(b"\n")
    return json.loads(line), data
