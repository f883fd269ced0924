"""Nodes that share a machine's cores take turns at starting Ray.

A raylet gives up on agents that are slow to start, and no setting changes that. Many that start together on few cores
therefore all fail, and then all try again together.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable
from pathlib import Path

LONGEST_WAIT = 60


def is_crowded() -> bool:
    """Whether many more threads want a core, at this moment, than the machine has."""
    try:
        runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
    except (OSError, ValueError, IndexError):
        return False
    return runnable > 2 * (os.cpu_count() or 1) + 2


def wait_for_room(crowded: Callable[[], bool] = is_crowded, sleep: Callable[[float], None] = time.sleep) -> None:
    """Returns at once on a machine with time to spare, and after LONGEST_WAIT on one that is always busy."""
    waited = 0.0
    while waited < LONGEST_WAIT and crowded():
        pause = random.uniform(0.5, 1.5)  # so that the nodes do not all see the same lull
        sleep(pause)
        waited += pause
