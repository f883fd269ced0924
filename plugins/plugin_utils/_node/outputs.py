"""Saves a spec's `outputs`: into the controller's folders, or by having the nodes upload them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._base.parallel import try_in_parallel
from ...module_utils._base.table import format_count
from ...module_utils._base.waiting import waiting_for
from .client import NodeClient
from .patience import exchange

if TYPE_CHECKING:
    from ...module_utils._spec.model import Output
    from .jobs import Job

BATCH_BYTES = 16 << 20
BATCH_FILES = 1000
NODES_AT_ONCE = 4
UPLOAD_TIMEOUT = 6 * 3600
PROGRESS_EVERY = 5


@dataclass
class Fetched:
    changed: bool = False
    lines: list[str] = field(default_factory=list)


class RemoteFile(NamedTuple):
    name: str
    size: int
    modified: int  # nanoseconds
    executable: bool


class Piece(NamedTuple):
    file: RemoteFile
    offset: int
    size: int


def fetch_outputs(
    nodes: Sequence[NodeClient], outputs: Sequence[Output], context: Context, job: Job | None = None
) -> Fetched:
    """Saves all that it can, and then raises if anything is not saved. It never deletes."""
    fetched, problems = Fetched(), []
    for output in outputs:
        if output.is_local or not (job and job.outputs_saved):
            problems += _save(nodes, output, context, fetched)
    if problems:
        causes = "\n".join(f"  {problem}" for problem in problems)
        raise MusterError(f"Not all outputs were saved:\n{causes}\nThey are still on the nodes. Try `fetch` again.")
    return fetched


def _save(nodes: Sequence[NodeClient], output: Output, context: Context, fetched: Fetched) -> list[MusterError]:
    listings = try_in_parallel(lambda node: _list(node, output.source, context), nodes)
    writers = [(node, files) for node, files in zip(nodes, listings, strict=True) if isinstance(files, list) and files]
    problems = [listing for listing in listings if isinstance(listing, MusterError)]
    if not writers and not problems:
        context.warn(f"No node has files in the output {output.source}, so nothing was saved to {output.target}.")

    def save_from(writer: tuple[NodeClient, list[RemoteFile]]) -> tuple[bool, str]:
        node, files = writer
        target = f"{output.target.rstrip('/')}/{node.name}" if len(writers) > 1 else output.target
        if output.is_local:
            changed = _Download(node, output.source, Path(target), context).run(files)
        else:
            context.progress(f"Uploading {output.source} from {node.name} to {target}")
            with waiting_for(f"{node.name} to upload {output.source}", context):
                exchange(node, "outputs_upload", {"source": output.source, "target": target}, context, UPLOAD_TIMEOUT)
            changed = True
        count = format_count(len(files), "file")
        return changed, f"{output.source} on {node.name}: {count} {'saved to' if changed else 'already in'} {target}"

    for outcome in try_in_parallel(save_from, writers, NODES_AT_ONCE):
        if isinstance(outcome, MusterError):
            problems.append(outcome)
        else:
            fetched.changed |= outcome[0]
            fetched.lines.append(outcome[1])
    return problems


def _list(node: NodeClient, source: str, context: Context) -> list[RemoteFile]:
    listing = exchange(node, "outputs_read", {"source": source}, context, timeout=600).result
    if skipped := listing["skipped"]:
        context.warn(f"{node.name}: {len(skipped)} entries of {source} are not files, and are left out: {skipped[:3]}")
    return [RemoteFile(*entry) for entry in listing["files"]]


def batches(files: Sequence[RemoteFile]) -> Iterator[list[Piece]]:
    """Many small files share a call, and a large one takes several, so memory use does not depend on either."""
    batch: list[Piece] = []
    room = BATCH_BYTES
    for file in files:
        for offset in range(0, file.size or 1, BATCH_BYTES):
            piece = Piece(file, offset, min(file.size - offset, BATCH_BYTES))
            if piece.size > room or len(batch) == BATCH_FILES:
                yield batch
                batch, room = [], BATCH_BYTES
            batch.append(piece)
            room -= piece.size
    if batch:
        yield batch


class _Download:
    def __init__(self, node: NodeClient, source: str, target: Path, context: Context) -> None:
        self.node, self.source, self.target, self.context = node, source, target, context

    def run(self, files: Sequence[RemoteFile]) -> bool:
        try:
            wanted = [file for file in files if not self._is_current(file)]
            self._copy(wanted)
        except OSError as error:
            raise MusterError(f"cannot write {error.filename or self.target}: {error.strerror}") from error
        return bool(wanted)

    def _copy(self, files: Sequence[RemoteFile]) -> None:
        total, done, said = sum(file.size for file in files), 0, self.context.monotonic()
        for batch in batches(files):
            request: dict[str, Any] = {"source": self.source}
            request["pieces"] = [[piece.file.name, piece.offset, piece.size] for piece in batch]
            reply = exchange(self.node, "outputs_read", request, self.context, timeout=900)
            data = memoryview(reply.payload)
            for piece, size in zip(batch, reply.result["sizes"], strict=True):
                if size != piece.size:
                    raise MusterError(f"{piece.file.name} on {self.node.name} shrank while it was being read")
                self._write(piece, data[:size])
                data, done = data[size:], done + size
            if self.context.monotonic() > said + PROGRESS_EVERY:
                said = self.context.monotonic()
                self.context.progress(f"{self.source} on {self.node.name}: {done >> 20} of {total >> 20} MiB")

    def _path(self, file: RemoteFile) -> Path:
        name = Path(file.name)
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise MusterError(f"{self.node.name} named the file {file.name!r}, which is outside {self.target}")
        return self.target / name

    def _is_current(self, file: RemoteFile) -> bool:
        path = self._path(file)
        return path.is_file() and (path.stat().st_size, path.stat().st_mtime_ns) == (file.size, file.modified)

    def _write(self, piece: Piece, data: memoryview) -> None:
        """An earlier copy stays whole until the new one is."""
        path = self._path(piece.file)
        partial = path.with_name(".muster-fetching")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not piece.offset:
            partial.unlink(missing_ok=True)
        mode = 0o777 if piece.file.executable else 0o666
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode), "wb") as file:
            file.write(data)
        if piece.offset + piece.size == piece.file.size:
            os.utime(partial, ns=(piece.file.modified, piece.file.modified))
            partial.replace(path)
