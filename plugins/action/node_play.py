"""Steers the nodes' play of a launch."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..module_utils._base.errors import MusterError
from ..plugin_utils._ansible.action import MusterAction, scratch_folder
from ..plugin_utils._commands.journal import Journal
from ..plugin_utils._commands.node_play import roles_to_include

ARGUMENTS = {"do": {"type": "str", "required": True, "choices": ["choose_roles", "note_failure"]}}


class ActionModule(MusterAction):
    def perform(self) -> dict[str, Any]:
        _, arguments = self.validate_argument_spec(ARGUMENTS)
        journal = Journal(scratch_folder(self.variable("_muster_launch")))
        if arguments["do"] == "choose_roles":
            return {"changed": False, "includes": roles_to_include(journal, journal.load("pre_roles"))}
        host = str(self.task_vars["inventory_hostname"])
        task, result = self.task_vars.get("ansible_failed_task", {}), self.task_vars.get("ansible_failed_result", {})
        cause = "its output is hidden" if result.get("_ansible_no_log") else result.get("msg", "see above")
        # If this task failed on every node, Ansible would skip the last play.
        with suppress(MusterError):
            journal.add("failures", node=host, message=f"{host}: the task `{task.get('name')}` failed: {cause}")
        return {"changed": False}
