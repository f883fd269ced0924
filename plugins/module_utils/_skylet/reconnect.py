"""Calls that are safe to repeat, made again after a dropped connection."""

from __future__ import annotations

from .._base.context import Context
from .client import NodeCaller, NodeUnreachable, Reply
from .protocol.core import Arguments, Request, Result, Verb

RECONNECT_SECONDS = 120.0


def exchange(
    node: NodeCaller,
    verb: Verb[Request, Result],
    args: Arguments[Request],
    context: Context,
    timeout: float = 120,
    payload: bytes = b"",
) -> Reply[Result]:
    """As NodeCaller.exchange, but it raises NodeUnreachable only after trying for RECONNECT_SECONDS."""
    deadline, pause = None, 0.5
    while True:
        try:
            return node.exchange(verb, args, payload, timeout)
        except NodeUnreachable as error:
            if deadline is None:
                deadline = context.monotonic() + RECONNECT_SECONDS
                context.progress(f"{error}. Trying again for {RECONNECT_SECONDS:g} s.")
            if context.monotonic() >= deadline:
                raise
        context.sleep(pause)
        pause = min(pause * 2, 5)
