"""The task that does a playbook's work on the controller."""

from __future__ import annotations

import importlib
import os
import shutil
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible import constants as C
from ansible import context
from ansible.inventory.manager import InventoryManager
from ansible.module_utils.basic import missing_required_lib
from ansible.utils.collection_loader import AnsibleCollectionRef
from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils._base.context import Context
from ..module_utils._base.errors import MusterError
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._providers.static.provider import InventoryHost
from ..module_utils._spec.commands import takes
from ..module_utils._spec.inputs import Inputs, read_inputs
from ..module_utils._spec.variables import PREFIX, is_input_variable
from ..plugin_utils._ansible.action import MusterAction, display, plain, scratch_folder
from ..plugin_utils._ansible.playbooks import playbooks_of_run
from ..plugin_utils._commands.dispatch import COMMANDS, FIRST_PLAYS, run_command, write_result
from ..plugin_utils._commands.inventory import run_group
from ..plugin_utils._commands.journal import Journal
from ..plugin_utils._commands.output import Output
from ..plugin_utils._commands.session import PHASES, Playbook, Report, Session
from ..plugin_utils._process import run_process

ARGUMENTS = {"name": {"type": "str", "required": True, "choices": list(COMMANDS)}}
_TAGGED = ("launch", "start")


class ActionModule(MusterAction):
    def perform(self) -> dict[str, Any]:
        _, arguments = self.validate_argument_spec(ARGUMENTS)
        name = str(arguments["name"])
        earlier = self.variable("_muster_earlier") or {}
        run_id, report = earlier.get("id") or uuid.uuid4().hex[:12], Report(billed=earlier.get("billed", ""))
        try:
            self.apply_environment()
            session = self._session(name, run_id, report)
            if session.playbook.phases:
                run_command(name, session)
        except (MusterError, OSError) as error:
            report.fail(str(error))
        self._write_result(report)
        result = report.to_result()
        return wrap_var(  # type: ignore[no-any-return]
            {
                "changed": report.changed,
                "result": result,
                "summary": "\n".join(report.summary),
                "error": report.error,
                # What the task set_stats returns, without the time and the lines that one more task takes.
                "ansible_stats": {"data": _stats(result), "per_host": False, "aggregate": True},
                "hosts": [{"name": host.name, "groups": list(host.groups), **host.variables} for host in report.hosts],
                "run": {"id": run_id, "billed": report.billed},
                "launch": run_id if report.continues else "",
                "group": run_group(run_id) if report.continues else "!all",
            }
        )

    def _write_result(self, report: Report) -> None:
        def say_what_is_billed() -> None:
            is_deleted = any(cluster["status"] == "absent" for cluster in report.clusters.values())
            if report.error and not is_deleted:
                report.fail(report.billed)
                report.billed = ""

        # A managed job that has been submitted gives its own account.
        if not report.jobs:
            say_what_is_billed()
        had_failed = report.error is not None
        with suppress(MusterError, OSError):
            inputs = read_inputs({"muster_result_file": self.variable("muster_result_file")}, os.getcwd())
            if inputs.controls.result_file:
                write_result(report, inputs.controls.result_file)
        if not had_failed:
            say_what_is_billed()

    def _inputs(self, name: str, journal: Journal) -> Inputs:
        """They are read once, by a playbook's first play."""
        if earlier := journal.take_inputs(name):
            return earlier
        if name == "finish":
            raise MusterError(f"What the first play left in {journal.folder} is gone. Run the playbook again.")
        command = self.variable("_muster_playbook") if name in FIRST_PLAYS else name
        extra = self._task.get_variable_manager().extra_vars
        inputs = read_inputs(self.variables(is_input_variable), os.getcwd(), extra)
        inputs = inputs.for_command(command, self._is_for_another)
        if name in (*_TAGGED, "adopt", *FIRST_PLAYS):
            journal.reserve_room()
        if name in FIRST_PLAYS:
            journal.save_inputs(command, inputs)
        return inputs

    def _is_for_another(self, control: str) -> bool:
        """A site.yml or an AWX workflow gives the same variables to all of its playbooks."""
        variable = PREFIX + control
        is_extra = variable in self._task.get_variable_manager().extra_vars
        is_everyones = is_extra or variable not in self._task.get_play().vars
        # A workflow's other steps cannot be seen from here. To take one node for all of them could not be undone.
        if is_extra and "awx_workflow_job_id" in self.task_vars and control != "node":
            return True
        others = playbooks_of_run(self._loader)
        return any(takes(other, control) and (is_everyones or variable in given) for other, given in others)

    def _session(self, name: str, run_id: str, report: Report) -> Session:
        if self.task_vars["inventory_hostname"] not in C.LOCALHOST:
            raise MusterError(
                "--limit leaves out localhost, where this playbook does its work. Add it, or drop --limit."
            )
        output = Output(display.display, display.warning)
        journal = Journal(scratch_folder(run_id), output.warn_unwritable)
        inputs = self._inputs(name, journal)
        library_context = Context(run_process, output.say, output.warn)
        hostvars = self.task_vars["hostvars"]
        playbook = Playbook(
            program=_program(),
            cwd=Path.cwd(),
            check=bool(self._task.check_mode),
            phases=self._phases() if name in _TAGGED else frozenset(PHASES),
            groups=self.task_vars["groups"],
            variable=self.variable,
            is_our_host=lambda host: "muster_host" in hostvars[host] and hostvars[host]["muster_host"]["name"] == host,
            channel_to=self.channel_to,
            find_role=_find_role,
            missing_library=missing_required_lib,
            left_out_by_limit=self._left_out_by_limit,
        )
        clusters = Clusters(library_context, self._resolve_pattern)
        return Session(run_id, inputs, playbook, library_context, clusters, journal, output, report)

    def _phases(self) -> frozenset[str]:
        """Each phase counts as a task with its own tag, and with those that the user put on the import."""
        wanted, skipped = set(self.task_vars["ansible_run_tags"]), set(self.task_vars["ansible_skip_tags"])
        inherited = (set(self._task.tags) - {"always"}) | {"all", "tagged"}
        return frozenset(phase for phase in PHASES if wanted & (tags := inherited | {phase}) and not skipped & tags)

    def _inventory(self, more: Mapping[str, Sequence[str]]) -> Any:
        """A copy of the running inventory's hosts and groups, with more hosts, on which to try patterns."""
        manager = InventoryManager(self._loader, parse=False)
        members = [(host, group) for group, hosts in self.task_vars["groups"].items() for host in hosts]
        for host, group in [*members, *((host, group) for host, own in more.items() for group in ("all", *own))]:
            manager.add_group(group)
            manager.add_host(host, group)
        return manager

    def _resolve_pattern(self, pattern: str) -> list[InventoryHost]:
        known = self.task_vars["hostvars"]
        return [
            InventoryHost(str(name), *(plain(known[name].get(key)) for key in ("ansible_host", "muster_internal_ip")))
            for name in (host.name for host in self._inventory({}).get_hosts(pattern))
        ]

    def _left_out_by_limit(self, groups: Mapping[str, Sequence[str]]) -> list[str]:
        if not self.task_vars.get("ansible_limit"):
            return []
        manager = self._inventory(groups)
        manager.subset(self.task_vars["ansible_limit"])
        return sorted(groups.keys() - {host.name for host in manager.get_hosts("all")})


