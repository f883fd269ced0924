"""One call as the handler of its verb sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic

from ..protocol.core import Request, Result, Verb
from .layout import Layout


class Call(Generic[Request]):
    """A request for this node, with the bytes that came with it. A handler may set `reply_payload`."""

    def __init__(self, layout: Layout, args: Request, payload: bytes = b"") -> None:
        self.layout = layout
        self.args = args
        self.payload = payload
        self.reply_payload = b""


Handler = Callable[[Call[Request]], Result]
# The verb of each handler whose module has been imported.
VERB_OF: dict[object, Verb[Any, Any]] = {}


def handles(verb: Verb[Request, Result]) -> Callable[[Handler[Request, Result]], Handler[Request, Result]]:
    """Marks the handler of a verb, so that mypy checks it against the verb's types. verbs/table.py must name it too."""

    def mark(handler: Handler[Request, Result]) -> Handler[Request, Result]:
        VERB_OF[handler] = verb
        return handler

    return mark
