"""A file or folder on the controller, scanned once a run however many nodes ask."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from ....module_utils._base.context import Context
from ....module_utils._base.files import write_atomically
from ....module_utils._base.table import format_names
from ..once import key_of, once
from .scan import Scan, Selection, scan
from .send import Piece, read_local


class LocalSource:
    """With a `label`, what the scan left out is reported under it. `scratch` is the run's folder."""

    def __init__(self, selection: Selection, scratch: Path, context: Context, label: str | None = None) -> None:
        self._selection, self._scratch, self._context, self._label = selection, scratch, context, label
        found = once(scratch, ["scan", asdict(selection)], self._scan)
        self.digest: str = found["digest"]
        self.results: Sequence[str] = found["results"]

    def manifest(self) -> Mapping[str, str]:
        return dict(json.loads((self._scratch / f"manifest-{self.digest}.json").read_bytes()))

    def read(self, pieces: Sequence[Piece]) -> bytes:
        return read_local(self._selection.source, pieces)

    def _scan(self) -> dict[str, object]:
        found = scan(self._selection, self._context)
        if self._label:
            report_scan(found, self._selection, self._label, self._context)
        digest = key_of(found.manifest)
        write_atomically(self._scratch / f"manifest-{digest}.json", json.dumps(found.manifest))
        return {"digest": digest, "results": sorted(set(found.results))}


def report_scan(found: Scan, selection: Selection, label: str, context: Context) -> None:
    if found.left_out:
        reasons = "; ".join(f"{format_names(paths)} ({reason})" for reason, paths in found.left_out.items())
        context.progress(f"{label}: left out {reasons}")
    if found.outside_links:
        advice = (
            "They lead nowhere here either."
            if selection.follow_links
            else "Set `follow_links: true` to send what they point to."
        )
        context.warn(
            f"{label} has links that lead outside it, and may lead nowhere on the nodes: "
            f"{format_names(found.outside_links)}. {advice}"
        )
