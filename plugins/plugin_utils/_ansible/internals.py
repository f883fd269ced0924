"""All that this collection takes from ansible-core beyond what a plugin is documented to use.

tests/unit/commands/test_ansible_internals.py checks each function on the oldest and the newest core that we support.
"""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ansible import constants, context, errors
from ansible.inventory.group import Group
from ansible.inventory.manager import InventoryManager
from ansible.module_utils.ansible_release import __version__ as core_version
from ansible.playbook.play_context import PlayContext
from ansible.plugins.loader import become_loader, connection_loader, lookup_loader
from ansible.vars.plugins import get_vars_from_inventory_sources

# From 2.19 `omit` raises this, and before that it is a placeholder.
_OMITTED = [errors.AnsibleValueOmittedError] if hasattr(errors, "AnsibleValueOmittedError") else []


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


def inventory_groups(task: Any) -> Mapping[str, Any]:
    """Returns the running inventory's groups by name."""
    groups: Mapping[str, Any] = task.get_variable_manager()._inventory.groups
    return groups


def group_variable_names(loader: Any, groups: Mapping[str, Any], name: str) -> frozenset[str]:
    """Returns the names that a group and its parents set, but for `all`. The group need not exist yet.

    They come from the inventory itself, and from the group_vars beside its sources and beside the playbooks.
    """
    group = groups.get(name) or Group(name)
    family = [each for each in (group, *group.get_ancestors()) if each.name != "all"]
    sources = context.CLIARGS.get("inventory") or constants.DEFAULT_HOST_LIST
    # `ansible` and ansible-inventory have a folder in place of playbooks, and other words as their arguments.
    playbooks = [] if "basedir" in context.CLIARGS else [each for each in playbook_arguments() if os.path.isfile(each)]
    places = [*([sources] if isinstance(sources, str) else sources), *playbooks]
    places += [loader.get_basedir()] if context.CLIARGS.get("basedir") or loader.get_basedir() != os.getcwd() else []
    names = {key for each in family for key in each.vars}
    for place in dict.fromkeys(os.path.abspath(each) for each in places if os.path.exists(each)):
        for stage in ("inventory", "task"):
            with suppress(errors.AnsibleError):  # Ansible reports it, if a task needs those variables.
                names.update(get_vars_from_inventory_sources(loader, [place], family, stage))
    return frozenset(map(str, names))


