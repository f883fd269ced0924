"""Lines for the user, and the log that each launch keeps of them."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

from .._node.log_lines import printable

LOGS_KEPT = 30


class Output:
    def __init__(self, show: Callable[[str], None], warn: Callable[[str], None], log: Path | None = None) -> None:
        self._show = show
        self._warn = warn
        self.log = log

    def say(self, text: str) -> None:
        self._show(printable(text))
        self.record(text)

    def warn(self, text: str) -> None:
        self._warn(text)
        self.record(f"warning: {text}")

    def record(self, text: str) -> None:
        if self.log:
            stamp = time.strftime("%H:%M:%S")
            with self.log.open("a", encoding="utf-8", errors="replace") as file:
                file.write("".join(f"{stamp} {line}\n" for line in text.split("\n")))


def launch_logs(state_dir: Path, cluster: str) -> list[Path]:
    """Oldest first."""
    return sorted((state_dir / "logs" / cluster).glob("*.log"))


def new_launch_log(state_dir: Path, cluster: str, run_id: str) -> Path:
    for old in launch_logs(state_dir, cluster)[: -LOGS_KEPT + 1]:
        old.unlink(missing_ok=True)
        trace_beside(old).unlink(missing_ok=True)
    log = state_dir / "logs" / cluster / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{run_id[:4]}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch(mode=0o600)
    return log


def trace_beside(log: Path) -> Path:
    return log.with_suffix(".trace.json")
