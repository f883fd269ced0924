"""A step: slow work on a node that runs in the background, and only when its inputs have changed."""

from __future__ import annotations

import hashlib
import json
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypedDict

from ..base import logfile
from ..base.errors import SkyletError
from ..base.layout import Layout, is_locked, read_json
from ..protocol.core import decode
from ..protocol.steps import Settings, StepType


class StepRecord(TypedDict):
    settings: Mapping[str, object]  # of the type that the step's StepType names
    fingerprint: str | None  # None while the step is half done


class Step(Generic[Settings]):
    """The base of every step. Name a subclass in verbs/table.py. Settings are stored, so they hold no secrets."""

    def __init__(self, layout: Layout, name: str, settings: Settings) -> None:
        self.layout = layout
        self.name = name
        self.settings = settings

    def inputs(self) -> object:
        """Returns what else on the node, as JSON, makes this step run again when it changes."""
        return None

    def is_intact(self) -> bool:
        """Whether what the step made is still there. Every launch asks, so it must be cheap."""
        return True

    def apply(self) -> None:
        """Does the work. Raises SkyletError."""

    def say(self, line: str) -> None:
        """Adds a line to the setup log."""
        with suppress(OSError):
            logfile.append(self.layout.setup_log, line.encode(errors="replace") + b"\n")

    def run(
        self, argv: Sequence[str], what: str, env: Mapping[str, str] | None = None, cwd: Path | str | None = None
    ) -> None:
        """Runs a command with its output in the setup log. Raises SkyletError if it fails."""
        with self.layout.setup_log.open("ab") as log:
            status = subprocess.call(argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if status:
            raise SkyletError(f"{what} exited with status {status}")

    def fingerprint(self) -> str:
        """Returns a digest of the settings and inputs. It is stored, so changing it runs the step again on every
        node.
        """
        return hashlib.sha256(json.dumps([self.settings, self.inputs()], sort_keys=True).encode()).hexdigest()

    def is_current(self) -> bool:
        """Says whether the step has nothing to do."""
        done = last_applied(self.layout, self.name)
        return done is not None and done["fingerprint"] == self.fingerprint() and self.is_intact()


def last_applied(layout: Layout, name: str) -> StepRecord | None:
    """Returns the settings and fingerprint with which a step last succeeded, or None if it never has."""
    record: StepRecord | None = read_json(record_path(layout, name))
    return record


def steps_are_running(layout: Layout) -> bool:
    """Says whether the background worker has steps to do."""
    return is_locked(layout.steps / "worker.lock")


def record_path(layout: Layout, name: str) -> Path:
    return layout.steps / "done" / f"{name}.json"


def applied_settings(layout: Layout, step: StepType[Settings]) -> Settings | None:
    """Returns the settings with which a step last succeeded, or None if it never has."""
    record = last_applied(layout, step.name)
    return decode(step.settings, record["settings"]) if record else None


class HintedStep(Step[Settings]):
    """A step whose `settings["hints"]` guide its work, and are no reason to do it again.

    They are left out of the fingerprint, so that a new default version, say, does not reinstall a node.
    """

    @property
    def even_if_busy(self) -> bool:
        """Whether the user allows this step to disturb running jobs."""
        hints = self.settings.get("hints")
        return isinstance(hints, Mapping) and bool(hints.get("even_if_busy"))

    def fingerprint(self) -> str:
        compared = {key: value for key, value in self.settings.items() if key != "hints"}
        return hashlib.sha256(json.dumps([compared, self.inputs()], sort_keys=True).encode()).hexdigest()
