"""Ansible compiles a collection's files anew at each import, in each task's process. Python's own loader does not."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from types import ModuleType

_PLUGINS = __name__.rsplit(".", 3)[0]
_LIBRARY = (f"{_PLUGINS}.module_utils._", f"{_PLUGINS}.plugin_utils._")


class _LibraryFinder:
    """Finds only our private library, which no routing entry redirects. The rest is left to Ansible."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_LIBRARY):
            return None
        specs = (FileFinder(folder, (SourceFileLoader, [".py"])).find_spec(name) for folder in path or ())
        return next((spec for spec in specs if spec and spec.loader), None)


def cache_bytecode() -> None:
    sys.meta_path.insert(0, _LibraryFinder())
