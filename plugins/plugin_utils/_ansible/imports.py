"""Looks ahead at what Ansible will import: our playbooks in this run, and the user's roles."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
_HOME = os.path.realpath(os.path.expanduser("~"))  # read before a task's `environment` can change it


@dataclass(frozen=True)
class Import:
    """One of our playbooks in this run."""

    name: str
    # The variables that the imports on the way to it set, untemplated.
    variables: Mapping[str, object]
    # Where the user's playbooks on that way are, innermost first. It is empty if the command line names ours.
    folders: tuple[Path, ...]


def is_ours(path: Path) -> bool:
    return path.resolve().is_relative_to(_OURS) or path.resolve().is_relative_to(_OURS.parent / "roles")


def find_role(name: str, playbook_folders: Sequence[Path]) -> str:
    """Returns a role's folder, or its own name if it is a collection's. Raises MusterError if there is no such role."""
    if re.fullmatch(r"\w+(\.\w+){2,}", name):
        namespace, collection, role = name.split(".", 2)
        with suppress(ImportError):
            importlib.import_module(f"ansible_collections.{namespace}.{collection}.roles.{role}")
            return name
    playbooks = [Path(argument).absolute().parent for argument in playbook_arguments()]
    places = [place for folder in (*playbooks, Path.cwd()) for place in (folder / "roles", folder)]
    places += map(Path, constants.DEFAULT_ROLES_PATH)
    places += [folder / "roles" for folder in playbook_folders]
    for folder in (place / os.path.expanduser(name) for place in places):
        if any((folder / part).is_dir() for part in ("tasks", "meta")):
            # Inside a collection's playbook, Ansible takes a role with an absolute path for one of that collection's,
            # and then ignores its library/ and its plugins.
            return os.path.join("~", os.path.relpath(folder.resolve(), _HOME))
    looked = ", ".join(dict.fromkeys(map(str, places)))
    raise MusterError(f"there is no role {name} in an installed collection, or in {looked}.")


def playbooks_of_run(loader: Any) -> Iterator[Import]:
    """Yields each of ours that the command line names or imports."""
    for argument in playbook_arguments():
        yield from _follow(loader, argument, {}, ())


def _follow(loader: Any, name: str, given: Mapping[str, object], folders: tuple[Path, ...]) -> Iterator[Import]:
    start = folders[0] if folders else Path.cwd()
    path = _OURS / name.removeprefix(_COLLECTION) if name.startswith(_COLLECTION) else start / name
    if path.resolve().parent == _OURS:
        yield Import(path.stem, given, folders)
        return
    try:
        entries = loader.load_from_file(str(path)) if len(folders) < _DEEPEST else []
    except (AnsibleError, OSError):  # its name is a template, or another collection's
        return
    for entry in entries or ():
        for key in _IMPORTS:
            if isinstance(entry, Mapping) and key in entry:
                variables = {**(entry.get("vars") or {}), **given}
                yield from _follow(loader, str(entry[key]), variables, (path.parent, *folders))
