"""The running inventory as the commands see it, and channels to the skylet of its hosts."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from ansible.errors import AnsibleError
from ansible.utils.unsafe_proxy import wrap_var

from ...module_utils._base.errors import MusterError
from ...module_utils._provision.description import InventoryHost
from ...module_utils._transport.channel import Channel
from ...module_utils._transport.variables import for_our_steps, is_reached_by_us
from .action import MusterAction
from .connections import Become, ConnectionChannel
from .internals import (
    connection_variables,
    match_hosts,
    open_connection,
    plain,
    task_environment,
    task_keywords,
    variables_of,
    variables_once_added,
)

if TYPE_CHECKING:
    from ...module_utils._clusters.hosts import Host
    from .._setup.plan import NodePlan

__all__ = ["ConnectionChannel", "RunningInventory", "own_channel"]

# The control machine's own, before a task's `environment` is applied to this process.
_OWN_VARIABLES = dict(os.environ)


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
        """Connects as the task would if it were delegated to that host. Raises MusterError."""
        action = self._action
        if host not in self._hostvars:
            raise MusterError(f"{host} is not in the inventory.")
        variables = variables_of(action, host)
        if not action._requires_connection:
            # The play is for localhost, and its `connection: local` must not make this machine that host.
            variables = _overridden(variables, {"ansible_connection": self._hostvars[host].get("ansible_connection")})
        if _in_launch(action) and is_reached_by_us(host, variables):
            return _channel_for_our_steps(action, host, variables)
        in_playbook = _in_launch(action) or not action._requires_connection
        return Become(action, variables, in_playbook).channel(host, _connect(action, host, variables))

    def left_out_by_limit(self, new_hosts: Mapping[str, Sequence[str]]) -> list[str]:
        if not (limit := self._action.task_vars.get("ansible_limit")):
            return []
        groups = {group: list(hosts) for group, hosts in self.groups.items()}
        for host, own in new_hosts.items():
            for group in ("all", *own):
                groups.setdefault(group, []).append(host)
        return sorted(new_hosts.keys() - set(match_hosts(self._action._loader, groups, "all", limit)))

    def with_templates(self, plans: Sequence[NodePlan], hosts: Sequence[Host]) -> list[NodePlan]:
        from .templates import in_plan  # only a launch pays for the roles' imports

        added = [(host.name, host.groups, wrap_var(dict(host.variables))) for host in hosts]
        found = dict(zip((host.name for host in hosts), variables_once_added(self._action._task, added), strict=True))
        return [in_plan(self._action, plan, found.get(plan.host, {})) for plan in plans]


def own_channel(action: MusterAction) -> Channel:
    """Returns a channel over the connection of the action's own task, with its become settings and `environment`."""
    host, variables = str(action._task.delegate_to or action.host), connection_variables(action, action.task_vars)
    in_launch = _in_launch(action)
    if in_launch and is_reached_by_us(host, variables):
        return _channel_for_our_steps(action, host, variables)
    environment = task_environment(action)
    login = ConnectionChannel(action._connection, action._play_context.executable, _own_values(action))
    return Become(action, variables, in_launch).channel(host, login, environment, action.reporter.warn)


def _in_launch(action: MusterAction) -> bool:
    return bool(action._requires_connection and action.variable("_muster_launch"))


def _channel_for_our_steps(action: MusterAction, host: str, variables: Mapping[str, Any]) -> Channel:
    """Commands reach the nodes that we added with no help from Ansible, so a launch must find the same skylet."""
    return _connect(action, host, _overridden(variables, for_our_steps(variables)))


def _connect(action: MusterAction, host: str, variables: Mapping[str, Any]) -> ConnectionChannel:
    keywords = task_keywords(action)
    if not action._requires_connection:
        del keywords["connection"]
    try:
        connection = open_connection(host, variables, keywords["password"], keywords)
        executable = variables.get("ansible_shell_executable")
    except AnsibleError as error:
        raise MusterError(f"{host}: its connection settings cannot be used: {error}") from None
    if connection is None:
        kind = variables.get("ansible_connection") or keywords.get("connection")
        raise MusterError(f"{host}: Ansible has no connection plugin `{kind}`.")
    return ConnectionChannel(connection, executable, _own_values(action) if action._requires_connection else None)


def _own_values(action: MusterAction) -> dict[str, str | None]:
    """Returns what the names of the task's `environment` are on the control machine itself."""
    return {name: _OWN_VARIABLES.get(name) for name in task_environment(action)}


def _overridden(variables: Mapping[str, Any], overrides: dict[str, Any]) -> Mapping[str, Any]:
    return ChainMap(overrides, cast("dict[str, Any]", variables))
