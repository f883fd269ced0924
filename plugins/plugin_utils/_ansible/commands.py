"""The actions that call a command: `command`, which each playbook runs on localhost, and `report`, which ends it."""

from __future__ import annotations

import os
import shutil
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ansible.module_utils.basic import missing_required_lib

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._providers.registry import MissingLibraryError
from ...module_utils._spec.commands import takes
from ...module_utils._spec.inputs import read_inputs
from ...module_utils._spec.variables import PREFIX, is_input_variable
from .._commands import api
from .._commands.inventory import run_group
from .._commands.pending import PendingLaunch
from .._commands.request import Frontend, Phase, Request
from .._commands.result import Result
from .._commands.runner import conclude
from .._process import run_process
from .action import MusterAction, TaskResult, display, scratch_folder
from .imports import find_role, playbooks_of_run
from .internals import extra_vars, plain, play_variable_names
from .inventory import RunningInventory
from .journal import Journal, NodesPlay

_COMMANDS: Mapping[str, Callable[[Request, Frontend], Result]] = {
    "adopt": api.adopt,
    "autostop": api.autostop,
    "cancel": api.cancel,
    "connect": api.connect,
    "down": api.down,
    "exec": api.execute,
    "fetch": api.fetch,
    "launch": api.launch,
    "logs": api.logs,
    "managed_cancel": api.managed_cancel,
    "managed_controller": api.bring_up_job_controller,
    "managed_launch": api.managed_launch,
    "managed_logs": api.managed_logs,
    "managed_status": api.managed_status,
    "managed_wake": api.wake_job_controller,
    "provision": api.provision,
    "start": api.start,
    "status": api.status,
    "stop": api.stop,
}
_ARGUMENTS = {"name": {"type": "str", "required": True, "choices": [*_COMMANDS, "finish"]}}
# The first plays of the playbooks for managed jobs, which read the input for the last.
_FIRST_PLAYS = ("managed_controller", "managed_wake")
_SET_UP_A_CLUSTER = ("launch", "start", "adopt")
_HAVE_TAGS = ("launch", "start")
_LOCALHOST = ("localhost", "127.0.0.1", "::1")


def frontend_of(action: MusterAction, run_id: str, billed: str = "") -> Frontend:
    """Call it after the task's `environment` has been applied, which may name the state folder."""
    context, scratch = Context(run_process), scratch_folder(run_id)

    def hand_over(pending: PendingLaunch) -> None:
        force, pre_roles = frozenset(pending.request.inputs.controls.force), pending.request.pre_roles
        head = pending.cluster.head.inventory_name
        play = NodesPlay(head, pending.log, context.state_dir, force, [find_role(role) for role in pre_roles])
        Journal(scratch).save_launch(pending, play)

    return Frontend(
        action.reporter,
        context,
        inventory=RunningInventory(action),
        hand_over=hand_over,
        billed=billed,
        program=_program(),
        scratch=scratch,
        run_id=run_id,
    )


def error_of(result: Result) -> str | None:
    """Returns the result's error, with a missing library in Ansible's usual words."""
    if result.error and isinstance(result.cause, MissingLibraryError):
        return result.error.replace(result.cause.problem, missing_required_lib(result.cause.library))
    return result.error


