"""Ansible's connection variables."""

from __future__ import annotations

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


def host_variables(own: Variables) -> Variables:
    """A transport's own variables and those of every node, each under all the names that Ansible knows it by."""
    variables = {**_OF_EVERY_NODE, **own}
    return {alias: value for name, value in variables.items() for alias in (name, *_ALIASES.get(name, ()))}
