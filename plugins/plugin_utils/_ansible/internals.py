"""All that this collection takes from ansible-core beyond what a plugin is documented to use.

tests/unit/commands/test_ansible_internals.py checks each function on the oldest and the newest core that we support.
"""

from __future__ import annotations

import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.inventory.manager import InventoryManager
from ansible.module_utils.ansible_release import __version__ as core_version
from ansible.playbook.play_context import PlayContext
from ansible.plugins.loader import connection_loader, lookup_loader


def run_folder() -> Path:
    """Returns a folder that every task of this ansible-playbook shares, and that Ansible removes at its end."""
    return Path(constants.DEFAULT_LOCAL_TMP)


def playbook_arguments() -> list[str]:
    """Returns the playbooks that the command line names."""
    return [str(argument) for argument in context.CLIARGS.get("args") or ()]


def extra_vars(task: Any) -> Mapping[str, object]:
    """Returns the extra variables, untemplated and in order."""
    return dict(task.get_variable_manager().extra_vars)


def play_variable_names(task: Any) -> frozenset[str]:
    """Returns the names that the play's `vars` set, which include those of the import that brought it in."""
    return frozenset(task.get_play().vars)


def task_id(task: Any) -> str:
    """Returns an ID that is the same for all hosts of a task, and differs between tasks."""
    return str(task._uuid)


def load_role(task: Any, name: str) -> None:
    """Parses a role as `include_role` would, and keeps nothing. Raises AnsibleError."""
    from ansible.playbook.role import Role
    from ansible.playbook.role.include import RoleInclude

    play = task.get_play()
    include = RoleInclude.load(name, play, variable_manager=task.get_variable_manager(), loader=task.get_loader())
    Role.load(include, play, from_include=True)


def render_template(action: Any, path: str, variables: Mapping[str, Any], more: Mapping[str, str]) -> str:
    """Returns a template's text as the lookup `template` gives it. Raises AnsibleError.

    The values of `more` are plain text.
    """
    lookup = lookup_loader.get("ansible.builtin.template", loader=action._loader, templar=action._templar)
    # Before 2.19 the lookup would read some texts as Python values.
    options = {"convert_data": False} if tuple(map(int, core_version.split(".")[:2])) < (2, 19) else {}
    return str(plain(lookup.run([path], variables=dict(variables), template_vars=dict(more), **options)[0] or ""))


def match_hosts(loader: Any, groups: Mapping[str, Sequence[str]], pattern: str, limit: str | None = None) -> list[str]:
    """Returns the hosts of `groups` that a pattern selects, within a `--limit`."""
    manager = InventoryManager(loader, parse=False)
    for group, hosts in groups.items():
        manager.add_group(group)
        for host in hosts:
            manager.add_host(host, group)
    manager.subset(limit)
    return [str(host.name) for host in manager.get_hosts(pattern)]


def open_connection(host: str, variables: Mapping[str, Any], password: str | None) -> Any:
    """Returns the connection plugin of another host, set up from its variables; None if there is no such plugin."""
    defaults = PlayContext(passwords={"conn_pass": password})
    defaults.remote_addr = str(variables.get("ansible_host", host))
    kind = str(variables.get("ansible_connection") or defaults.connection or constants.DEFAULT_TRANSPORT)
    connection = connection_loader.get("ssh" if kind == "smart" else kind, defaults, None)
    if connection is not None:
        names = constants.config.get_plugin_vars("connection", connection._load_name)
        settings = {"inventory_hostname": host, **{name: plain(variables[name]) for name in names if name in variables}}
        connection.set_options(task_keys={"password": password} if password else {}, var_options=settings)
    return connection


def kill_programs_of(thread: threading.Thread) -> None:
    """Ends the program, such as ssh, that a connection plugin runs in the thread. Only a local variable holds it."""
    frame = sys._current_frames().get(thread.ident or 0)
    while frame:
        for value in list(frame.f_locals.values()):
            # One that is still being started has no ID yet.
            if isinstance(value, subprocess.Popen) and getattr(value, "pid", None):
                with suppress(OSError):
                    value.kill()
        frame = frame.f_back


def plain(value: Any) -> Any:
    """Returns a templated value as built-in types, with no lazy container and no Vault text still to decrypt."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str.__str__(str(value)))