class CommandAction(MusterAction):
    """Never fails: `report` does that, since Ansible takes no facts or stats from a task that fails."""

    def perform(self) -> TaskResult:
        _, arguments = self.validate_argument_spec(_ARGUMENTS)
        earlier = self.variable("_muster_earlier") or {}
        run_id, billed = earlier.get("id") or uuid.uuid4().hex[:12], earlier.get("billed", "")
        try:
            self.apply_environment()
            result = self._call(str(arguments["name"]), frontend_of(self, run_id, billed))
        except (MusterError, OSError) as error:
            result = Result(error=str(error), billed=billed)
            conclude(result, self._result_file())
        return _task_result(result, run_id)

    def _call(self, name: str, frontend: Frontend) -> Result:
        """Raises MusterError for input that is refused before the command begins."""
        journal = Journal(scratch_folder(frontend.run_id))
        if self.host not in _LOCALHOST:
            raise MusterError(
                "--limit leaves out localhost, where this playbook does its work. Add it, or drop --limit."
            )
        if name == "finish":
            return api.finish_launch(journal.take_launch(), journal.setup_result(), frontend)
        request = journal.requests.take(name) or self._read_request(name, journal)
        if not request.phases:
            conclude(nothing := Result(), request.inputs.controls.result_file)
            return nothing
        # Looked for before anything is made, since Ansible goes on when an included role is missing.
        for role in request.pre_roles if name in _SET_UP_A_CLUSTER else ():
            find_role(role)
        return _COMMANDS[name](request, frontend)

    def _read_request(self, name: str, journal: Journal) -> Request:
        """Only a playbook's first play reads the variables and the file."""
        playbook = self.variable("_muster_playbook") if name in _FIRST_PLAYS else name
        variables, sets_up = self.variables(is_input_variable), name in (*_SET_UP_A_CLUSTER, *_FIRST_PLAYS)
        if sets_up:  # Elsewhere it is not templated: it may name a variable that only the launch has.
            variables[f"{PREFIX}pre_roles"] = self.variable(f"{PREFIX}pre_roles")
        request = Request.from_variables(variables, os.getcwd(), self.check, extra_vars(self._task))
        request = replace(request.for_command(playbook, self._is_for_another), phases=self._phases(name))
        if sets_up:
            journal.reserve_room()
        if name in _FIRST_PLAYS:
            journal.requests.save(playbook, request)
        return request

    def _is_for_another(self, control: str) -> bool:
        """A site.yml or an AWX workflow gives the same variables to all of its playbooks."""
        variable = PREFIX + control
        is_extra = variable in extra_vars(self._task)
        is_everyones = is_extra or variable not in play_variable_names(self._task)
        # A workflow's other steps cannot be seen from here. To take one node for all of them could not be undone.
        if is_extra and "awx_workflow_job_id" in self.task_vars and control != "node":
            return True
        others = playbooks_of_run(self._loader)
        return any(takes(other, control) and (is_everyones or variable in given) for other, given in others)

    def _phases(self, name: str) -> frozenset[Phase]:
        """Each phase counts as a task with its own tag, and with those that the user put on the import."""
        wanted, skipped = set(self.task_vars["ansible_run_tags"]), set(self.task_vars["ansible_skip_tags"])
        if name not in _HAVE_TAGS:
            # With `--skip-tags run`, managed_launch only brings its job controller up.
            return frozenset(Phase) - ({Phase.RUN} if name == "managed_controller" and "run" in skipped else set())
        inherited = (set(self._task.tags) - {"always"}) | {"all", "tagged"}
        return frozenset(
            phase for phase in Phase if wanted & (tags := inherited | {phase.value}) and not skipped & tags
        )

    def _result_file(self) -> str | None:
        """It is read on its own, so that input which is refused gives a result too."""
        with suppress(MusterError, OSError):
            given = {"muster_result_file": self.variable("muster_result_file")}
            return read_inputs(given, os.getcwd()).controls.result_file
        return None


class ReportAction(MusterAction):
    """Shows the summary of the `command` before it, and fails if that did."""

    def perform(self) -> TaskResult:
        summary, error = (plain(self.task_vars["_muster"][key]) for key in ("summary", "error"))
        if summary:
            display.display(summary)
        return self.failure(error) if error else {"changed": False}


def _task_result(result: Result, run_id: str) -> TaskResult:
    mapping = replace(result, error=error_of(result)).to_mapping()
    by_cluster = {cluster["name"]: {**mapping, "clusters": [cluster]} for cluster in result.clusters}
    return {
        "changed": result.changed,
        "result": mapping,
        "summary": "\n".join(result.summary),
        "error": mapping["error"],
        # What the task set_stats returns, without the time and the lines that one more task takes.
        "ansible_stats": {"data": {"muster_results": by_cluster}, "per_host": False, "aggregate": True},
        "hosts": [{"name": host.name, "groups": list(host.groups), **host.variables} for host in result.hosts],
        "run": {"id": run_id, "billed": result.billed},
        "launch": run_id if result.is_handed_over else "",
        "group": run_group(run_id) if result.is_handed_over else "!all",
    }


def _program() -> str:
    """Returns this same ansible-playbook as the user would type it."""
    own = Path(sys.argv[0]).absolute()
    on_path = shutil.which("ansible-playbook")
    if own.name != "ansible-playbook" or (on_path and own.samefile(on_path)):
        return "ansible-playbook"
    return str(own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own)
