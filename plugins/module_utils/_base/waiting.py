"""Progress for a wait that is one blocking call."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .context import Context
from .table import format_duration


@contextmanager
def waiting_for(what: str, context: Context, every: float = 30) -> Iterator[None]:
    """Reports progress once in `every` seconds while the block runs. A shorter wait reports nothing."""
    began, ended = context.monotonic(), threading.Event()

    def remind() -> None:
        while not ended.wait(every):
            context.progress(f"Waiting for {what}: {format_duration(context.monotonic() - began)}")

    reminder = threading.Thread(target=remind, daemon=True)
    reminder.start()
    try:
        yield
    finally:
        ended.set()
        reminder.join()
