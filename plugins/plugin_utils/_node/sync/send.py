"""Sends a node the files that it lacks, in calls of bounded size."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ....module_utils._base.errors import MusterError
from ....module_utils._base.table import format_names
from ..client import NodeClient
from ..once import key_of
from ..role import NodeRun

CHUNK_BYTES = 16 << 20
CHUNK_FILES = 5000
CALL_PATIENCE = 1800
REPORT_EVERY = 15
LEASE_SECONDS = 300


class Piece(NamedTuple):
    path: str
    signature: str
    offset: int
    length: int


class Source(Protocol):
    @property
    def digest(self) -> str: ...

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


def send(run: NodeRun, target: str, source: Source) -> bool:
    """Whether anything changed on the node."""
    manifest = source.manifest()
    common = {"target": target, "digest": source.digest}
    plan = run.client.exchange("files_plan", common, zlib.compress(json.dumps(manifest).encode(), 1), CALL_PATIENCE)
    _report(run, plan.result)
    batches = list(in_batches({path: manifest[path] for path in plan.result["wanted"]}))
    progress = _Progress(run, target, sum(piece.length for batch in batches for piece in batch))
    for batch in batches:
        payload, compressed = _pack(source.read(batch))
        arguments = {**common, "pieces": batch, "compressed": compressed, "last": batch is batches[-1]}
        run.client.exchange("files_put", arguments, payload, CALL_PATIENCE)
        progress.add(sum(piece.length for piece in batch))
    progress.end()
    return bool(batches or plan.result["changes"])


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


def _report(run: NodeRun, plan: Mapping[str, Any]) -> None:
    if plan["kept"]:
        run.context.progress(f"{run.host}: kept the node's own changes to {format_names(plan['kept'])}")
    if plan["set_aside"]:
        run.context.warn(
            f"{run.host}: replaced {format_names(plan['set_aside'])}. The node's versions are in {plan['aside']}."
        )
    if plan["blocked"]:
        run.context.warn(
            f"{run.host}: did not replace the folder {format_names(plan['blocked'])} with a file or link, since a "
            "job may have written there. Remove it on the node to receive yours."
        )


class _Progress:
    """A long transfer shows that it is alive, to the user and to autostop."""

    def __init__(self, run: NodeRun, target: str, total: int) -> None:
        self.run, self.target, self.total = run, target, total
        self.sent, self.leased = 0, False
        self.reported = run.context.monotonic()

    def add(self, count: int) -> None:
        self.sent += count
        if self.run.context.monotonic() - self.reported >= REPORT_EVERY:
            self.run.context.progress(f"{self.run.host}: {self.target}: {self.sent >> 20} of {self.total >> 20} MiB")
            self.run.client.call("lease", {"name": "files", "seconds": LEASE_SECONDS})
            self.reported, self.leased = self.run.context.monotonic(), True

    def end(self) -> None:
        if self.leased:
            self.run.client.call("lease", {"name": "files", "seconds": 0})


class NodeSource:
    """The files that another node was sent."""

    def __init__(self, client: NodeClient, target: str) -> None:
        self._client, self._target = client, target
        self._manifest: dict[str, str] = client.call("files_manifest", {"target": target}, CALL_PATIENCE)["manifest"]
        self.digest = key_of(self._manifest)

    def manifest(self) -> Mapping[str, str]:
        return self._manifest

    def read(self, pieces: Sequence[Piece]) -> bytes:
        return self._client.exchange(
            "files_read", {"target": self._target, "pieces": pieces}, b"", CALL_PATIENCE
        ).payload
