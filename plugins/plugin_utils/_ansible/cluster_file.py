"""Finds a cluster file where Ansible looks for a playbook's files, and opens it if Vault has encrypted it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ...module_utils._base.errors import MusterError
from .imports import Import, is_ours


def find_cluster_file(action: ActionBase, name: str, imports: Sequence[Import] = ()) -> str:
    """Returns the file's path, or `name` if that leads to it from the current folder, or if it is nowhere.

    `imports` are those that may have brought this playbook in. Raises MusterError if they would find different files.
    """
    if not name or os.path.lexists(name) or name.startswith(("/", "~")):
        return name
    own = [Path(folder) for folder in (*action._task.get_search_path(), action._loader.get_basedir())]
    own = [folder for folder in own if not is_ours(folder)]
    found = {path for each in [each.folders for each in imports] or [()] if (path := _first(name, [*own, *each]))}
    if len(found) > 1:
        raise MusterError(
            f"muster_file: {name} could be {' or '.join(sorted(found))}, since playbooks in both places import "
            "this one. Give its path from the current folder."
        )
    return found.pop() if found else name


def decrypt(loader: Any, path: str) -> bytes:
    """Returns the content of a file that Vault has encrypted. Raises MusterError if no password opens it."""
    try:
        copy = loader.get_real_file(path)
    except AnsibleError:
        raise MusterError(
            f"{path} is encrypted with Ansible Vault, and no password of this run opens it. "
            "Give one with --ask-vault-pass or --vault-password-file."
        ) from None
    try:
        return Path(copy).read_bytes()
    finally:
        loader.cleanup_tmp_file(copy)


def _first(name: str, folders: Sequence[Path]) -> str | None:
    paths = (path for folder in folders for path in (folder / "files" / name, folder / name))
    return next((os.path.abspath(path) for path in paths if path.is_file()), None)
