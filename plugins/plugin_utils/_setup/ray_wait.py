"""Waiting until Ray itself reports every node alive."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._base.context import Context
from ...module_utils._base.table import first_few, format_duration
from ...module_utils._skylet.reconnect import exchange
from .client import NodeClient, NodeError

PROGRESS_SECONDS = 15.0
MOST_NAMED = 10


def wait_for_nodes(
    head: NodeClient, context: Context, nodes: Sequence[Mapping[str, str]] | None = None, timeout: float = 300
) -> dict[str, Any]:
    """`nodes` have a `name` and an `ip`; by default they are all that the head was told of."""
    began = context.monotonic()
    while True:
        arguments = {"nodes": nodes, "timeout": min(PROGRESS_SECONDS, max(began + timeout - context.monotonic(), 0))}
        reply = exchange(head, "ray_nodes", arguments, context).result
        if reply["ready"]:
            for warning in reply["warnings"]:
                context.warn(warning)
            return reply
        missing = sorted((node for node in reply["nodes"] if not node["alive"]), key=lambda node: not node["failed"])
        waited = context.monotonic() - began
        count = f"Ray has {len(reply['nodes']) - len(missing)} of {len(reply['nodes'])} nodes"
        if reply["failed"] or waited >= timeout:
            raise NodeError(f"{count} after {format_duration(waited)}:{_reasons(missing)}", "ray")
        first = missing[0]
        context.progress(f"{count} after {format_duration(waited)}. {first['name']}: {first['why'].splitlines()[0]}")


def _reasons(missing: Sequence[Mapping[str, Any]]) -> str:
    lines = [f"{node['name']}: {node['why']}".replace("\n", "\n    ") for node in missing]
    return "".join(f"\n  {line}" for line in first_few(lines, MOST_NAMED))
