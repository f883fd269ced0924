"""A node's steps, from the controller: ask which are due, queue them, and wait."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ...module_utils._base.table import format_duration
from .client import NodeError, NodeUnreachable, NotInstalled
from .log_lines import LineSplitter

if TYPE_CHECKING:
    from .role import NodeRun, Step

QUIET_SECONDS = 20.0
SILENCE_LIMIT = 120.0


def pending_steps(run: NodeRun, steps: list[Step]) -> set[str]:
    """The names of the steps that have work to do, changing nothing."""
    if not steps:
        return set()
    try:
        return set(run.client.call("steps_check", {"steps": [step.to_mapping() for step in steps]})["pending"])
    except NotInstalled:
        return {step.name for step in steps}


def queue(run: NodeRun, steps: list[Step]) -> None:
    if steps:
        run.client.call("steps_start", {"run": run.run_id, "steps": [step.to_mapping() for step in steps]})


def wait_for_earlier_steps(run: NodeRun) -> bool:
    """Whether they succeeded. Their output and their failure are left for the task that waits to report."""
    while not (state := run.client.call("steps_wait", {"timeout": QUIET_SECONDS}))["done"]:
        run.context.progress(f"{run.host}: waiting for {state['current']}")
    return not state["failure"]


def wait_for_steps(run: NodeRun, show_log: Callable[[str], None] | None) -> list[Mapping[str, Any]]:
    """Return the steps that ran, with their times. A user's setup may take any time, so only silence times out."""
    clock = run.context.monotonic
    began = last_shown = last_answer = clock()
    lines: list[str] = []
    splitter, offset = LineSplitter(lines.append), None
    while True:
        arguments = {"timeout": QUIET_SECONDS, "offset": offset, "follow": bool(show_log)}
        try:
            reply = run.client.exchange("steps_wait", arguments)
        except NodeUnreachable:
            if clock() - last_answer > SILENCE_LIMIT or offset is None:
                raise
            run.context.sleep(2)
            continue
        state, last_answer = reply.result, clock()
        offset = state["offset"]
        splitter.feed(reply.payload)
        if state["done"]:
            splitter.flush()
        if show_log and lines:
            show_log("\n".join(lines))
            lines.clear()
            last_shown = clock()
        if state["done"]:
            break
        if clock() - last_shown >= QUIET_SECONDS:
            run.context.progress(f"{run.host}: step `{state['current']}` goes on ({format_duration(clock() - began)})")
            last_shown = clock()
    if failure := state["failure"]:
        tail = "".join(f"\n    {line}" for line in failure["tail"])
        raise NodeError(f"{run.host}: step `{failure['step']}` failed: {failure['message']}{tail}", "step")
    return list(state["ran"])
