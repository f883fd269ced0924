"""What the plays of one launch share. Each task is a process of its own, so it is kept in files."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...module_utils._base.files import write_atomically


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, name: str, value: Any) -> None:
        write_atomically(self.folder / "values" / name, json.dumps(value))

    def load(self, name: str) -> Any:
        return json.loads((self.folder / "values" / name).read_bytes())

    def add(self, kind: str, **fields: Any) -> None:
        with (self.folder / f"{kind}.jsonl").open("ab", buffering=0) as file:
            file.write(json.dumps(fields).encode() + b"\n")

    def entries(self, kind: str) -> list[dict[str, Any]]:
        path = self.folder / f"{kind}.jsonl"
        return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []

    @contextmanager
    def timed(self, phase: str, node: str | None = None) -> Iterator[None]:
        began = time.time()
        try:
            yield
        finally:
            self.add("spans", phase=phase, node=node, began=began, seconds=time.time() - began)
