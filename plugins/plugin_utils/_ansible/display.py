"""Live output where stdout is a pipe or a file, as under `tee` or in CI."""

from __future__ import annotations

import io
import sys

from ansible.utils.display import Display


def live_display() -> Display:
    """Call it while an action is imported, which happens in Ansible's main process.

    That process prints for its workers and flushes only between tasks, so a long task would otherwise show nothing.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return Display()
