"""Copies the listed files of an output into a bucket. rclone checks each object's hash, and S3 shows none in part."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout
from ...host import system
from ...host.runtime import Runtime
from ..files.buckets import TRANSFER, rclone, remote
from .files import ask_reader, list_source, record_saved

File = dict[str, Any]
# rclone writes a control character as its symbol, so it cannot be told of a name that has a symbol or its escape.
_AS_SYMBOLS = {**{code: 0x2400 + code for code in range(32)}, 0x7F: 0x2421}
_RESERVED = frozenset(map(chr, [*_AS_SYMBOLS.values(), 0x201B]))


def upload(layout: Layout, source: str, target: str, only_unsaved: bool = False, restore: bool = False) -> File:
    """Sends what has changed since it last went to `target`, so that an object which someone edited there stays.

    With `only_unsaved`, what has no copy anywhere. With `restore`, also what the bucket no longer has.
    """
    listing = list_source(layout, source)
    due = [file for file in listing["files"] if not (file["saved_to"] if only_unsaved else target in file["saved_to"])]
    what = f"save {source} to {target}"
    sent = _send(layout, listing["folder"], due, target, what, "--checksum")
    record_saved(layout, ((file["path"], file["stamp"]) for file in sent), target)
    if restore:
        earlier = [file for file in listing["files"] if target in file["saved_to"]]
        _send(layout, listing["folder"], earlier, target, what, "--ignore-existing")
    if left := sorted({file["name"] for file in due} - {file["name"] for file in sent}):
        raise SkyletError(f"cannot {what}: rclone does not find {left[0]!r}. If it is still there, rename it.")
    return {"sent": len(sent)}


def _send(layout: Layout, folder: str, files: Sequence[File], target: str, what: str, option: str) -> list[File]:
    runtime = Runtime(layout)
    container = runtime.container
    if not container:
        return _copy(layout, Path(folder), files, target, what, option)
    # The host sees only some of a container's folders, and cannot follow its links.
    on_host = container.host_path(Path(folder))
    hidden = [file for file in files if not on_host or file["linked"]]
    names = {file["name"] for file in hidden}
    as_root = container.uid != os.geteuid() and os.geteuid() != 0 and system.can_be_root()
    seen = [file for file in files if file["name"] not in names]
    sent = _copy(layout, on_host, seen, target, what, option, as_root) if on_host else []
    if hidden:
        (layout.root / "outgoing").mkdir(exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=layout.root / "outgoing"))
        try:
            runtime.share(staging)
            ask_reader(layout, {"copy_into": str(staging), "files": [[file["path"], file["name"]] for file in hidden]})
            sent += _copy(layout, staging, hidden, target, what, option)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return sent


def _copy(
    layout: Layout, folder: Path, files: Sequence[File], target: str, what: str, option: str, as_root: bool = False
) -> list[File]:
    """Returns those that rclone found: it passes over the others in silence."""
    named = {
        os.fsencode(file["name"].translate(_AS_SYMBOLS)): file for file in files if not _RESERVED & {*file["name"]}
    }
    if not named:
        return []
    # In memory, since the disk may be full.
    with open(os.memfd_create("outputs"), "wb") as names:
        names.write(b"".join(name + b"\n" for name in named))
        names.flush()
        chosen = ["--copy-links", "--no-traverse", f"--files-from-raw=/proc/{os.getpid()}/fd/{names.fileno()}"]
        found = rclone(layout, ["lsf", str(folder), "--recursive", "--files-only", *chosen], what, as_root)
        # Of a log that grows, it then takes what is there when it begins.
        options = [option, "--local-no-check-updated", *chosen, *TRANSFER]
        rclone(layout, ["copy", str(folder), remote(target), *options], what, as_root)
    return [named[name] for name in found.split(b"\n") if name in named]