class TemplatedVariables(Mapping[str, Any]):
    """A host's variables, each templated when it is read, which may raise AnsibleError. An omitted one is None."""

    def __init__(self, action: Any, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self._templar = action._templar.copy_with_new_env(available_variables=variables)

    def __getitem__(self, name: str) -> Any:
        with suppress(*_OMITTED):
            value = plain(self._templar.template(self._variables[name]))
            return None if isinstance(value, str) and value.startswith("__omit_place_holder__") else value
        return None

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def variables_of(action: Any, host: str) -> Mapping[str, Any]:
    """Returns what the task would see if it were delegated to that host of the inventory: the play's variables too."""
    task, manager = action._task, action._task.get_variable_manager()
    found = manager.get_vars(play=task.get_play(), host=manager._inventory.get_host(host), task=task)
    return TemplatedVariables(action, found)


def connection_variables(action: Any, task_vars: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the variables of the host that the task connects to, which `delegate_to` may have chosen."""
    delegated = task_vars.get("ansible_delegated_vars", {})
    return TemplatedVariables(action, delegated.get(action._task.delegate_to, task_vars))


def task_environment(action: Any) -> dict[str, str]:
    """Returns the `environment` keyword, merged and templated as for a module."""
    merged: dict[str, Any] = {}
    action._compute_environment_string(merged)
    return {str(name): str(value) for name, value in plain(merged).items()}


def task_keywords(action: Any) -> dict[str, Any]:
    """Returns the keywords that connection and become plugins read, with the passwords that the command line gave."""
    task = action._task
    names = ("remote_user", "port", "become", "become_method", "become_user", "become_flags", "become_exe")
    # From 2.21 the task's own attribute is the plugin that its host's variables chose.
    connection = (task.get_ds() or {}).get("connection") or task._parent._get_parent_attribute("connection")
    # The task's own play context has its host's passwords, which are not for another host.
    given = getattr(multiprocessing.current_process(), "_play_context", None) or PlayContext()
    return {
        **{name: plain(getattr(task, name)) for name in names},
        "connection": plain(action._templar.template(connection)) if isinstance(connection, str) else None,
        "password": given.password or None,
        "become_pass": given.become_pass or None,
        "timeout": given.timeout,
    }


def become_is_default() -> bool:
    """Says whether the command line or the configuration turns become on."""
    return bool(context.CLIARGS.get("become"))


def open_connection(
    host: str, variables: Mapping[str, Any], password: str | None, keywords: Mapping[str, Any] | None = None
) -> Any:
    """Returns the connection plugin of a host, set up as for a task with those keywords; None if there is none such."""
    keywords = {name: value for name, value in {**(keywords or {}), "password": password}.items() if value is not None}
    # Some plugins still read these from the play context.
    defaults = PlayContext()
    defaults.remote_addr = host
    for field in ("remote_addr", "remote_user", "port", "password"):
        stated = (plain(variables.get(name)) for name in constants.MAGIC_VARIABLE_MAPPING[field])
        if (value := next((each for each in stated if each is not None), keywords.get(field))) is not None:
            setattr(defaults, field, value)
    kind = variables.get("ansible_connection") or keywords.get("connection") or defaults.connection
    kind = str(kind or constants.DEFAULT_TRANSPORT)
    connection = connection_loader.get("ssh" if kind == "smart" else kind, defaults, None)
    if connection is not None:
        settings = {"inventory_hostname": host, **_options("connection", connection, variables)}
        connection.set_options(task_keys=keywords, var_options=settings)
    return connection


def become_plugin(variables: Mapping[str, Any], keywords: Mapping[str, Any]) -> Any:
    """Returns a host's become plugin with its options, whether or not become is on. Raises AnsibleError."""
    method = variables.get("ansible_become_method") or keywords["become_method"]
    if (plugin := become_loader.get(method)) is None:
        raise errors.AnsibleError(f"Ansible has no become plugin `{method}`.")
    plugin.set_options(task_keys=dict(keywords), var_options=_options("become", plugin, variables))
    return plugin


def _options(kind: str, plugin: Any, variables: Mapping[str, Any]) -> dict[str, Any]:
    names = constants.config.get_plugin_vars(kind, plugin._load_name)
    return {name: plain(variables[name]) for name in names if name in variables}


def option_of(plugin: Any, name: str) -> Any:
    """Returns a plugin's option, or None if it has no such option, or there is no plugin."""
    with suppress(KeyError, errors.AnsibleError):
        return plain(plugin.get_option(name)) if plugin else None
    return None


def login_user(connection: Any) -> str | None:
    """Returns the user that a connection logs in as, if Ansible knows it."""
    user: str | None = option_of(connection, "remote_user") or getattr(connection, "default_user", None)
    return user


def set_become(connection: Any, plugin: Any, user: str | None = None) -> None:
    """Has the connection become that user with that plugin, or with no plugin nobody, for the rest of the task."""
    connection.set_become_plugin(plugin)
    if plugin:
        plugin.set_option("become_user", user)


@contextmanager
def becoming(connection: Any, plugin: Any, user: str) -> Iterator[None]:
    """As `set_become`, until the block ends, and for commands that have input."""
    before = connection.become
    # Otherwise the local connection gives a become password a terminal, and the input goes nowhere.
    needs_pipes = connection.transport == "local" and not option_of(connection, "pipelining")
    set_become(connection, plugin, user)
    if needs_pipes:
        connection.set_option("pipelining", True)
    try:
        yield
    finally:
        connection.set_become_plugin(before)
        if needs_pipes:
            connection.set_option("pipelining", False)


def become_command(connection: Any, command: str) -> str:
    """Returns the command that runs `command` through the connection's become plugin."""
    return str(connection.become.build_become_command(command, connection._shell))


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


def variables_once_added(task: Any, hosts: Sequence[tuple[str, Sequence[str], Mapping[str, Any]]]) -> list[Any]:
    """Returns the untemplated variables that each host would have, with these groups and variables of its own.

    The hosts join only the copy of the inventory that this task's process has.
    """
    manager = task.get_variable_manager()
    inventory = manager._inventory
    for name, groups, variables in hosts:
        for group in groups:
            inventory.add_host(name, inventory.add_group(group))
        for key, value in variables.items():
            inventory.get_host(name).set_variable(key, value)
    inventory.reconcile_inventory()
    return [manager.get_vars(play=task.get_play(), host=inventory.get_host(name), task=task) for name, ___, __ in hosts]
