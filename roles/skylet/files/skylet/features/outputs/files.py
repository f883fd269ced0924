"""The files of an output, each with the places that have a copy of it as it is now."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json, write_json
from ...host import node
from ...host.runtime import Runtime
from ...protocol.core import ErrorKind

ON_A_CONTROLLER = "local"
NOT_FOUND = 127


def _record_path(layout: Layout) -> Path:
    """By a file's path: its stamp when it was saved, and where to."""
    return layout.root / "outputs" / "saved.json"


def origin(layout: Layout) -> str:
    """Tells this node from any other, also from an earlier one of its name. The token is written once, as it joins."""
    joined = layout.token.stat().st_mtime_ns if layout.token.exists() else 0
    return f"{node.describe(layout).name} {joined}"


def list_source(layout: Layout, source: str) -> dict[str, Any]:
    """What programs/read_outputs.py lists, with `saved_to` added to each of its `files`."""
    try:
        listing, _ = ask_reader(layout, {"source": source})
    except SkyletError as error:
        if error.kind != ErrorKind.NO_PYTHON or Runtime(layout).environment:
            raise
        # Setup never gave this container a Python, and without one no job can have run in it.
        return {"folder": "/", "files": [], "skipped": [], "missed": []}
    record = read_json(_record_path(layout), {})
    for file in listing["files"]:
        stamp, places = record.get(file["path"], (None, []))
        file["saved_to"] = places if stamp == file["stamp"] else []
    return listing


def record_saved(layout: Layout, files: Iterable[Sequence[str]], place: str) -> None:
    """`files` are paths and stamps. On a full disk they go on counting as unsaved, which loses nothing."""
    with suppress(OSError), locked(_record_path(layout).with_suffix(".lock")):
        record = read_json(_record_path(layout), {})
        for path, stamp in files:
            known, places = record.get(path, (None, []))
            record[path] = [stamp, sorted({place, *places}) if known == stamp else [place]]
        write_json(_record_path(layout), record)


def ask_reader(layout: Layout, request: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    argv, env, cwd = node.plain_program(layout, "read_outputs")
    done = subprocess.run(argv, env=env, cwd=cwd, input=json.dumps(request).encode(), capture_output=True, check=False)
    if done.returncode:
        kind = ErrorKind.NO_PYTHON if done.returncode == NOT_FOUND else ErrorKind.FAILED
        raise SkyletError(f"cannot read the outputs: {done.stderr.decode(errors='replace').strip()}", kind)
    line, _, data = done.stdout.partition(b"\n")
    return json.loads(line), data
