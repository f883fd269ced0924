"""What the plays of one launch hand on to each other. Each task is a process of its own, so it is kept in files.

The folder is private to this run of Ansible, which removes it at its end. That makes pickle safe, and lets the files
hold secrets.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from ...module_utils._base.errors import MusterError
from ...module_utils._base.files import write_atomically

if TYPE_CHECKING:
    from .._commands.pending import PendingLaunch
    from .._commands.request import Request
    from .._setup.apply import SetupResult
    from .._setup.plan import NodePlan, Role
    from .._setup.spans import Span

Value = TypeVar("Value")

# Set aside when the launch begins, for a disk that fills during it.
RESERVE = 1 << 20


@dataclass(frozen=True)
class NodesPlay:
    """What every task of the nodes' play needs to know of the launch."""

    head: str
    log: Path | None
    state_dir: Path
    force: frozenset[str]
    # The user's own, each as include_role takes it.
    pre_roles: Sequence[str]
    post_roles: Sequence[str]


class Entries(Generic[Value]):
    """Values of one type by name, a file for each."""

    def __init__(self, folder: Path, write: Callable[[Path, bytes], None]) -> None:
        self._folder, self._write = folder, write

    def save(self, name: str, value: Value) -> None:
        self._write(self._folder / f"{name}.pickle", pickle.dumps(value))

    def load(self, name: str) -> Value:
        value: Value = pickle.loads((self._folder / f"{name}.pickle").read_bytes())
        return value

    def take(self, name: str) -> Value | None:
        """Returns the value once only, so that its secrets are on disk no longer than they must be."""
        if name not in self:
            return None
        value = self.load(name)
        (self._folder / f"{name}.pickle").unlink()
        return value

    def names(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.pickle")}

    def all(self) -> dict[str, Value]:
        return {name: self.load(name) for name in self.names()}

    def __contains__(self, name: str) -> bool:
        return (self._folder / f"{name}.pickle").exists()


class Journal:
    """Saving raises MusterError if the disk is full although the reserve has been given up."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # By playbook. A later play must not read the cluster file again, since it may have changed.
        self.requests: Entries[Request] = Entries(folder / "requests", self._write)
        self._launch: Entries[PendingLaunch] = Entries(folder / "launch", self._write)
        self._play: Entries[NodesPlay] = Entries(folder / "play", self._write)
        # These are by host.
        self.plans: Entries[NodePlan] = Entries(folder / "plans", self._write)
        self.due_roles: Entries[list[Role]] = Entries(folder / "due", self._write)
        self.set_up: Entries[bool] = Entries(folder / "set-up", self._write)
        # Reported only if no node has a failure of its own, which would be the cause.
        self.left_early: Entries[str] = Entries(folder / "left-early", self._write)
        self._failures: Entries[str] = Entries(folder / "failures", self._write)
        # A launch does not depend on them, so they take nothing of the reserve.
        self._spans: Entries[Sequence[Span]] = Entries(folder / "spans", write_atomically)

    def reserve_room(self) -> None:
        with suppress(OSError):
            (self.folder / "reserve").write_bytes(bytes(RESERVE))

    def save_launch(self, pending: PendingLaunch, play: NodesPlay) -> None:
        """Each plan gets a file of its own, so that a node's task reads only what is its own."""
        for plan in pending.plans:
            self.plans.save(plan.host, plan)
        self._launch.save("launch", replace(pending, plans=()))
        self.save_play(play)

    def save_play(self, play: NodesPlay) -> None:
        self._play.save("play", play)

    def take_launch(self) -> PendingLaunch:
        if pending := self._launch.take("launch"):
            return pending
        raise MusterError(f"What the first play left in {self.folder} is gone. Run the playbook again.")

    @property
    def has_play(self) -> bool:
        return "play" in self._play

    @property
    def play(self) -> NodesPlay:
        return self._play.load("play")

    def add_failure(self, host: str, message: str) -> None:
        """Keeps a node's first failure."""
        if host not in self._failures:
            self._failures.save(host, message)

    def add_spans(self, host: str, spans: Sequence[Span]) -> None:
        """Raises OSError on a full disk."""
        if spans:
            self._spans.save(f"{host}-{time.time_ns()}", spans)

    def setup_result(self) -> SetupResult:
        """Ansible has counted the nodes' changes itself, so they are left out."""
        from .._setup.apply import SetupResult  # only a launch pays for the roles' imports

        spans = [span for some in self._spans.all().values() for span in some]
        failures = self._failures.all() or self.left_early.all()
        return SetupResult(probed=self.due_roles.names(), failures=failures, spans=spans)

    def _write(self, path: Path, content: bytes) -> None:
        with suppress(OSError):
            write_atomically(path, content)
            return
        try:
            (self.folder / "reserve").unlink(missing_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise MusterError(
                f"The plays cannot pass on their plan in {self.folder}: {error.strerror}. "
                "Make room there, or set ANSIBLE_LOCAL_TEMP to a folder on another disk."
            ) from None
