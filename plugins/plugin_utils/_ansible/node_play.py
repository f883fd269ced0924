"""The action `node_play`, which steers the play that sets a launch's nodes up."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ...module_utils._base.errors import MusterError
from .._setup.plan import Role
from .action import MusterAction, TaskResult, scratch_folder
from .journal import Journal

_PLAY_ARGUMENTS = {"do": {"type": "str", "required": True, "choices": ["choose_roles", "note_failure"]}}


class NodePlayAction(MusterAction):
    def perform(self) -> TaskResult:
        _, arguments = self.validate_argument_spec(_PLAY_ARGUMENTS)
        journal = Journal(scratch_folder(self.variable("_muster_launch")))
        if arguments["do"] == "choose_roles":
            due = {role for roles in journal.due_roles.all().values() for role in roles}
            return {"changed": False, "includes": roles_to_include(due, journal.play.pre_roles)}
        task, result = self.task_vars.get("ansible_failed_task", {}), self.task_vars.get("ansible_failed_result", {})
        cause = "its output is hidden" if result.get("_ansible_no_log") else result.get("msg", "see above")
        # If this task failed on every node, Ansible would skip the last play.
        with suppress(MusterError):
            journal.add_failure(self.host, f"{self.host}: the task `{task.get('name')}` failed: {cause}")
        return {"changed": False}


def roles_to_include(due: set[Role], pre_roles: Sequence[str]) -> list[dict[str, str]]:
    """Returns one list for all nodes, since Ansible keeps the order of includes only then."""
    started = [{"role": f"muster.cluster.{role.value}", "tasks": "start"} for role in Role if role in due]
    # One wait for them all, so that a node goes from its packages to Ray without waiting for the others.
    wait = [{"role": "muster.cluster.skylet", "tasks": "wait"}] if started else []
    return [*({"role": role, "tasks": "main"} for role in pre_roles), *started, *wait]
