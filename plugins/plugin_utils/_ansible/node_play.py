"""The action `node_play`, which steers the play that sets a launch's nodes up."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._skylet.protocol.autostop import LEASE, LeaseName
from .._commands.reporting import CommandReporter
from .._process import run_process
from .._setup.client import NodeClient
from .._setup.plan import Role
from .._setup.ray_wait import wait_for_nodes
from .._setup.roles.skylet import PRE_ROLES_LEASE_SECONDS
from .action import MusterAction, TaskResult, scratch_folder
from .inventory import RunningInventory
from .journal import Journal

_TASKS = ["choose_roles", "note_success", "await_ray", "note_failure"]
_ARGUMENTS = {"do": {"type": "str", "required": True, "choices": _TASKS}}


class Include(TypedDict):
    """The options of one `include_role`."""

    role: str
    tasks: str


class NodePlayAction(MusterAction):
    def perform(self) -> TaskResult:
        __, arguments = self.validate_argument_spec(_ARGUMENTS)
        journal = Journal(scratch_folder(self.task_vars["hostvars"]["localhost"]["_muster"]["run"]["id"]))
        if arguments["do"] == "choose_roles":
            due, play = {role for roles in journal.due_roles.all().values() for role in roles}, journal.play
            return {"changed": False, "includes": roles_to_include(due, play.pre_roles, play.post_roles)}
        if arguments["do"] == "await_ray":
            return {"changed": False, "is_up": self.check or self._await_ray(journal)}
        if arguments["do"] == "note_success":
            journal.set_up.save(self.host, True)
        else:
            self._note_failure(journal)
        return {"changed": False}

    def _await_ray(self, journal: Journal) -> bool:
        """It runs once for all nodes, so it must not fail: Ansible would count that against each of them."""
        if missing := journal.plans.names() - journal.set_up.names():
            with suppress(MusterError):
                for host in missing:
                    journal.left_early.save(host, f"{host} left the play early, so muster_post_roles did not run.")
            return False
        head, reporter = journal.play.head, CommandReporter(self.reporter)
        try:
            # The last play asks again, and shows the warnings.
            context = Context(run_process, reporter.progress, lambda __: None)
            client = NodeClient(head, RunningInventory(self).channel_to(head))
            wait_for_nodes(client, context)
            # A long setup has used up the first lease, and skylet cannot see the user's roles at work.
            client.call(LEASE, {"name": LeaseName.LAUNCH, "seconds": PRE_ROLES_LEASE_SECONDS})
        except MusterError as error:
            with suppress(MusterError):
                journal.add_failure(head, str(error))
            return False
        return True

    def _note_failure(self, journal: Journal) -> None:
        task, result = self.task_vars.get("ansible_failed_task"), self.task_vars.get("ansible_failed_result", {})
        if task:
            is_hidden = result.get("_ansible_no_log") or task.get("no_log")
            cause = "its output is hidden" if is_hidden else result.get("msg", "see above")
            failure = f"{self.host}: the task `{task.get('name') or task.get('action')}` failed: {cause}"
        else:
            # Ansible names no task after a handler's failure, nor for a host that any_errors_fatal stopped.
            failure = f"{self.host}: its setup ended because a handler failed. See above."
        if self.check:  # A dry run has no last play to report it.
            raise MusterError(failure)
        # If this task failed on every node, Ansible would skip the last play.
        with suppress(MusterError):
            (journal.add_failure if task else journal.left_early.save)(self.host, failure)


def roles_to_include(due: set[Role], pre_roles: Sequence[str], post_roles: Sequence[str] = ()) -> list[Include]:
    """Returns one list for all nodes, since Ansible keeps the order of includes only then."""

    def ours(role: str, tasks: str) -> Include:
        return {"role": f"muster.cluster.{role}", "tasks": tasks}

    def theirs(roles: Sequence[str]) -> list[Include]:
        return [Include(role=role, tasks="main") for role in roles]

    run_handlers = ours("provision", "run_handlers")
    includes = [*theirs(pre_roles), run_handlers] if pre_roles else []
    includes += [ours(role.value, "start") for role in Role if role in due]
    # One wait for them all, so that a node goes from its packages to Ray without waiting for the others.
    includes += [ours("skylet", "wait")] if due else []
    includes += [ours("provision", "await_ray"), *theirs(post_roles)] if post_roles else []
    # The user's handlers are loaded by now. Left to the end of the play, one that failed would not be in the report.
    return [*includes, ours("skylet", "notify"), run_handlers] if pre_roles or post_roles else includes
