"""What a dry run has found, and how that is reported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import format_names
from ...module_utils._provision.errors import GuardError
from .._setup.change import Change, diffs
from .result import ChangeResult
from .session import Session


@dataclass
class Forecast:
    """The changes that a command would make, and what would keep it from finishing."""

    cluster: str
    # By a node's name in the inventory. Those of the cluster as a whole are under None.
    changes: dict[str | None, list[Change]] = field(default_factory=lambda: {None: []})
    problems: list[MusterError] = field(default_factory=list)
    # Values that must not be shown, wherever the user has written them.
    secrets: set[str] = field(default_factory=set, repr=False)

    def add(self, host: str | None, *changes: Change) -> None:
        self.changes.setdefault(host, []).extend(changes)
        refused = (change for change in changes if change.refusal)
        self.problems += [MusterError(f"{host}: {change.what}: {change.refusal}") for change in refused]

    @contextmanager
    def noting_guards(self) -> Iterator[None]:
        """Goes on after a refusal, so that the user sees what passing the guard would do."""
        try:
            yield
        except GuardError as error:
            self.problems.append(error)

    def report(self, session: Session, command: str) -> None:
        """Fills in the result. Raises MusterError if the command would fail."""
        shown = {host: [change.without(self.secrets) for change in own] for host, own in self.changes.items() if own}
        if session.inputs.is_encrypted:
            shown = {host: [change.without_values() for change in own] for host, own in shown.items()}
        session.result.changed |= bool(shown)
        session.result.details["changes"] = [_to_result(host, change) for host, own in shown.items() for change in own]
        lines = []
        for hosts, changes in _alike(shown):
            subject = format_names(hosts) if hosts else f"Cluster {self.cluster}"
            session.result.diff += diffs(subject, changes)
            lines += [f"  {subject}", *(f"    {each.line}{' (refused)' if each.refusal else ''}" for each in changes)]
        if lines:
            session.sum_up("\n".join([f"What `{command}` would change:", *lines]), "Nothing was changed.")
        elif not self.problems:
            session.sum_up("Nothing would change.")
        if self.problems:
            first = self.problems[0]
            text = "\n".join([f"`{command}` would fail:", *(problem.problem for problem in self.problems)])
            raise GuardError(text, guard=first.guard) if isinstance(first, GuardError) else MusterError(text)


def _alike(changes: dict[str | None, list[Change]]) -> list[tuple[list[str], Sequence[Change]]]:
    """Nodes with the same changes are shown together."""
    groups: dict[tuple[bool, str], tuple[list[str], Sequence[Change]]] = {}
    for host, own in changes.items():
        groups.setdefault((host is None, repr(own)), ([], own))[0].extend([host] if host else [])
    return list(groups.values())


def _to_result(host: str | None, change: Change) -> ChangeResult:
    return {"node": host, "what": change.what, "why": change.reason, "refusal": change.refusal}
