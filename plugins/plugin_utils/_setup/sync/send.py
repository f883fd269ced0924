"""Sends a node the files that it lacks, in calls of bounded size."""

from __future__ import annotations

import json
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from ....module_utils._base.context import Context
from ....module_utils._base.errors import MusterError
from ..client import NodeClient, NodeError
from ..once import key_of

CHUNK_BYTES = 16 << 20
CHUNK_FILES = 5000
CALL_PATIENCE = 1800
REPORT_EVERY = 15
LEASE_SECONDS = 300
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|disk is full")


class Piece(NamedTuple):
    path: str
    signature: str
    offset: int
    length: int


class Source(Protocol):
    @property
    def digest(self) -> str: ...

    @property
    def results(self) -> Sequence[str]: ...

    def manifest(self) -> Mapping[str, str]: ...

    def read(self, pieces: Sequence[Piece]) -> bytes: ...


def read_local(root: str, pieces: Sequence[Piece]) -> bytes:
    parts = []
    for piece in pieces:
        path = os.path.join(root, piece.path) if piece.path else root
        try:
            with open(path, "rb") as file:
                file.seek(piece.offset)
                # A file that has shrunk fails the node's hash check, which names it.
                parts.append(file.read(piece.length).ljust(piece.length, b"\0"))
        except OSError as error:
            raise MusterError(f"Cannot read {path}: {error.strerror}. Run the command again.") from error
    return b"".join(parts)


def send(client: NodeClient, target: str, source: Source, context: Context) -> bool:
    """Stages the files and puts them in place. Says whether anything changed on the node."""
    owner, leased = f"sync-{uuid.uuid4().hex}", False

    def keep_alive() -> None:
        nonlocal leased
        client.call("lease", {"name": "files", "seconds": LEASE_SECONDS})
        leased = True

    with explaining_a_full_disk():
        stage(client, target, source, owner, context, keep_alive)
        done = client.call("files_apply", {"target": target, "owner": owner}, CALL_PATIENCE)
    if leased:
        client.call("lease", {"name": "files", "seconds": 0})
    for note in done["notes"]:
        context.progress(f"{client.name}: {note}")
    for warning in done["warnings"]:
        context.warn(f"{client.name}: {warning}")
    return bool(done["changed"])


def stage(
    client: NodeClient, target: str, source: Source, owner: str, context: Context, keep_alive: Callable[[], object]
) -> None:
    """Gives the node what it lacks of the source, to keep for `owner`. The target itself stays as it is."""
    manifest, common = source.manifest(), {"target": target, "owner": owner}
    described = zlib.compress(json.dumps({"entries": manifest, "results": source.results}).encode(), 1)
    plan = client.exchange("files_plan", {**common, "digest": source.digest}, described, CALL_PATIENCE)
    batches = list(in_batches({path: manifest[path] for path in plan.result["wanted"]}))
    total = sum(piece.length for batch in batches for piece in batch)
    sent, reported = 0, context.monotonic()
    for batch in batches:
        payload, compressed = _pack(source.read(batch))
        client.exchange("files_put", {**common, "pieces": batch, "compressed": compressed}, payload, CALL_PATIENCE)
        sent += sum(piece.length for piece in batch)
        # A long transfer shows that it is alive, to the user and to autostop.
        if context.monotonic() - reported >= REPORT_EVERY:
            context.progress(f"{client.name}: {target}: {sent >> 20} of {total >> 20} MiB")
            keep_alive()
            reported = context.monotonic()


@contextmanager
def explaining_a_full_disk() -> Iterator[None]:
    """Any of a node's calls can be the first to meet it."""
    try:
        yield
    except NodeError as error:
        if not _FULL_DISK.search(str(error)):
            raise
        raise NodeError(
            f"{error}\nThat node's disk is full. Free some space on it, or send less with `exclude`, and run the "
            "command again.",
            error.kind,
        ) from None


def in_batches(files: Mapping[str, str]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    room = CHUNK_BYTES
    for path, signature in files.items():
        size, offset = int(signature.split(":")[2]), 0
        while True:
            length = min(size - offset, room)
            batch.append(Piece(path, signature, offset, length))
            offset, room = offset + length, room - length
            if not room or len(batch) == CHUNK_FILES:
                yield batch
                batch, room = [], CHUNK_BYTES
            if offset == size:
                break
    if batch:
        yield batch


def _pack(data: bytes) -> tuple[bytes, bool]:
    """Compressing what is compressed already would be slower than most links."""
    sample = b"".join(data[start : start + 4096] for start in range(0, len(data), 1 << 19))
    worthwhile = len(zlib.compress(sample, 1)) < 0.8 * len(sample)
    return (zlib.compress(data, 1), True) if worthwhile else (data, False)


class NodeSource:
    """The files that another node was sent. With `owner`, those that it keeps for that submission."""

    def __init__(self, client: NodeClient, target: str, owner: str | None = None, **more: object) -> None:
        self._client, self._which = client, {"target": target, "owner": owner}
        found = client.call("files_manifest", {**self._which, **more}, CALL_PATIENCE)
        self._manifest: dict[str, str] = found["manifest"]
        self.digest = key_of(self._manifest)
        self.results: Sequence[str] = found.get("results", ())

    def manifest(self) -> Mapping[str, str]:
        return self._manifest

    def read(self, pieces: Sequence[Piece]) -> bytes:
        return self._client.exchange("files_read", {**self._which, "pieces": pieces}, b"", CALL_PATIENCE).payload
