"""Turns a node's raw output into lines that are safe to show."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable

LONGEST_LINE = 1 << 14
# Escape sequences, which could redraw or retitle the user's terminal, and control characters other than the tab.
UNSAFE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SUSPECT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Returns the text without control characters. Of a progress bar, only the latest drawing is kept."""
    if not _SUSPECT.search(text):
        return text
    return "\n".join(UNSAFE.sub("", line.rstrip("\r").rpartition("\r")[2]) for line in text.split("\n"))


class LineSplitter:
    """Passes each whole line to `on_line`. The chunks that it is fed may end anywhere, also inside a character."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self.on_line = on_line
        self.decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.partial = ""
        self.was_cut = False

    def feed(self, data: bytes) -> None:
        *lines, self.partial = (self.partial + self.decoder.decode(data)).split("\n")
        for line in lines:
            # The newline that ends a line whose text has been shown already is not a line of its own.
            if line.strip("\r") or not self.was_cut:
                self._show(line)
            self.was_cut = False
        if len(self.partial) > LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        """Show a line that has no end yet."""
        if self.partial:
            self._show(self.partial)
            self.partial, self.was_cut = "", True

    def _show(self, line: str) -> None:
        text = printable(line)
        for start in range(0, len(text) or 1, LONGEST_LINE):
            self.on_line(text[start : start + LONGEST_LINE])
