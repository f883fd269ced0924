"""What we put at one target, so that our files can be told from those that a job wrote or changed."""

from __future__ import annotations

import hashlib
import os
import stat
from pathlib import Path

from ...base.layout import Layout, read_json, write_json


def signature_of(path: str) -> str | None:
    """Returns the path's signature as a manifest would have it, or None when nothing is there."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(status.st_mode):
        return "l:" + os.readlink(path)
    if not stat.S_ISREG(status.st_mode):
        return "d" if stat.S_ISDIR(status.st_mode) else "special"
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return f"f:{status.st_mode & 0o777:o}:{status.st_size}:{digest.hexdigest()}"


def content(signature: str | None) -> str | None:
    """Returns a signature without its mode."""
    return "f:" + signature.split(":", 2)[2] if signature and signature.startswith("f:") else signature


def stamp_of(path: str) -> str:
    """Returns a file's size, time and inode. While they stay the same, the file need not be read again."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}"


class Ledger:
    """The stored record of one target.

    `entries` maps each path to its signature and stamp. `digest` is None from the start of a sync to its end.
    """

    def __init__(self, layout: Layout, root: Path) -> None:
        self.root = str(root)
        self.file = self.file_for(layout, root)
        stored = read_json(self.file, {})
        self.digest: str | None = stored.get("digest")
        self.entries: dict[str, list[str]] = stored.get("entries", {})
        # The sync in progress: its digest, and the files that it has yet to send.
        self.goal: str | None = stored.get("goal")
        self.awaited: dict[str, str] = stored.get("awaited", {})

    @staticmethod
    def file_for(layout: Layout, root: Path) -> Path:
        """Returns where a target's ledger is stored. Its other records have the same stem."""
        return layout.root / "files" / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}.json"

    def locate(self, path: str) -> str:
        """Returns the full path of an entry."""
        return f"{self.root}/{path}" if path else self.root

    def record(self, path: str, signature: str) -> None:
        """Notes that the path is in place with this signature."""
        self.entries[path] = [signature, stamp_of(self.locate(path)) if signature.startswith("f:") else ""]

    def save(self) -> None:
        write_json(
            self.file, {"digest": self.digest, "entries": self.entries, "goal": self.goal, "awaited": self.awaited}
        )

    def is_whole(self) -> bool:
        """Whether the last sync ended, and nothing that it brought has gone."""
        names: dict[str, set[str]] = {}
        for path in filter(None, self.entries):
            folder, __, name = path.rpartition("/")
            names.setdefault(folder, set()).add(name)
        return (
            self.digest is not None
            and _holds(self.root, None)
            and all(_holds(self.locate(folder), expected) for folder, expected in names.items())
        )


def _holds(path: str, names: set[str] | None) -> bool:
    """One listing a folder is much quicker than one stat a file."""
    try:
        if names is None:
            return bool(os.lstat(path))
        return all(os.path.lexists(f"{path}/{name}") for name in names.difference(os.listdir(path)))
    except PermissionError:
        return True  # Root's or the image's user's; a sync with changes will look.
    except OSError:
        return False
