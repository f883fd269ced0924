"""What the plays of one launch share. Each task is a process of its own, so it is kept in files."""

from __future__ import annotations

import errno
import json
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import MusterError
from ...module_utils._base.files import write_atomically
from ...module_utils._spec.inputs import Inputs

# Set aside when the launch begins, for a disk that fills during it.
RESERVE = 1 << 20
# The launch does not depend on this kind of entry.
TIMES = "spans"


class Journal:
    def __init__(self, folder: Path, on_unwritable: Callable[[OSError], None] = lambda _error: None) -> None:
        self.folder = folder
        self.on_unwritable = on_unwritable

    def reserve_room(self) -> None:
        with suppress(OSError):
            (self.folder / "reserve").write_bytes(bytes(RESERVE))

    def save(self, name: str, value: Any) -> None:
        self._write(lambda: write_atomically(self.folder / "values" / name, json.dumps(value)))

    def load(self, name: str) -> Any:
        return json.loads((self.folder / "values" / name).read_bytes())

    def save_inputs(self, command: str, inputs: Inputs) -> None:
        """For a later play, which must not read a file that may have changed. Only this run can open the folder."""
        self._write(lambda: write_atomically(self.folder / "inputs" / command, pickle.dumps(inputs)))

    def take_inputs(self, command: str) -> Inputs | None:
        """Once only, since they may hold secrets."""
        path = self.folder / "inputs" / command
        if not path.exists():
            return None
        inputs: Inputs = pickle.loads(path.read_bytes())
        path.unlink()
        return inputs

    def add(self, kind: str, **fields: Any) -> None:
        def append() -> None:
            # On a line of its own, also after an entry that a full disk cut short.
            line = b"\n" + json.dumps(fields).encode()
            with (self.folder / f"{kind}.jsonl").open("ab", buffering=0) as file:
                if file.write(line) < len(line):
                    raise OSError(errno.ENOSPC, "No space left on device")

        if kind != TIMES:
            self._write(append)
            return
        try:
            append()
        except OSError as error:
            self.on_unwritable(error)

    def entries(self, kind: str) -> list[dict[str, Any]]:
        path, found = self.folder / f"{kind}.jsonl", []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):
                found.append(json.loads(line))
        return found

    @contextmanager
    def timed(self, phase: str, node: str | None = None) -> Iterator[None]:
        began = time.time()
        try:
            yield
        finally:
            self.add(TIMES, phase=phase, node=node, began=began, seconds=time.time() - began)

    def _write(self, write: Callable[[], None]) -> None:
        with suppress(OSError):
            write()
            return
        try:
            (self.folder / "reserve").unlink(missing_ok=True)
            write()
        except OSError as error:
            raise MusterError(
                f"The plays cannot pass on their plan in {self.folder}: {error.strerror}. "
                "Make room there, or set ANSIBLE_LOCAL_TEMP to a folder on another disk."
            ) from None
