"""The action `node`, which applies one role's part of a plan."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._spec.inputs import read_inputs
from .._commands.reporting import CommandReporter
from .._process import run_process
from .._setup.apply import NodeSetup
from .._setup.client import NodeClient
from .._setup.part import RoleVariables
from .._setup.plan import Role, plan_role
from .._setup.steps import Target, forget_earlier_steps, wait_for_steps
from .action import MusterAction, TaskResult, scratch_folder
from .internals import task_id
from .inventory import RunningInventory, own_channel
from .journal import Journal

_NODE_ARGUMENTS = {
    "role": {"type": "str", "required": True, "choices": [role.value for role in Role]},
    "phase": {"type": "str", "default": "start", "choices": ["start", "wait"]},
}


class NodeAction(MusterAction):
    _requires_connection = True

    def perform(self) -> TaskResult:
        _, arguments = self.validate_argument_spec(_NODE_ARGUMENTS)
        self.apply_environment()
        role, waits = Role(str(arguments["role"])), arguments["phase"] == "wait"
        launch = self.variable("_muster_launch")
        return {"changed": self._in_launch(role, waits, launch) if launch else self._alone(role, waits)}

    def _in_launch(self, role: Role, waits: bool, run_id: str) -> bool:
        """Runs one stage of the plan that the launch's first play built."""
        journal, host = Journal(scratch_folder(run_id)), self.host
        play, reporter = journal.play, CommandReporter(self.reporter)
        if play.log:
            reporter.open_log(play.log)
        context = Context(run_process, reporter.progress, reporter.warn, play.state_dir)
        setup = NodeSetup(journal.plans.load(host), self._target(context, run_id, journal.folder, play.force))
        try:
            if role is Role.SKYLET and not waits:
                journal.due_roles.save(host, setup.configure())
            elif waits and journal.due_roles.load(host):
                setup.wait(lambda text: reporter.setup_output(host, text, is_shown=host == play.head))
            elif role in journal.due_roles.load(host):
                setup.start(role)
        except MusterError as error:
            journal.add_failure(host, str(error))
            # The last play shows it whole.
            raise MusterError(str(error).partition("\n")[0]) from None
        finally:
            try:
                journal.add_spans(host, setup.spans)
            except OSError as error:
                reporter.warn_unwritable(error)
        return setup.changed

    def _alone(self, role: Role, waits: bool) -> bool:
        """Applies the plan that the role's variables give, in the user's own play."""
        reporter = CommandReporter(self.reporter)
        part = plan_role(role, self._role_variables(role)).parts[role]
        force = frozenset(read_inputs({"muster_force": self.variable("muster_force")}, os.getcwd()).controls.force)
        context = Context(run_process, reporter.progress, reporter.warn)
        target = self._target(context, uuid.uuid4().hex, scratch_folder(task_id(self._task)), force)
        if self.check:
            return not waits and bool(part.preview(target))
        if not waits:
            forget_earlier_steps(target)
            return bool(part.start(target)) or target.client.installed
        ran = wait_for_steps(
            target, reporter.progress if self.host == self.task_vars["ansible_play_hosts"][0] else None
        )
        part.verify(target)
        return bool(ran)

    def _role_variables(self, role: Role) -> RoleVariables:
        prefix = f"{role.value}_"
        given, secrets = self.variables(lambda name: name.startswith(prefix)), self.variable("muster_secrets")
        return RoleVariables(
            self.host,
            {name.removeprefix(prefix): value for name, value in given.items()},
            Path(self._loader.get_basedir()),
            {name: str(value) for name, value in secrets.items()} if isinstance(secrets, dict) else {},
            os.environ,
            [str(name) for name in self.task_vars["groups"].get("head", ())],
        )

    def _target(self, context: Context, run_id: str, scratch: Path, force: frozenset[str]) -> Target:
        def client_for(host: str) -> NodeClient:
            return NodeClient(host, RunningInventory(self).channel_to(host), install=not self.check)

        channel = own_channel(self)
        client = NodeClient(self.host, channel, install=not self.check)
        return Target(self.host, client, client_for, context, run_id, scratch, force)
