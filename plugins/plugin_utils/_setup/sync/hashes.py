"""Content hashes of local files, remembered between runs so that an unchanged file is read once."""

from __future__ import annotations

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from ....module_utils._base.files import write_atomically
from ..once import key_of

FORMAT = 1
# A file written this recently could be written again with no change to its timestamps.
_SETTLE_NS = 2 * 10**9


def hash_file(path: str) -> str:
    """Returns the SHA-256 of a file."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class HashCache:
    """The hashes of one source's files, by device, inode, size and times."""

    def __init__(self, state_dir: Path, source: str) -> None:
        self._file = state_dir / "hashes" / f"{key_of(source)}.json"
        self._known = _load(self._file)
        self._seen: dict[str, str] = {}
        self._settled_before = time.time_ns() - _SETTLE_NS

    def hash_of(self, path: str, status: os.stat_result) -> str:
        """Returns a file's SHA-256, which is computed only if its status has changed."""
        key = f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        content = self._known.get(key) or hash_file(path)
        if status.st_ctime_ns < self._settled_before:
            self._seen[key] = content
        return content

    def save(self) -> None:
        """Stores the hashes that were asked for, and drops the others."""
        if self._seen != self._known:
            with suppress(OSError):  # only time is lost without it
                write_atomically(self._file, json.dumps({"format": FORMAT, "hashes": self._seen}))


def _load(file: Path) -> dict[str, str]:
    """A cache that cannot be used counts as empty."""
    try:
        stored = json.loads(file.read_bytes())
        return dict(stored["hashes"]) if stored["format"] == FORMAT else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}
