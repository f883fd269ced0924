"""One change that a run has made or would make, and how changes are shown."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from ...module_utils._base.errors import MusterError
from ...module_utils._skylet.protocol.changes import MASK, ChangeReport, difference, hide


@dataclass(frozen=True)
class Change:
    what: str  # such as "step `ray`" or "autostop"
    why: str
    # The old and the new values, as JSON; None where there is none. Never a secret: see protocol.changes.masked.
    before: object = None
    after: object = None
    # Only in a dry run: the message with which a real run would refuse the change.
    refusal: str | None = None

    @classmethod
    def from_report(cls, report: ChangeReport) -> Change:
        return cls(report["what"], report["why"], report.get("before"), report.get("after"), report.get("refusal"))

    @classmethod
    def of_keys(cls, what: str, before: Mapping[str, object], after: Mapping[str, object]) -> Change:
        """Returns the change from one mapping to another, with only the keys that differ."""
        return cls.from_report(difference(what, before, after))

    @property
    def reason(self) -> str:
        """`why`, fit to be shown."""
        return str(hide(self.why))

    @property
    def line(self) -> str:
        return f"{self.what}: {self.reason}"

    def without(self, secrets: Collection[str]) -> Change:
        """Returns the change with these values masked."""
        why, before, after = (hide(value, secrets) for value in (self.why, self.before, self.after))
        return replace(self, why=str(why), before=before, after=after)

    def without_values(self) -> Change:
        """Returns the change as it may be shown when the whole cluster file is a secret."""
        if self.before == self.after:
            return replace(self, before=None, after=None)
        return replace(self, before=self.before and MASK, after=self.after and f"{MASK} (changed)")


class Diff(TypedDict):
    """One entry of the key `diff` of a task's result, which Ansible shows with --diff."""

    before_header: str
    after_header: str
    before: str
    after: str


class ChangesResult(TypedDict, total=False):
    """The keys of a task's result that say what it changed."""

    changed: bool
    changes: list[str]
    diff: list[Diff]


def diffs(subject: str, changes: Sequence[Change]) -> list[Diff]:
    """Returns the old and new values of those changes that have any. The subject is a host or a cluster."""
    return [
        {
            "before_header": f"{subject}: {change.what}",
            "after_header": f"{subject}: {change.what}",
            "before": _as_text(hide(change.before)),
            "after": _as_text(hide(change.after)),
        }
        for change in changes
        if change.before != change.after
    ]


def task_result(host: str, changes: Sequence[Change], with_diff: bool) -> ChangesResult:
    """Returns what a role's task reports. Raises MusterError if a real run would refuse one of the changes."""
    if refused := next((change for change in changes if change.refusal), None):
        raise MusterError(f"{host}: {refused.what} would be refused: {refused.refusal}")
    result: ChangesResult = {"changed": bool(changes), "changes": [change.line for change in changes]}
    if with_diff:
        result["diff"] = diffs(host, changes)
    return result


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value.removesuffix("\n") + "\n" if value else ""
    from .readable_yaml import dump  # PyYAML is costly to import, and only a diff needs it

    return dump(value)
