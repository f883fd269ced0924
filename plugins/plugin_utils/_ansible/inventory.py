"""The running inventory as the commands see it, and shell commands over its hosts' connections."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ...module_utils._base.context import TIMED_OUT, Completed
from ...module_utils._base.errors import MusterError
from ...module_utils._provision.description import InventoryHost
from ...module_utils._transport.channel import Channel
from .action import MusterAction
from .internals import kill_programs_of, match_hosts, open_connection, plain


class RunningInventory:
    """Implements the commands' Inventory from one task's variables."""

    def __init__(self, action: MusterAction) -> None:
        self._action = action
        self._hostvars = action.task_vars["hostvars"]
        self.groups: Mapping[str, Sequence[str]] = action.task_vars["groups"]

    def is_our_host(self, host: str) -> bool:
        return "muster_host" in self._hostvars[host] and self._hostvars[host]["muster_host"]["name"] == host

    def match(self, pattern: str) -> list[InventoryHost]:
        return [
            InventoryHost(
                name, *(plain(self._hostvars[name].get(key)) for key in ("ansible_host", "muster_internal_ip"))
            )
            for name in match_hosts(self._action._loader, self.groups, pattern)
        ]

    def channel_to(self, host: str) -> Channel:
        if host not in self._hostvars:
            raise MusterError(f"{host} is not in the inventory.")
        variables = self._hostvars[host]
        connection = open_connection(host, variables, self._action._play_context.password)
        if connection is None:
            raise MusterError(f"{host}: Ansible has no connection plugin `{variables.get('ansible_connection')}`.")
        return ConnectionChannel(connection, variables.get("ansible_shell_executable"))

    def left_out_by_limit(self, new_hosts: Mapping[str, Sequence[str]]) -> list[str]:
        if not (limit := self._action.task_vars.get("ansible_limit")):
            return []
        groups = {group: list(hosts) for group, hosts in self.groups.items()}
        for host, own in new_hosts.items():
            for group in ("all", *own):
                groups.setdefault(group, []).append(host)
        return sorted(new_hosts.keys() - set(match_hosts(self._action._loader, groups, "all", limit)))


def own_channel(action: MusterAction) -> Channel:
    """Returns a channel over the connection of the action's own task."""
    return ConnectionChannel(action._connection, action._play_context.executable)


class ConnectionChannel:
    """Runs shell commands over an Ansible connection, as the login user."""

    def __init__(self, connection: Any, executable: str | None) -> None:
        self._connection = connection
        self._executable = executable
        self._lock = threading.Lock()

    def __call__(self, command: str, stdin: bytes, timeout: float) -> Completed:
        if self._executable:
            command = f"{self._executable} -c {shlex.quote(command)}"
        # Connection plugins have no time limit for a command that has begun, so it runs in a thread that can be left.
        result: Future[Completed] = Future()
        thread = threading.Thread(target=copy_context().run, args=(self._run, command, stdin, result), daemon=True)
        with self._lock:
            thread.start()
            thread.join(timeout)
            if result.done():
                return result.result()
            kill_programs_of(thread)
        return Completed(TIMED_OUT, b"", f"no answer in {timeout:g} s".encode(), no_answer=True)

    def _run(self, command: str, stdin: bytes, result: Future[Completed]) -> None:
        try:
            status, stdout, stderr = self._connection.exec_command(command, in_data=stdin, sudoable=False)
            result.set_result(Completed(status or 0, _as_bytes(stdout), _as_bytes(stderr)))
        except AnsibleConnectionFailure as error:
            result.set_result(Completed(1, b"", str(error).encode(), no_answer=True))
        except Exception as error:
            result.set_exception(error)


def _as_bytes(output: Any) -> bytes:
    return output if isinstance(output, bytes) else output.encode() if isinstance(output, str) else output.read()
