"""The modules managed_job and managed_job_info. They send this machine's files, which only an action can do."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from typing import Any

from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils._base.errors import MusterError
from ..plugin_utils._ansible.action import plain
from ..plugin_utils._commands import managed
from ..plugin_utils._commands.session import Report
from .command import ActionModule as CommandAction

WHICH = {
    "provider": {"type": "str"},
    "controller": {"type": "raw"},
    "id": {"type": "int"},
    "name": {"type": "str"},
    "all": {"type": "bool", "default": False},
}
MANAGED_JOB = {
    **WHICH,
    "state": {"type": "str", "choices": ["submitted", "cancelled"], "default": "submitted"},
    "file": {"type": "path"},
    "spec": {"type": "raw"},
    "secrets": {"type": "dict"},
    "idempotency_key": {"type": "str", "no_log": False},
    "wait": {"type": "bool", "default": True},
}
_RENAMED = {"id": "job_id", "name": "job_name"}
_NOT_VARIABLES = ("state", "idempotency_key", "wait")


def as_variables(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a module's options as the variables that its playbook reads."""
    given = {_RENAMED.get(name, name): value for name, value in options.items() if name not in _NOT_VARIABLES}
    given["detach"] = not options.get("wait", True)
    return {f"muster_{name}": value for name, value in given.items() if value is not None}


class ActionModule(CommandAction):
    def perform(self) -> dict[str, Any]:
        only_reads = self._task.action.endswith("_info")
        _, arguments = self.validate_argument_spec(WHICH if only_reads else MANAGED_JOB)
        options, report = plain(arguments), Report()
        self._variables = as_variables(options)
        self.apply_environment()
        # The work is done on this machine, whichever host the task is for.
        self.task_vars = {**self.task_vars, "inventory_hostname": "localhost"}
        cancels = not only_reads and options["state"] == "cancelled"
        command = "managed_status" if only_reads else "managed_cancel" if cancels else "managed_launch"
        session = self._session(command, uuid.uuid4().hex[:12], report)
        try:
            if only_reads:
                managed.status(session)
            elif cancels:
                managed.cancel(session, options["idempotency_key"])
            else:
                managed.launch(session, options["idempotency_key"])
            failure = {}
        except (MusterError, OSError) as error:
            failure = self.failure(str(error))
        return dict(wrap_var({**failure, **report.more, "changed": report.changed, "jobs": report.jobs}))

    def _is_for_another(self, control: str) -> bool:
        return False

    def variables(self, wanted: Callable[[str], bool]) -> dict[str, Any]:
        """A module reads its options, and none of the play's muster_* variables."""
        return self._variables

    def variable(self, name: str, default: Any = None) -> Any:
        return self._variables.get(name, default)
