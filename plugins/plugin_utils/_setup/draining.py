"""Takes one node out of Ray, or brings it back, and waits for that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...module_utils._base.context import Context
from ...module_utils._base.table import format_duration
from ...module_utils._skylet.protocol.ray import RAY_DRAIN, DrainState, RayDrainRequest
from ...module_utils._skylet.reconnect import exchange
from .client import NodeClient

PROGRESS_SECONDS = 15.0
# For Ray to end or start again, once its work has been ended by force.
AFTER_FORCE_SECONDS = 300.0


@dataclass(frozen=True)
class DrainOutcome:
    changed: bool
    before: DrainState
    state: DrainState
    waiting_for: Sequence[str] = ()
    ended: Sequence[str] = ()
    error: str | None = None  # the time ran out


def preview(node: NodeClient, wanted: DrainState) -> DrainOutcome:
    """Returns what `set_state` would do if the node's work ended in time. Raises NodeError for what it refuses."""
    reply = node.call(RAY_DRAIN, {"drained": wanted == DrainState.DRAINED, "timeout": 0, "check": True})
    return DrainOutcome(reply["changed"], reply["before"], wanted)


def set_state(
    node: NodeClient, wanted: DrainState, timeout: float, context: Context, even_if_busy: bool = False
) -> DrainOutcome:
    """Returns when the node is drained or alive in Ray, or after `timeout`. Raises NodeError for what it refuses.

    With `even_if_busy`, the work that still holds up a drain after `timeout` is ended.
    """
    began = context.monotonic()
    deadline, first = began + timeout, None
    ended: Sequence[str] = ()
    while True:
        left = max(deadline - context.monotonic(), 0)
        is_last = left <= PROGRESS_SECONDS
        request: RayDrainRequest = {
            "drained": wanted == DrainState.DRAINED,
            "timeout": min(left, PROGRESS_SECONDS),
            "even_if_busy": even_if_busy and is_last,
        }
        reply = exchange(node, RAY_DRAIN, request, context).result
        first = first or reply
        state, work = reply["state"], reply["waiting_for"]
        if not work:
            return DrainOutcome(first["changed"], first["before"], state, ended=ended)
        waited = format_duration(context.monotonic() - began)
        if is_last and even_if_busy:
            ended, even_if_busy, deadline = reply["ended"], False, context.monotonic() + AFTER_FORCE_SECONDS
        elif is_last:
            problem = f"{node.name} is not {wanted} after {waited}. It waits for {'; '.join(work)}"
            error = f"{problem}. {_next_step(wanted, state)}"
            return DrainOutcome(first["changed"], first["before"], state, work, ended, error)
        else:
            context.progress(f"{node.name} has waited {waited} for {'; '.join(work)}")


def _next_step(wanted: DrainState, state: DrainState) -> str:
    if state != DrainState.DRAINING:
        return "skylet keeps trying. See ~/.muster/node/logs/skylet.log on that node."
    then = "leaves Ray" if wanted == DrainState.DRAINED else "joins Ray anew, since Ray cannot call a drain off"
    return (
        f"That work goes on. When it is over, the node {then}. "
        "Run this again to wait longer, or add `force: [busy]` to end the work."
    )
