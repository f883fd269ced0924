"""Looks ahead at what Ansible will import: our playbooks in this run, and the user's roles."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError

from ...module_utils._base.errors import MusterError
from .internals import playbook_arguments

_OURS = Path(__file__).resolve().parents[3] / "playbooks"
_IMPORTS = ("import_playbook", "ansible.builtin.import_playbook", "ansible.legacy.import_playbook")
_COLLECTION = "muster.cluster."
_DEEPEST = 20


def find_role(name: str) -> str:
    """Returns a role's folder, or its own name if it is a collection's. Raises MusterError if there is no such role."""
    if re.fullmatch(r"\w+(\.\w+){2,}", name):
        namespace, collection, role = name.split(".", 2)
        with suppress(ImportError):
            importlib.import_module(f"ansible_collections.{namespace}.{collection}.roles.{role}")
            return name
    playbooks = [Path(argument).absolute().parent for argument in playbook_arguments()]
    places = [place for folder in (*playbooks, Path.cwd()) for place in (folder / "roles", folder)]
    places += map(Path, constants.DEFAULT_ROLES_PATH)
    for folder in (place / os.path.expanduser(name) for place in places):
        if any((folder / part).is_dir() for part in ("tasks", "meta")):
            return str(folder)
    looked = ", ".join(dict.fromkeys(map(str, places)))
    raise MusterError(f"muster_pre_roles: there is no role {name} in an installed collection, or in {looked}.")


def playbooks_of_run(loader: Any) -> Iterator[tuple[str, frozenset[str]]]:
    """Yields each of ours by its name, with the names of the variables that the imports on the way to it set."""
    for argument in playbook_arguments():
        yield from _follow(loader, argument, Path.cwd(), frozenset(), 0)


def _follow(
    loader: Any, name: str, folder: Path, given: frozenset[str], depth: int
) -> Iterator[tuple[str, frozenset[str]]]:
    path = _OURS / name.removeprefix(_COLLECTION) if name.startswith(_COLLECTION) else folder / name
    if path.resolve().parent == _OURS:
        yield path.stem, given
        return
    try:
        entries = loader.load_from_file(str(path)) if depth < _DEEPEST else []
    except (AnsibleError, OSError):  # its name is a template, or another collection's
        return
    for entry in entries or ():
        for key in _IMPORTS:
            if isinstance(entry, Mapping) and key in entry:
                yield from _follow(
                    loader, str(entry[key]), path.parent, given | set(entry.get("vars") or ()), depth + 1
                )
