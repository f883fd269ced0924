"""Short paths for Unix sockets, whose names hold about 100 bytes however deep the user's home is."""

from __future__ import annotations

import hashlib
import os
import stat
from pathlib import Path

from .errors import MusterError

# Not TMPDIR: that may be long, and processes with different values must still meet here.
SHORT_ROOT = Path("/tmp")


def socket_root() -> Path:
    """Returns this user's private folder for sockets, and makes it if needed.

    Raises MusterError if it cannot be made or is not private, since anyone can create names in /tmp.
    """
    root = SHORT_ROOT / f"muster-{os.getuid()}"
    try:
        root.mkdir(mode=0o700)
    except FileExistsError:
        found = root.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise MusterError(f"{root} must be a folder that only you can open. Remove it and run again.") from None
    except OSError as error:
        raise MusterError(f"Cannot create {root} for sockets: {error.strerror}. Make {SHORT_ROOT} writable.") from None
    return root


def short_name(*parts: object) -> str:
    """A short digest of the parts, for use as a file name."""
    return hashlib.sha256(repr([str(part) for part in parts]).encode()).hexdigest()[:12]
