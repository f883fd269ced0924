"""The base of our actions: it gives them the task's variables and environment, and shows their errors."""

from __future__ import annotations

import io
import os
import sys
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display
from ansible.utils.unsafe_proxy import wrap_var

from ...module_utils._base.errors import MusterError
from .._setup.log_lines import printable
from .internals import plain, run_folder

# What Ansible takes from an action: free-form values by name.
TaskResult = dict[str, Any]

_PROSE_CALLBACKS = ("default", "minimal", "debug", "yaml", "unixy", "awx_display")

display = Display()
# An action is imported in Ansible's main process, which prints for its workers and flushes only between tasks.
# Under `tee` or in CI, a long task would otherwise show nothing.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(line_buffering=True)


class PlaybookReporter:
    """Shows a command's lines at once, and none of them under `no_log`."""

    def __init__(self, no_log: bool = False) -> None:
        self._no_log = no_log

    def progress(self, text: str) -> None:
        self.show(text)

    def output(self, text: str) -> None:
        self.show(text)

    def warn(self, text: str) -> None:
        if not self._no_log:
            display.warning(text)

    def show(self, text: str, color: str | None = None) -> None:
        if not self._no_log:
            display.display(text, color=color, stderr=not _stdout_is_prose())


def _stdout_is_prose() -> bool:
    """Any other callback may be writing a document for a program, which our lines would spoil."""
    return str(constants.DEFAULT_STDOUT_CALLBACK).rpartition(".")[2] in _PROSE_CALLBACKS


def scratch_folder(name: str) -> Path:
    """Returns a private folder that the tasks of this ansible-playbook share, and that goes when it ends."""
    folder = run_folder() / f"muster-{name}"
    with suppress(OSError):  # most commands put nothing there
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class MusterAction(ActionBase):  # type: ignore[misc]
    """Runs `perform` in Ansible's own process, which costs a fraction of a module and allows live output."""

    _requires_connection = False
    _supports_check_mode = True

    @abstractmethod
    def perform(self) -> TaskResult:
        """Returns the task's result, which is never templated. A MusterError fails the task with its text."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> TaskResult:
        super().run(tmp, task_vars)
        self.task_vars = task_vars or {}
        environ = dict(os.environ)
        levels = {name: getattr(display, name) for name in ("verbosity", "log_verbosity") if hasattr(display, name)}
        # From -vvv the ssh connection prints and logs every reply, and replies can hold the token or a job's output.
        vars(display).update({name: min(level, 2) for name, level in levels.items()})
        try:
            return dict(wrap_var(self.perform()))
        except MusterError as error:
            return dict(wrap_var(self.failure(str(error))))
        finally:
            vars(display).update(levels)
            os.environ.clear()
            os.environ.update(environ)

    @property
    def host(self) -> str:
        return str(self.task_vars["inventory_hostname"])

    @property
    def no_log(self) -> bool:
        return bool(self._task.no_log)

    @property
    def reporter(self) -> PlaybookReporter:
        return PlaybookReporter(self.no_log)

    @property
    def check(self) -> bool:
        return bool(self._task.check_mode)

    def failure(self, message: str) -> TaskResult:
        """The callback shows `msg` as one line of JSON, so a text that this would garble is shown here, as it is."""
        headline, __, detail = message.partition("\n")
        if detail or '"' in headline:
            self.reporter.show(printable(message), constants.COLOR_ERROR)
        return {"failed": True, "changed": False, "msg": headline.rstrip(":") if _stdout_is_prose() else message}

    def variable(self, name: str) -> Any:
        """Returns a variable, templated; None if it is not set. Raises MusterError if it cannot be templated."""
        try:
            return plain(self._templar.template(self.task_vars[name])) if name in self.task_vars else None
        except AnsibleError as error:
            cause = "" if name == "muster_secrets" else f": {error}"  # Ansible's message quotes the value
            raise MusterError(
                f"{name} cannot be templated{cause}\nMark text that is no template `!unsafe`, or put it in muster_file."
            ) from None

    def variables(self, wanted: Callable[[str], bool]) -> dict[str, object]:
        return {str(name): self.variable(name) for name in list(self.task_vars) if wanted(name)}

    def apply_environment(self) -> None:
        """Applies the `environment` keyword, which Ansible does for modules only. Credentials often come that way."""
        layers = self._task.environment or []
        for layer in layers if isinstance(layers, list) else [layers]:
            os.environ.update({key: str(value) for key, value in (plain(self._templar.template(layer)) or {}).items()})
