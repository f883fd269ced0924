"""The action `node`, which applies one role's part of a plan."""

from __future__ import annotations

import os
import uuid
from dataclasses import replace
from enum import Enum
from pathlib import Path

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._skylet.protocol.node import SPEC_READ
from ...module_utils._spec.inputs import read_inputs
from .._commands.reporting import CommandReporter
from .._process import run_process
from .._setup import preflight
from .._setup.apply import NodeSetup
from .._setup.change import Change, task_result
from .._setup.client import NodeClient, NotInstalled
from .._setup.part import Part, RoleVariables
from .._setup.plan import Role, plan_role
from .._setup.roles.dependencies import DependenciesPart
from .._setup.roles.ray import RayWorkerPart
from .._setup.roles.skylet import NOT_INSTALLED, SkyletPart
from .._setup.steps import Target, change_of, forget_earlier_steps, wait_for_earlier_steps, wait_for_steps
from .._setup.trial import TrialClient, upgrade_of
from . import role_memory, templates
from .action import MusterAction, TaskResult, scratch_folder
from .internals import task_id
from .inventory import RunningInventory, own_channel
from .journal import Journal
from .restarts import SERVICES, Restarts


class Phase(Enum):
    """What a task does of its role's work. plugins/modules/node.py describes each."""

    CHECK = "check"
    INSTALL = "install"
    START = "start"
    WAIT = "wait"
    NOTIFY = "notify"


_NODE_ARGUMENTS = {
    "role": {"type": "str", "required": True, "choices": [role.value for role in Role]},
    "phase": {"type": "str", "default": "start", "choices": [phase.value for phase in Phase]},
    "service": {"type": "str", "choices": list(SERVICES)},
}


