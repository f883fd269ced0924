"""With no argument, answer one call on stdin. With one, run that background program."""

from __future__ import annotations

import os
import sys

from . import rpc, verbs
from .layout import Layout
from .processes import MARK


def main() -> int:
    layout = Layout.of_this_node()
    if len(sys.argv) == 1:
        # Whatever a verb leaves running is then found by halt.
        os.environ[MARK] = layout.tree("call")
        return rpc.serve(layout, sys.stdin.buffer, sys.stdout.buffer)
    return int(verbs.load(verbs.PROGRAMS, sys.argv[1])(layout, sys.argv[2:]) or 0)
