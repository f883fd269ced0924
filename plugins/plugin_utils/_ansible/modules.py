"""The actions behind the public modules: they choose the user that a module runs as, and show its progress."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from ansible.parsing.vault import is_encrypted_file
from ansible.plugins.action.normal import ActionModule as NormalAction
from ansible.utils.unsafe_proxy import wrap_var

from ...module_utils._base.errors import MusterError
from ...module_utils._modules.from_action import DECRYPTED_FILE, PROGRESS_FILE, TASK_VARIABLES
from ...module_utils._skylet.client import NodeUnreachable
from .action import PlaybookReporter, scratch_folder
from .cluster_file import decrypt, find_cluster_file
from .connections import Become, ConnectionChannel
from .group_vars import GroupVariables
from .internals import connection_variables, inventory_groups, set_become, task_environment


class ModuleAction(NormalAction):  # type: ignore[misc]
    """Runs one of the provisioning modules."""

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        is_local = self._connection.transport == "local"
        result = self._run_here(tmp, task_vars or {}) if is_local else super().run(tmp, task_vars)
        if result.get("hosts"):
            theirs = GroupVariables(self._loader, inventory_groups(self._task))
            result["hosts"] = [theirs.for_host(host, host.get("groups", ())) for host in result["hosts"]]
        return result

    def _run_here(self, tmp: str | None, task_vars: dict[str, Any]) -> Any:
        # Another user has other credentials, keys and state than the playbooks and the inventory plugin.
        set_become(self._connection, None)
        with ExitStack() as stack:
            try:
                self._hand_over_file(stack)
            except MusterError as error:
                return {"failed": True, "msg": wrap_var(str(error)), "failure": {}}
            if not (self._task.async_val or self._task.no_log):
                stack.enter_context(_showing_progress(self._task))
            return super().run(tmp, _with_own_python(task_vars, self._task.delegate_to))

    def _hand_over_file(self, stack: ExitStack) -> None:
        """Finds the option `file`, and decrypts it for the module if need be. Raises MusterError."""
        if not (given := self._task.args.get("file")):
            return
        name = os.path.expanduser(os.path.expandvars(str(given)))
        path = os.path.join(self._loader.get_basedir(), name)
        if not os.path.exists(path) and os.path.exists(found := find_cluster_file(self, name)):
            self._task.args["file"] = path = wrap_var(os.path.abspath(found))
        if _is_in_vault(path):
            # A module that runs in the background reads it later. The folder goes when ansible-playbook ends.
            folder, is_deleted = scratch_folder("modules"), not self._task.async_val
            copy = stack.enter_context(tempfile.NamedTemporaryFile("wb", buffering=0, dir=folder, delete=is_deleted))  # noqa: SIM115
            copy.write(decrypt(self._loader, path))
            stack.enter_context(_with_environment(self._task, {DECRYPTED_FILE: copy.name}))


class JobAction(NormalAction):  # type: ignore[misc]
    """Runs `job` or `job_info` as the user whose skylet the host has."""

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        task_vars = task_vars or {}
        try:
            owner = self._owner(task_vars) if self._connection.become else None
        except MusterError as error:
            return {
                "unreachable" if isinstance(error, NodeUnreachable) else "failed": True,
                "msg": wrap_var(str(error)),
            }
        set_become(self._connection, self._connection.become if owner else None, owner)
        names = " ".join(task_environment(self))
        with _with_environment(self._task, {TASK_VARIABLES: names} if names else {}):
            return super().run(tmp, task_vars)

    def _owner(self, task_vars: Mapping[str, Any]) -> str | None:
        host = str(self._task.delegate_to or task_vars["inventory_hostname"])
        login = ConnectionChannel(self._connection, self._play_context.executable)
        return Become(self, connection_variables(self, task_vars)).channel(host, login).owner()


def _is_in_vault(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # The module says what is wrong with the file.
        return bool(is_encrypted_file(file))
    return False


@contextmanager
def _with_environment(task: Any, more: Mapping[str, str]) -> Iterator[None]:
    before = task.environment
    task.environment = [*(before if isinstance(before, list) else [before]), wrap_var(dict(more))]
    try:
        yield
    finally:
        task.environment = before


@contextmanager
def _showing_progress(task: Any) -> Iterator[None]:
    done = threading.Event()
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace", prefix="muster-progress-") as file:
        follower = threading.Thread(target=_show_lines, args=(file, done), daemon=True)
        follower.start()
        try:
            with _with_environment(task, {PROGRESS_FILE: file.name}):
                yield
        finally:
            done.set()
            follower.join()


def _with_own_python(task_vars: dict[str, Any], delegate: str | None) -> dict[str, Any]:
    """A localhost that the inventory lists would get the system's Python, which lacks boto3."""
    default = {"ansible_python_interpreter": sys.executable}
    delegated = task_vars.get("ansible_delegated_vars", {})
    if delegate in delegated:
        return {**task_vars, "ansible_delegated_vars": {**delegated, delegate: {**default, **delegated[delegate]}}}
    return {**default, **task_vars}


def _show_lines(file: IO[str], done: threading.Event) -> None:
    pending, last_round = "", False
    while not last_round:
        last_round = done.wait(0.1)
        *lines, pending = (pending + file.read()).split("\n")
        for line in lines:
            PlaybookReporter().progress(line)
