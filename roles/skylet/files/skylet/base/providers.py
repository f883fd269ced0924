"""Finds what each provider has told skylet in its `on_node.py`. Nothing else in skylet knows a provider."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from ..protocol import providers as interface
from ..protocol.providers import OnNode

# Two folders above the protocol package, in a node's archive as in the repository.
FOLDER = Path(interface.__file__).resolve().parents[2] / "_providers"


@functools.cache
def describe(name: str | None) -> OnNode:
    """Returns what this provider says of its nodes, which is nothing if it has no `on_node.py`."""
    path = FOLDER / (name or "") / "on_node.py"
    if not name or not path.is_file():
        return {}
    module = ModuleType(f"{__name__}.{name}")
    sys.modules[module.__name__] = module
    SourceFileLoader(module.__name__, str(path)).exec_module(module)
    described: OnNode = module.ON_NODE
    return described


def describe_all() -> list[OnNode]:
    """For what works from any node, such as a cloud's buckets from a host of the user's own."""
    return [describe(path.parent.name) for path in sorted(FOLDER.glob("*/on_node.py"))]
