"""Tells the results that a fetch wrote from the user's own files, in a target that holds both."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress

from ....module_utils._base.context import Context


def fetched_files(target: str, context: Context) -> set[str]:
    """By their real paths. One that the user has edited since is the user's."""
    root = os.path.realpath(target)
    record = context.state_dir / "fetched" / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:24]}.json"
    try:
        files = json.loads(record.read_bytes())["files"]
    except (FileNotFoundError, ValueError):
        return set()
    found = set()
    for name, (*_, size, modified) in files.items():
        with suppress(OSError):
            status = os.stat(path := os.path.join(root, name))
            if (status.st_size, status.st_mtime_ns) == (size, modified):
                found.add(path)
    return found
