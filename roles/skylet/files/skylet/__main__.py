"""With no argument, answer one call on stdin. With one, run that background program."""

from __future__ import annotations

import fcntl
import os
import sys
from contextlib import suppress

from .base.layout import CODE, Layout
from .base.processes import MARK
from .verbs import rpc, table


def main() -> int:
    with suppress(OSError):
        # Held until this process ends: the installer deletes the old versions that nobody holds.
        fcntl.flock(os.open(CODE, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    layout = Layout.of_this_node()
    if len(sys.argv) == 1:
        # Whatever a verb leaves running is then found by halt.
        os.environ[MARK] = layout.tree("call")
        return rpc.serve(layout, sys.stdin.buffer, sys.stdout.buffer)
    return int(table.load(table.PROGRAMS, sys.argv[1])(layout, sys.argv[2:]) or 0)
