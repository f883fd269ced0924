"""Work on the control machine that all nodes of a run share. Each node's task is a process of its own."""

from __future__ import annotations

import fcntl
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ...module_utils._base.files import write_atomically

T = TypeVar("T")


def key_of(value: object) -> str:
    """Returns a short digest of a value that can be written as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def exclusively(lock: Path) -> Iterator[None]:
    """Holds a lock on a file, against other processes and threads."""
    lock.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def once(scratch: Path, key: object, compute: Callable[[], T]) -> T:
    """Returns the value for `key`. The first caller computes it, and the others wait. It must survive JSON."""
    file = scratch / f"once-{key_of(key)}.json"
    with exclusively(file.with_suffix(".lock")):
        if not file.exists():
            write_atomically(file, json.dumps(compute()))
    value: T = json.loads(file.read_bytes())
    return value
