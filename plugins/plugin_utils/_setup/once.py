"""Work on the controller that all nodes of a run share. Each node's task is a process of its own."""

from __future__ import annotations

import fcntl
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...module_utils._base.files import write_atomically


def key_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def exclusively(lock: Path) -> Iterator[None]:
    lock.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def once(scratch: Path, key: object, compute: Callable[[], Any]) -> Any:
    """The first caller computes the value, as JSON; the others wait for it."""
    file = scratch / f"once-{key_of(key)}.json"
    with exclusively(file.with_suffix(".lock")):
        if not file.exists():
            write_atomically(file, json.dumps(compute()))
    return json.loads(file.read_bytes())