class NodeAction(MusterAction):
    _requires_connection = True

    def perform(self) -> TaskResult:
        __, arguments = self.validate_argument_spec(_NODE_ARGUMENTS, required_if=[("phase", "notify", ["service"])])
        role, phase = Role(str(arguments["role"])), Phase(str(arguments["phase"]))
        launch = self.variable("_muster_launch")
        restarts = Restarts(scratch_folder(launch or "roles"), self.node)
        if phase is Phase.NOTIFY:
            service = str(arguments["service"])
            has_restarted = restarts.has(service)
            # A launch tells each of its plays that has roles of the user's.
            if not launch:
                restarts.forget(service)
            return {"changed": has_restarted}
        self.apply_environment()
        changes = self._in_launch(role, phase, launch) if launch else self._alone(role, phase)
        result = task_result(self.node, changes, bool(self._task.diff))
        restarts.note(changes)
        return dict(result)

    @property
    def node(self) -> str:
        """The host that the task's connection leads to."""
        return str(self._task.delegate_to or self.host)

    def _in_launch(self, role: Role, phase: Phase, run_id: str) -> list[Change]:
        """Runs one stage of the plan that the launch's first play built."""
        journal, host = Journal(scratch_folder(run_id)), self.host
        play, reporter = journal.play, CommandReporter(self.reporter)
        if play.log:
            reporter.open_log(play.log)
        context = Context(run_process, reporter.progress, reporter.warn, play.state_dir)
        setup = NodeSetup(journal.plans.load(host), self._target(context, run_id, journal.folder, play.force))
        try:
            if role is Role.SKYLET and phase is Phase.START:
                self._configure(setup, journal)
            elif phase is Phase.WAIT and journal.due_roles.load(host):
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
        return _installation(setup.target.client) + setup.changes

    def _configure(self, setup: NodeSetup, journal: Journal) -> None:
        """A node is configured even if a template is wrong, since that is what arms its autostop."""
        try:
            setup.plan = templates.in_plan(self, setup.plan, self.task_vars)
        finally:
            journal.due_roles.save(self.host, setup.configure())

    def _alone(self, role: Role, phase: Phase) -> list[Change]:
        """Applies the plan that the role's variables give, in the user's own play."""
        reporter, memory = CommandReporter(self.reporter), role_memory.recall(self.node)
        part = self._part(role)
        force = frozenset(read_inputs({"muster_force": self.variable("muster_force")}, os.getcwd()).controls.force)
        context = Context(run_process, reporter.progress, reporter.warn)
        target = self._target(context, uuid.uuid4().hex, scratch_folder(task_id(self._task)), force)
        # A task with `check_mode: false` finds the node as it is.
        target = replace(target, foreseen=memory.foreseen) if self.check else target
        if isinstance(part, SkyletPart):
            part = part.with_templates(templates.render(self, self.task_vars))
        elif isinstance(part, DependenciesPart):
            part = replace(part, recorded=part.recorded or memory.head_versions)
        elif isinstance(part, RayWorkerPart) and self.check:
            part = replace(part, head_foreseen=role_memory.recall(part.head).foreseen)

        if phase is Phase.WAIT:
            return [] if self.check else self._wait(part, target)
        changes: list[Change] = []
        if phase is Phase.CHECK:
            memory.head_versions = self._check(part, target)
        elif phase is Phase.INSTALL:
            changes = _install(target)
        elif self.check:
            changes = part.preview(target)
        else:
            forget_earlier_steps(target)
            changes = _installation(target.client) + part.start(target)
            # `throttle` limits each task by itself, so the one that queues a host's steps must last as long as they do.
            if self._task.throttle and wait_for_earlier_steps(target):
                part.verify(target)
        if self.check or phase is Phase.CHECK:
            role_memory.remember(self.node, memory)
        return changes

    def _check(self, part: Part, target: Target) -> dict[str, str]:
        """Returns the versions of a worker's head. Raises MusterError for what the Ray role would refuse."""
        packages = DependenciesPart.from_variables(self._role_variables(Role.DEPENDENCIES))
        if not isinstance(part, RayWorkerPart):
            preflight.check_head(target, packages)
            return {}
        head = part.find_head(target)
        preflight.check_worker(target, head, packages, bool(self.variable("docker_init_image")))
        return dict(head.versions)

    def _wait(self, part: Part, target: Target) -> list[Change]:
        is_shown = self.host == self.task_vars["ansible_play_batch"][0]
        ran = wait_for_steps(target, target.context.progress if is_shown else None)
        part.verify(target)
        return [change_of(step) for step in ran]

    def _part(self, role: Role) -> Part:
        return plan_role(role, self._role_variables(role)).parts[role]

    def _role_variables(self, role: Role) -> RoleVariables:
        prefix = f"{role.value}_"
        given, secrets = self.variables(lambda name: name.startswith(prefix)), self.variable("muster_secrets")
        return RoleVariables(
            self.node,
            {name.removeprefix(prefix): value for name, value in given.items()},
            Path(self._loader.get_basedir()),
            {name: str(value) for name, value in secrets.items()} if isinstance(secrets, dict) else {},
            os.environ,
            [str(name) for name in self.task_vars["groups"].get("head", ())],
        )

    def _target(self, context: Context, run_id: str, scratch: Path, force: frozenset[str]) -> Target:
        def client_for(host: str) -> NodeClient:
            channel = own_channel(self) if host == self.node else RunningInventory(self).channel_to(host)
            return TrialClient(host, channel) if self.check else NodeClient(host, channel, install=True)

        return Target(self.node, client_for(self.node), client_for, context, run_id, scratch, force)


def _install(target: Target) -> list[Change]:
    """Any call installs skylet where it is due. In a dry run, none does."""
    if target.foreseen.configurations:  # an earlier role has brought this one in
        return []
    try:
        target.client.call(SPEC_READ)
    except NotInstalled:
        return [NOT_INSTALLED]
    return _installation(target.client) + upgrade_of(target.client)


def _installation(client: NodeClient) -> list[Change]:
    return [Change("skylet", "the node did not have this release's")] if client.installed else []
