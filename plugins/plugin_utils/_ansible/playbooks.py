"""Which of our playbooks one run of ansible-playbook has, itself or through imports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

_OURS = Path(__file__).resolve().parents[3] / "playbooks"
_IMPORTS = ("import_playbook", "ansible.builtin.import_playbook", "ansible.legacy.import_playbook")
_COLLECTION = "muster.cluster."
_DEEPEST = 20


def playbooks_of_run(loader: Any) -> Iterator[tuple[str, frozenset[str]]]:
    """Each by its name, with the names of the variables that the imports on the way to it set."""
    for argument in context.CLIARGS.get("args") or ():
        yield from _follow(loader, str(argument), Path.cwd(), frozenset(), 0)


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