def _stats(result: Mapping[str, Any]) -> dict[str, Any]:
    shared = {key: value for key, value in result.items() if key != "clusters"}
    return {"muster_results": {cluster["name"]: {**shared, "clusters": [cluster]} for cluster in result["clusters"]}}


def _find_role(name: str) -> str:
    """A role's folder, or its own name if it is a collection's."""
    if AnsibleCollectionRef.is_valid_fqcr(name, "role") and "/" not in name:
        package = AnsibleCollectionRef.from_fqcr(name, "role").n_python_package_name
        with suppress(ImportError):
            importlib.import_module(package)
            return name
    playbooks = [Path(argument).absolute().parent for argument in context.CLIARGS.get("args") or ()]
    places = [place for folder in (*playbooks, Path.cwd()) for place in (folder / "roles", folder)]
    places += map(Path, C.DEFAULT_ROLES_PATH)
    for folder in (place / os.path.expanduser(name) for place in places):
        if any((folder / part).is_dir() for part in ("tasks", "meta")):
            return str(folder)
    looked = ", ".join(dict.fromkeys(map(str, places)))
    raise MusterError(f"muster_pre_roles: there is no role {name} in an installed collection, or in {looked}.")


def _program() -> str:
    """How to name this same ansible-playbook in a command that the user can paste."""
    own = Path(sys.argv[0]).absolute()
    on_path = shutil.which("ansible-playbook")
    if own.name != "ansible-playbook" or (on_path and own.samefile(on_path)):
        return "ansible-playbook"
    return str(own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own)
