"""The daemon as other processes see it: asking it, starting it and ending it."""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base import processes, wire
from ..base.errors import SkyletError
from ..base.layout import CODE, Layout, is_locked
from . import boot

UNIT_SECONDS = 15
START_SECONDS = 60
STOP_SECONDS = 10


def lock_path(layout: Layout) -> Path:
    """The daemon holds this lock, and writes its identity into the file."""
    return layout.root / "daemon.lock"


def log_path(layout: Layout) -> Path:
    return layout.logs / "skylet.log"


def ask(layout: Layout, tree: str, question: wire.Message, timeout: float = 10) -> wire.Message:
    """Ask the daemon, or Ray's launcher, by the name of its process tree."""
    token = layout.token.read_bytes()
    return wire.ask(wire.local_address(token, layout.tree(tree)), token, question, timeout)


def report(layout: Layout, **requests: Any) -> wire.Message | None:
    """What the daemon knows, or None when it does not answer."""
    try:
        return ask(layout, "daemon", requests)
    except OSError:
        return None


def ensure(layout: Layout, fingerprint: str) -> bool:
    """Have a daemon that runs this code with these settings, and say whether that took a start.

    Ray and jobs are not touched: the new daemon finds them again.
    """
    found = report(layout)
    if found and found["fingerprint"] == fingerprint:
        return False
    # Just after a boot the daemon has its lock and does not listen yet.
    if found or not (is_locked(lock_path(layout)) and _answers(layout, fingerprint, 1)):
        _end_daemon(layout)
        _spawn(layout)
    if not _answers(layout, fingerprint, UNIT_SECONDS):
        # A unit can start well and still fail to run the daemon.
        _spawn_detached(layout)
        if not _answers(layout, fingerprint, START_SECONDS):
            raise SkyletError(f"skylet did not start in {START_SECONDS} s. See {log_path(layout)} on that host.")
    return True


def _answers(layout: Layout, fingerprint: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (report(layout) or {}).get("fingerprint") != fingerprint:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _end_daemon(layout: Layout) -> None:
    with suppress(FileNotFoundError):
        identity = lock_path(layout).read_text().strip()
        deadline = time.monotonic() + STOP_SECONDS
        while (pid := processes.living_pid(identity)) and time.monotonic() < deadline + STOP_SECONDS:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
            time.sleep(0.02)


def _spawn(layout: Layout) -> None:
    if not boot.start_unit(layout):
        _spawn_detached(layout)


def _spawn_detached(layout: Layout) -> None:
    # The shell leaves at once, so the daemon is nobody's child and holds no SSH session open.
    quiet = subprocess.DEVNULL
    argv = ["/bin/sh", "-c", '"$0" &', str(boot.script_path(layout))]
    subprocess.run(argv, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=False)


def daemon_fingerprint(layout: Layout) -> str:
    """Covers what the daemon reads only when it starts."""
    return hashlib.sha256(CODE.name.encode() + layout.config.read_bytes() + layout.token.read_bytes()).hexdigest()
