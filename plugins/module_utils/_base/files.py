"""Files that a kill at any moment leaves whole, and disks that fill up."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_NEARLY_FULL_SHARE = 0.1
_NEARLY_FULL_BYTES = 1 << 30


def write_atomically(path: Path, content: str | bytes | Iterator[bytes], mode: int = 0o600) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".writing-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            content = content.encode() if isinstance(content, str) else content
            file.writelines([content] if isinstance(content, bytes) else content)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_if_different(path: Path, content: str) -> None:
    if not path.is_file() or path.read_bytes() != content.encode():
        write_atomically(path, content)


def is_nearly_full(folder: Path, more: int = 0) -> bool:
    """Whether `more` bytes of logs would take from the room that is left for outputs. Nodes go by the same measure."""
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    return usage.free - more < min(usage.total * _NEARLY_FULL_SHARE, _NEARLY_FULL_BYTES)


def unwritable(error: OSError) -> str:
    """The warning for a log or a cache. It names no file, so that Ansible shows it once however many fail."""
    return (
        f"Logs and caches cannot be written on this machine: {error.strerror}. The command goes on without them. "
        "Make room in the state folder, or set MUSTER_STATE_DIR."
    )
