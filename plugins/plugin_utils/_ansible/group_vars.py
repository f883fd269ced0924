"""Which of our hosts' variables give way to the user's group variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ...module_utils._transport.variables import without_users
from .internals import group_variable_names


class GroupVariables:
    """Our hosts hide what the group `all` says of connections, which is meant for other machines.

    A host's variable would hide every other group's too, so it is left out where one of those has it.
    """

    def __init__(self, loader: Any, groups: Mapping[str, Any]) -> None:
        """`groups` are the inventory's own objects, by name."""
        self._loader, self._groups = loader, groups
        self._names: dict[str, frozenset[str]] = {}

    def for_host(self, variables: Mapping[str, Any], groups: Iterable[str]) -> dict[str, Any]:
        """Returns the variables to set on a host of ours that joins these groups."""
        return without_users(variables, {name for group in groups for name in self._names_of(group)})

    def _names_of(self, group: str) -> frozenset[str]:
        if group not in self._names:
            self._names[group] = group_variable_names(self._loader, self._groups, group)
        return self._names[group]
