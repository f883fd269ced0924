"""The logs that launches leave on the control machine, and the bounds on them."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from pathlib import Path

LOGS_KEPT = 30  # of one cluster
ALL_LOGS_KEPT = 1000
ALL_LOGS_SIZE = 2 << 30


def launch_logs(state_dir: Path, cluster: str) -> list[Path]:
    """Returns the cluster's logs, oldest first."""
    return sorted((state_dir / "logs" / cluster).glob("*.log"))


def new_launch_log(state_dir: Path, cluster: str, run_id: str) -> Path:
    """Prunes old logs, and returns the path of a new one. If it cannot be made, its first line gives a warning."""
    log = state_dir / "logs" / cluster / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{run_id[:4]}.log"
    with suppress(OSError):
        _prune(state_dir, cluster)
    with suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch(mode=0o600)
    return log


def trace_beside(log: Path) -> Path:
    return log.with_suffix(".trace.json")


def _prune(state_dir: Path, cluster: str) -> None:
    """Makes way for one more. The newest launch stays, even if the logs that `muster_down` saved for it are large."""
    for old in launch_logs(state_dir, cluster)[: -LOGS_KEPT + 1]:
        _delete(old)
    total = 0
    for place, log in enumerate(sorted(state_dir.glob("logs/*/*.log"), key=lambda path: path.name, reverse=True)):
        total += sum(path.stat().st_size for path in (log, *log.with_suffix("").glob("*")))
        if place and (place >= ALL_LOGS_KEPT - 1 or total > ALL_LOGS_SIZE):
            _delete(log)


def _delete(log: Path) -> None:
    shutil.rmtree(log.with_suffix(""), ignore_errors=True)
    trace_beside(log).unlink(missing_ok=True)
    log.unlink(missing_ok=True)
    with suppress(OSError):
        log.parent.rmdir()
