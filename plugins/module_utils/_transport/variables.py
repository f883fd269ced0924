"""Ansible's connection variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

# pylint: disable-next=unsupported-binary-operation
Variables = dict[str, str | int | bool | None]

# Ansible lets a group's `ansible_ssh_user` beat a host's `ansible_user`, so a host carries every spelling.
_ALIASES = {
    "ansible_host": ("ansible_ssh_host",),
    "ansible_port": ("ansible_ssh_port",),
    "ansible_user": ("ansible_ssh_user",),
    "ansible_private_key_file": ("ansible_ssh_private_key_file",),
    "ansible_password": ("ansible_ssh_pass", "ansible_ssh_password"),
    "ansible_host_key_checking": ("ansible_ssh_host_key_checking",),
    "ansible_pipelining": ("ansible_ssh_pipelining",),
}
_OF_EVERY_NODE: Variables = {
    "ansible_pipelining": True,
    "ansible_shell_type": "sh",
    # None hides a group's value. False would also outrank the keyword `become: true` in the user's own plays.
    "ansible_become": None,
    "ansible_become_method": None,
    "ansible_become_user": None,
}
_SSH_OPTIONS = (
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
    "ansible_scp_extra_args",
    "ansible_sftp_extra_args",
)
# What the user's groups may set. The rest says which machine a host is, and how its key is checked.
_USERS_CHOICE = (
    *_SSH_OPTIONS,
    "ansible_become",
    "ansible_become_method",
    "ansible_become_user",
    "ansible_pipelining",
    "ansible_python_interpreter",
)
# ssh ignores most options on a connection that is open already, so the user's options get a socket of their own.
OUR_SOCKET, USERS_SOCKET = ".ssh", ".usr"
_SOCKET = re.compile(rf"(ControlPath=\S+)(?:{re.escape(OUR_SOCKET)}|{re.escape(USERS_SOCKET)})\b")


def host_variables(own: Variables) -> Variables:
    """A transport's own variables and those of every node, each under all the names that Ansible knows it by."""
    variables = {**_OF_EVERY_NODE, **own}
    return {alias: value for name, value in variables.items() for alias in (name, *_ALIASES.get(name, ()))}


def without_users(variables: Mapping[str, Any], theirs: Collection[str]) -> dict[str, Any]:
    """Returns a host's variables without those that the user has set, of the ones that the user may set."""
    spellings = ({name, *_ALIASES.get(name, ())} for name in _USERS_CHOICE)
    dropped = {name for names in spellings if not names.isdisjoint(theirs) for name in names}
    kept = {name: value for name, value in variables.items() if name not in dropped}
    return {**kept, **(_with_socket(kept, USERS_SOCKET) if dropped.intersection(_SSH_OPTIONS) else {})}


def is_reached_by_us(host: str, variables: Mapping[str, Any]) -> bool:
    """Says whether a node has its transport's variables. A host of the user's may have a node's name, and is its ID."""
    node = variables.get("muster_host") or {}
    has_our_way_in = node.get("home") or _SOCKET.search(variables.get("ansible_ssh_args") or "")
    return node.get("name") == host and bool(node["id"] != host or has_our_way_in)


def for_our_steps(variables: Mapping[str, Any]) -> Variables:
    """Returns the overrides with which a host of ours is reached as its transport reaches it."""
    return {**dict.fromkeys(_SSH_OPTIONS, ""), **_with_socket(variables, OUR_SOCKET)}


def _with_socket(variables: Mapping[str, Any], suffix: str) -> Variables:
    arguments = variables.get("ansible_ssh_args")
    return {"ansible_ssh_args": _SOCKET.sub(rf"\g<1>{suffix}", arguments)} if arguments else {}
