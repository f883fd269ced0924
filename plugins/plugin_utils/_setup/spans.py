"""How long each phase of a launch took, and on which node."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    phase: str
    node: str | None  # None for work that is not one node's
    began: float  # in seconds since the epoch
    seconds: float
    on_node: bool = False  # a step that the node timed by its own clock


@contextmanager
def timed(spans: list[Span], phase: str, node: str | None = None) -> Iterator[None]:
    """Adds the block's time to `spans`, also if it raises."""
    began = time.time()
    try:
        yield
    finally:
        spans.append(Span(phase, node, began, time.time() - began))
