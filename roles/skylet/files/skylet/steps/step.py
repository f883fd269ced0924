"""A step: slow work on a node that runs in the background, and only when its inputs have changed."""

from __future__ import annotations

import hashlib
import json
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypedDict

from ..base import logfile
from ..base.errors import SkyletError
from ..base.layout import Layout, is_locked, read_json
from ..protocol.changes import ChangeReport, difference
from ..protocol.core import decode
from ..protocol.steps import Outlook, Settings, StepType


class _Applied(TypedDict):
    settings: Mapping[str, object]  # of the type that the step's StepType names
    fingerprint: str | None  # None while the step is half done


class StepRecord(_Applied, total=False):
    with_secrets: list[str]  # the keys of `Step.shown` in which the user had written a secret


class Step(Generic[Settings]):
    """The base of every step. Name a subclass in verbs/table.py. Settings are stored, so they hold no secrets."""

    # Why the step runs: when it never has, when `inputs` has changed, and when it is not intact.
    WHEN_NEW = "it has not run on this node"
    WHEN_INPUTS_CHANGE = "the container changed"
    WHEN_NOT_INTACT = "what it made is gone"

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

    def change(self, is_forced: bool, outlook: Outlook) -> ChangeReport | None:
        """Says why the step has work to do, with its old and new settings. None if it has none."""
        outdated = self.outdated_by(outlook)
        if not (is_forced or outdated) and self.is_current_after(outlook):
            return None
        done = last_applied(self.layout, self.name)
        before, after = self.shown(done["settings"]) if done else {}, self.shown(self.settings)
        change = difference(f"step `{self.name}`", before, after)
        if not done:
            return {**change, "why": self.WHEN_NEW}
        if before == after:
            change["why"] = "muster_force=setup asks for it" if is_forced else outdated or self.why_again(done)
        return {**change, "why": change["why"] + self.consequence(outlook)}

    def shown(self, settings: Mapping[str, Any]) -> dict[str, object]:
        """Returns the settings that a user chose, under the names that the user knows."""
        return {key: value for key, value in settings.items() if key != "hints" and value not in (None, [], {})}

    def why_again(self, done: StepRecord) -> str:
        """Says why the step is out of date, although its settings are the same."""
        if done["fingerprint"] is None:
            return "its last run did not finish"
        return self.WHEN_NOT_INTACT if done["fingerprint"] == self.fingerprint() else self.WHEN_INPUTS_CHANGE

    def consequence(self, outlook: Outlook) -> str:
        """Returns what to add to the reason, if running the step again disturbs something."""
        return ""

    def outdated_by(self, outlook: Outlook) -> str | None:
        """In a dry run: why the step would run because of earlier ones, which `inputs` cannot see yet."""
        return None

    def is_current_after(self, outlook: Outlook) -> bool:
        """In a dry run: `is_current`, for a step whose work an earlier part would have done."""
        return self.is_current()

    def foresee(self, outlook: Outlook) -> None:
        """In a dry run: adds what `apply` would do to later steps, and then raises SkyletError if it would refuse."""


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


def after_a_new_container(outlook: Outlook) -> str | None:
    """`outdated_by` for a step whose work goes with the container."""
    return Step.WHEN_INPUTS_CHANGE if outlook.get("new_container") else None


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
