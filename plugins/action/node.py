"""The task that every node role is made of."""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Any

from ..module_utils._base.context import Context
from ..module_utils._base.errors import MusterError
from ..module_utils._spec.inputs import read_inputs
from ..plugin_utils._ansible.action import MusterAction, display, scratch_folder
from ..plugin_utils._commands.journal import Journal
from ..plugin_utils._commands.node_play import NodePlay
from ..plugin_utils._commands.output import Output
from ..plugin_utils._process import run_process
from ..plugin_utils._setup.apply import wait_for_steps
from ..plugin_utils._setup.client import NodeClient
from ..plugin_utils._setup.role import NodeRun
from ..plugin_utils._setup.roles.registry import ORDER, load_role

ARGUMENTS = {
    "role": {"type": "str", "required": True, "choices": list(ORDER)},
    "phase": {"type": "str", "default": "start", "choices": ["start", "wait"]},
}
# Imported here, in Ansible's main process, so that each host's worker does not import them again.
ROLES = {name: load_role(name) for name in ORDER}


class ActionModule(MusterAction):
    _requires_connection = True

    def perform(self) -> dict[str, Any]:
        _, arguments = self.validate_argument_spec(ARGUMENTS)
        self.apply_environment()
        launch = self.variable("_muster_launch")
        apply = self._in_launch if launch else self._in_any_play
        return {"changed": apply(str(arguments["role"]), str(arguments["phase"]), launch)}

    def _in_launch(self, role: str, phase: str, launch: str) -> bool:
        journal = Journal(scratch_folder(launch))
        plan = journal.load("plan")
        output = Output(display.display, display.warning, Path(plan["log"]))
        journal.on_unwritable = output.warn_unwritable
        run = self._node_run(output, launch, {}, Path(plan["cwd"]), frozenset(plan["force"]), Path(plan["state_dir"]))
        play = NodePlay(journal, run)
        try:
            if phase == "start":
                return play.start(role) or run.client.installed
            show = output.say if run.host == plan["head"] else output.record_progress
            return play.wait(lambda text: show("\n".join(f"({run.host}) {line}" for line in text.split("\n"))))
        except MusterError as error:
            journal.add("failures", node=run.host, message=str(error))
            # The last play shows it whole.
            raise MusterError(str(error).partition("\n")[0]) from None

    def _in_any_play(self, name: str, phase: str, _launch: None) -> bool:
        output = Output(display.display, display.warning)
        variables = self.variables(lambda variable: variable.startswith(f"{name}_"))
        force = frozenset(read_inputs({"muster_force": self.variable("muster_force")}, os.getcwd()).controls.force)
        run = self._node_run(output, uuid.uuid4().hex, variables, Path(self._loader.get_basedir()), force)
        role = ROLES[name]
        if self._task.check_mode:
            return phase == "start" and role.would_change(run)
        if phase == "start":
            # Also when there is nothing to start, so that the wait does not report an earlier role's steps.
            run.client.call("steps_start", {"run": run.run_id, "steps": []})
            return role.start(run) or run.client.installed
        is_first = run.host == self.task_vars["ansible_play_hosts"][0]
        ran = wait_for_steps(run, output.say if is_first else None)
        return role.finish(run) or bool(ran)

    def _node_run(
        self,
        output: Output,
        run_id: str,
        variables: dict[str, Any],
        base_dir: Path,
        force: frozenset[str],
        state_dir: Path | None = None,
    ) -> NodeRun:
        host = str(self.task_vars["inventory_hostname"])
        install = not self._task.check_mode
        if state_dir:
            os.environ["MUSTER_STATE_DIR"] = str(state_dir)
        return NodeRun(
            host=host,
            client=NodeClient(host, self.own_channel(), install),
            variables=variables,
            context=Context(run_process, output.say, output.warn),
            run_id=run_id,
            scratch=scratch_folder(run_id if state_dir else str(self._task._uuid)),
            base_dir=base_dir,
            force=force,
            variable=self.variable,
            client_for=lambda other: NodeClient(other, self.channel_to(other), install),
        )
