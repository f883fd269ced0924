"""Stand-ins for a launch. They are in a module of their own, since a child process has to import them."""

import os
import subprocess
import threading
import time
from pathlib import Path

from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.child import call_in_child


def show_what_others_see(secret: str) -> None:
    print("é", len(secret))
    print(Path("/proc/self/cmdline").read_bytes())
    print(Path("/proc/self/environ").read_bytes())


def fail(message: str) -> None:
    raise MusterError(message)


def work_for_ever(crash: bool = False) -> None:
    """Prints its own process ID, and that of a subprocess."""
    helper = subprocess.Popen(["sleep", "600"])
    worker = threading.Thread(target=time.sleep, args=(600,))
    worker.start()
    print(os.getpid(), helper.pid)
    if crash:
        raise ZeroDivisionError
    worker.join()


def serve() -> None:
    call_in_child(work_for_ever, print, lambda: False)
