"""What our action plugins take from Ansible: variables, connections and the display."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

from ansible import constants as C
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.playbook.play_context import PlayContext
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import connection_loader

from ...module_utils._base.context import TIMED_OUT, Completed
from ...module_utils._base.errors import MusterError
from .._setup.client import SSH_FAILED, Channel
from .._setup.log_lines import printable
from .display import live_display

display = live_display()


def plain(value: Any) -> Any:
    """A templated value as built-in types: no lazy container, and no Vault text still to decrypt."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str.__str__(str(value)))


def scratch_folder(name: str) -> Path:
    """A private folder that every task of this ansible-playbook shares, and that Ansible removes at its end."""
    folder = Path(C.DEFAULT_LOCAL_TMP) / f"muster-{name}"
    with suppress(OSError):  # most commands put nothing there
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class ConnectionChannel:
    """Shell commands over an Ansible connection, as the login user."""

    def __init__(self, connection: Any, executable: str | None) -> None:
        self.connection = connection
        self.executable = executable
        self.lock = threading.Lock()

    def __call__(self, command: str, stdin: bytes, timeout: float) -> Completed:
        if self.executable:
            command = f"{self.executable} -c {shlex.quote(command)}"
        # Connection plugins have no time limit for a command that has begun, so it runs in a thread that can be left.
        result: Future[Completed] = Future()
        thread = threading.Thread(target=copy_context().run, args=(self._run, command, stdin, result), daemon=True)
        with self.lock:
            thread.start()
            thread.join(timeout)
            if result.done():
                return result.result()
            _kill_programs_of(thread)
        return Completed(TIMED_OUT, b"", f"no answer in {timeout:g} s".encode())

    def _run(self, command: str, stdin: bytes, result: Future[Completed]) -> None:
        try:
            status, stdout, stderr = self.connection.exec_command(command, in_data=stdin, sudoable=False)
            result.set_result(Completed(status or 0, _as_bytes(stdout), _as_bytes(stderr)))
        except AnsibleConnectionFailure as error:
            result.set_result(Completed(SSH_FAILED, b"", str(error).encode()))
        except Exception as error:
            result.set_exception(error)


def _kill_programs_of(thread: threading.Thread) -> None:
    """Such as ssh. A connection plugin keeps its process nowhere but in a local variable."""
    frame = sys._current_frames().get(thread.ident or 0)
    while frame:
        for value in list(frame.f_locals.values()):
            if isinstance(value, subprocess.Popen):
                with suppress(OSError):
                    value.kill()
        frame = frame.f_back


class MusterAction(ActionBase):  # type: ignore[misc]
    """Runs `perform` in Ansible's own process, which costs a fraction of a module and allows live output."""

    _requires_connection = False
    _supports_check_mode = True

    @abstractmethod
    def perform(self) -> dict[str, Any]:
        """The task's result; a MusterError fails the task with its text."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        verbosity, environ = display.verbosity, dict(os.environ)
        # From -vvv the ssh connection prints every reply, and replies can hold the token or a job's output.
        display.verbosity = min(verbosity, 2)
        try:
            return self.perform()
        except MusterError as error:
            return self.failure(str(error))
        finally:
            display.verbosity = verbosity
            os.environ.clear()
            os.environ.update(environ)

    def failure(self, message: str) -> dict[str, Any]:
        """The callback shows `msg` as one line of JSON, so a text that this would garble is shown here, as it is."""
        headline, _, detail = message.partition("\n")
        if detail or '"' in headline:
            display.display(printable(message), color=C.COLOR_ERROR)
        return {"failed": True, "changed": False, "msg": headline.rstrip(":")}

    def variable(self, name: str, default: Any = None) -> Any:
        if name not in self.task_vars:
            return default
        try:
            return plain(self._templar.template(self.task_vars[name]))
        except AnsibleError as error:
            raise MusterError(
                f"{name} cannot be templated: {error}\n"
                "Mark text that is no template `!unsafe`, or put it in muster_file."
            ) from None

    def variables(self, wanted: Callable[[str], bool]) -> dict[str, Any]:
        return {str(name): self.variable(name) for name in list(self.task_vars) if wanted(name)}

    def apply_environment(self) -> None:
        """Ansible applies the `environment` keyword to modules only, and credentials often come that way."""
        layers = self._task.environment or []
        for layer in layers if isinstance(layers, list) else [layers]:
            os.environ.update({key: str(value) for key, value in (plain(self._templar.template(layer)) or {}).items()})

    def own_channel(self) -> Channel:
        return ConnectionChannel(self._connection, self._play_context.executable)

    def channel_to(self, host: str) -> Channel:
        """A connection to another host of the inventory, with that host's own settings."""
        if host not in self.task_vars["hostvars"]:
            raise MusterError(f"{host} is not in the inventory.")
        known = self.task_vars["hostvars"][host]
        defaults = PlayContext(passwords={"conn_pass": self._play_context.password})
        defaults.remote_addr = str(known.get("ansible_host", host))
        kind = known.get("ansible_connection") or defaults.connection or C.DEFAULT_TRANSPORT
        connection = connection_loader.get("ssh" if kind == "smart" else str(kind), defaults, None)
        if connection is None:
            raise MusterError(f"{host}: Ansible has no connection plugin `{kind}`.")
        names = C.config.get_plugin_vars("connection", connection._load_name)
        settings = {name: plain(known[name]) for name in names if name in known}
        keywords = {"password": defaults.password} if defaults.password else {}
        connection.set_options(task_keys=keywords, var_options={"inventory_hostname": host, **settings})
        return ConnectionChannel(connection, known.get("ansible_shell_executable"))


def _as_bytes(output: Any) -> bytes:
    return output if isinstance(output, bytes) else output.encode() if isinstance(output, str) else output.read()
