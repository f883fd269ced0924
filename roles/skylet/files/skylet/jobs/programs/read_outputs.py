"""Lists or reads what a job wrote. It runs where the job does, so it sees the same paths with the same rights.

A request comes in as JSON. A line of JSON goes out, and then the bytes that were asked for. Every kind of target is
saved from this listing, so these are the only rules for patterns, links and special files.
"""

from __future__ import annotations

import errno
import fnmatch
import hashlib
import json
import os
import shutil
import stat
import sys
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...protocol.outputs import OutputFile, OutputListing, OutputsReadRequest, OutputsReadResult

ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
BLOCK = 1 << 20


def split_pattern(source: str) -> tuple[str, list[str]]:
    """Returns the folder that names start from, and what is left to match. An existing path is no pattern."""
    parts = PurePath(source).parts
    wild = [index for index, part in enumerate(parts) if set(part) & set("*?[")]
    while wild and os.path.lexists(PurePath(*parts[: wild[0] + 1])):
        del wild[0]
    return (str(PurePath(*parts[: wild[0]])), list(parts[wild[0] :])) if wild else (source, [])


class Listing:
    """Walks one output. `skipped` entries hold no data. `missed` ones may, and cannot be saved."""

    def __init__(self, source: str) -> None:
        start, self.pattern = split_pattern(os.path.expanduser(source))
        self.files: list[OutputFile] = []
        self.skipped: list[str] = []
        self.missed: list[str] = []
        self.node_folder = os.path.realpath(os.environ["MUSTER_NODE_DIR"])
        if os.path.isdir(start):
            self.folder = os.path.realpath(start)
            self._enter(self.folder, "", self._with_empty_matches({0}), ())
        else:
            self.folder = os.path.realpath(os.path.dirname(start) or ".")
            name = os.path.basename(start)
            self._visit(os.path.join(self.folder, name), name, {0}, ())

    def _with_empty_matches(self, places: set[int]) -> set[int]:
        """`places` says how much of the pattern a path may have used up. `**` can match no folder at all."""
        for place, part in enumerate(self.pattern):
            if place in places and part == "**":
                places.add(place + 1)
        return places

    def _advance(self, places: set[int], name: str) -> set[int]:
        stay = {place for place in places if self.pattern[place:] == [] or self.pattern[place] == "**"}
        return self._with_empty_matches(
            stay | {place + 1 for place in places - stay if fnmatch.fnmatchcase(name, self.pattern[place])}
        )

    def _enter(self, folder: str, prefix: str, places: set[int], above: tuple[str, ...]) -> None:
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            self._note_error(prefix or ".", error)
            return
        for name in names:
            # Names of this form are our own unfinished transfers and earlier copies.
            if not name.startswith(".muster-") and (left := self._advance(places, name)):
                self._visit(os.path.join(folder, name), prefix + name, left, (*above, folder))

    def _visit(self, path: str, name: str, places: set[int], above: tuple[str, ...]) -> None:
        is_wanted, is_link = len(self.pattern) in places, os.path.islink(path)
        path = os.path.realpath(path) if is_link else path
        try:
            found = os.stat(path)
        except OSError as error:
            if is_wanted and is_link and error.errno in ABSENT:
                self.skipped.append(f"{name} (a broken link)")
            self._note_error(name, error)
            return
        if stat.S_ISDIR(found.st_mode):
            self._visit_folder(path, name, places, above)
        elif not is_wanted:
            return
        elif not stat.S_ISREG(found.st_mode):
            self.skipped.append(f"{name} (a special file)")
        elif not os.access(path, os.R_OK):
            self.missed.append(f"{name} (Permission denied)")
        else:
            self.files.append(_describe(name, os.path.join(self.folder, name), path, found))

    def _visit_folder(self, path: str, name: str, places: set[int], above: tuple[str, ...]) -> None:
        if path == self.node_folder:  # it holds the token and the secrets
            return
        if path in above:
            self.skipped.append(f"{name} (a link to a folder that it is in)")
        elif not PurePath(self.folder).is_relative_to(path):
            self._enter(path, f"{name}/", places, above)
        elif len(self.pattern) in places:
            self.missed.append(f"{name} (a link to {path}, which holds the output and everything around it)")

    def _note_error(self, name: str, error: OSError) -> None:
        if error.errno not in ABSENT:
            self.missed.append(f"{name} ({error.strerror})")


def _describe(name: str, path: str, real_path: str, found: os.stat_result) -> OutputFile:
    # No program can set the last time, so a rewrite shows even if it keeps the size and the date.
    stamp = f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
    return {
        "name": name,
        "path": path,
        "linked": path != real_path,
        "size": found.st_size,
        "modified": found.st_mtime_ns,
        "executable": bool(found.st_mode & stat.S_IXUSR),
        "stamp": stamp if path == real_path else f"{stamp}:{real_path}",
        "saved_to": [],  # skylet, which keeps that record, fills it in
    }


def read_piece(path: str, offset: int, size: int) -> bytes:
    """Returns part of a file, or less if the file has gone or shrunk."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        return b""


def hash_of(path: str, size: int) -> str | None:
    """Returns the SHA-256 of the first `size` bytes, so that a growing log can be checked; None if it has fewer."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while size and (block := file.read(min(size, BLOCK))):
                digest.update(block)
                size -= len(block)
    except FileNotFoundError:
        return None
    return None if size else digest.hexdigest()


def copy_into(folder: str, files: list[list[str]]) -> None:
    """Copies files, given as paths and names, so that the host's login user can read and delete the copies."""
    os.umask(0)
    for path, name in files:
        copy = os.path.join(folder, name)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copyfile(path, copy)
        found = os.stat(path)
        os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))


def list_source(source: str) -> OutputListing:
    """Lists the files that an output's path or pattern names."""
    listing = Listing(source)
    return {"folder": listing.folder, "files": listing.files, "skipped": listing.skipped, "missed": listing.missed}


def read_pieces(request: OutputsReadRequest) -> tuple[OutputsReadResult, list[bytes]]:
    """Reads the pieces, and then takes the hashes."""
    pieces = [read_piece(*piece) for piece in request["pieces"]]
    return {"sizes": list(map(len, pieces)), "hashes": [hash_of(*each) for each in request["hashes"]]}, pieces


def main() -> None:
    request = json.load(sys.stdin)
    pieces: list[bytes] = []
    try:
        if "source" in request:
            line = json.dumps(list_source(request["source"]))
        elif "copy_into" in request:
            copy_into(request["copy_into"], request["files"])
            line = "{}"
        else:
            result, pieces = read_pieces(request)
            line = json.dumps(result)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
    sys.stdout.buffer.writelines([line.encode(), b"\n", *pieces])


if __name__ == "__main__":
    main()
