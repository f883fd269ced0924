"""Lists or reads what a job wrote. It runs where the job does, so it sees the same paths with the same rights.

A request comes in as JSON. A line of JSON goes out, and then the bytes that were asked for.
"""

from __future__ import annotations

import json
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any


def paths_under(source: str) -> Iterator[tuple[str, str]]:
    """Each path with its name in the target. Links to folders are named, and not entered."""
    if os.path.isdir(source):
        for folder, folders, files in os.walk(source, onerror=_fail):
            for path in sorted(os.path.join(folder, name) for name in [*folders, *files]):
                if os.path.islink(path) or not os.path.isdir(path):
                    yield path, os.path.relpath(path, source)
    elif os.path.exists(source):
        yield source, os.path.basename(source)


def _fail(error: OSError) -> None:
    raise error


def list_files(source: str) -> dict[str, Any]:
    files, skipped = [], []
    for path, name in paths_under(source):
        found = os.stat(path) if os.path.exists(path) else None
        if found and stat.S_ISREG(found.st_mode):
            files.append([name, found.st_size, found.st_mtime_ns, bool(found.st_mode & stat.S_IXUSR)])
        else:
            skipped.append(name)
    return {"files": files, "skipped": skipped, "path": os.path.abspath(source)}


def read_piece(source: str, name: str, offset: int, size: int) -> bytes:
    with open(os.path.join(source, name) if os.path.isdir(source) else source, "rb") as file:
        file.seek(offset)
        return file.read(size)


def answer(request: dict[str, Any]) -> tuple[dict[str, Any], list[bytes]]:
    source = os.path.expanduser(request["source"])
    if "pieces" in request:
        pieces = [read_piece(source, *piece) for piece in request["pieces"]]
        return {"sizes": [len(piece) for piece in pieces]}, pieces
    return list_files(source), []


def main() -> None:
    try:
        result, pieces = answer(json.load(sys.stdin))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
    sys.stdout.buffer.writelines([json.dumps(result).encode(), b"\n", *pieces])


if __name__ == "__main__":
    main()
