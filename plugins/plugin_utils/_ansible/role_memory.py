"""What the tasks of the node roles hand on to each other in the user's own play. Each is a process of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from ...module_utils._base.files import write_atomically
from .._setup.steps import Foreseen
from .action import scratch_folder
from .journal import Entries


@dataclass
class NodeMemory:
    foreseen: Foreseen = field(default_factory=Foreseen)
    # Those of its head, which a worker with no Ray or Python of its own gets too.
    head_versions: Mapping[str, str] = field(default_factory=dict)


def recall(host: str) -> NodeMemory:
    entries, name = _entries(), quote(host, safe="")
    return entries.load(name) if name in entries else NodeMemory()


def remember(host: str, memory: NodeMemory) -> None:
    _entries().save(quote(host, safe=""), memory)


def _entries() -> Entries[NodeMemory]:
    return Entries(scratch_folder("roles"), write_atomically)
