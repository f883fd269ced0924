"""The nodes' part of a launch: one probe a node, then only the roles that have work to do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._setup.apply import pending_steps, wait_for_steps
from .._setup.role import NodeRun
from .._setup.roles.registry import ORDER, load_role
from .journal import TIMES, Journal


class NodePlay:
    def __init__(self, journal: Journal, run: NodeRun) -> None:
        self.journal = journal
        self.run = run
        # role -> its variables, for the roles that apply to this node
        self.variables: dict[str, dict[str, Any]] = journal.load(f"host-{run.host}")

    def _for(self, role: str) -> NodeRun:
        return replace(self.run, variables=self.variables[role])

    def start(self, role: str) -> bool:
        if role not in self.variables:
            return False
        with self.journal.timed(role, self.run.host):
            changed = load_role(role).start(self._for(role))
            if role == "skylet":
                self._probe()
        return changed

    def wait(self, show_log: Callable[[str], None] | None) -> bool:
        ran = wait_for_steps(self.run, show_log)
        for step in ran:
            times = {"began": step["began"], "seconds": step["seconds"]}
            self.journal.add(TIMES, phase=step["name"], node=self.run.host, on_node=True, **times)
        return bool(ran)

    def _probe(self) -> None:
        steps = {role: load_role(role).steps(self._for(role)) for role in ORDER[1:] if role in self.variables}
        pending = pending_steps(self.run, [step for own in steps.values() for step in own])
        roles = [role for role, own in steps.items() if own]
        due = [role for role in roles if any(step.name in pending for step in steps[role])]
        # A step can outdate later ones, as a new container does Ray.
        self.journal.add("probes", node=self.run.host, roles=roles[roles.index(due[0]) :] if due else [])


def roles_to_include(journal: Journal, pre_roles: list[Any]) -> list[dict[str, Any]]:
    """One list for all nodes, since Ansible keeps the order of includes only then."""
    due = {role for probe in journal.entries("probes") for role in probe["roles"]}
    started = [{"role": f"muster.cluster.{role}", "tasks": "start"} for role in ORDER if role in due]
    # One wait for them all, so that a node goes from its packages to Ray without waiting for the others.
    wait = [{"role": "muster.cluster.skylet", "tasks": "wait"}] if started else []
    return [*({"role": role, "tasks": "main"} for role in pre_roles), *started, *wait]
