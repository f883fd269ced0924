"""What the daemon calls. All of it is cheap on an idle node, and none of it needs Ray."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...base.layout import Layout
from ...host import node
from ...host.runtime import Runtime
from ..outputs import declared, worker_tasks
from ..queue import logs, pause
from ..queue.activity import scheduling
from ..queue.control import DEFAULT_GRACE, Ending
from ..queue.records import database_path, job_folder, jobs_folder, open_queue
from . import calls, notices, scheduler

# After a boot, pending jobs wait this long for the container, the mounts and Ray, and then start without Ray.
BOOT_PATIENCE = 120.0
STOPPED = "the cluster was stopped"

_daemon_began = time.monotonic()
_notice_watcher: threading.Thread | None = None


def tick(layout: Layout, may_start: bool) -> None:
    _watch_for_notices(layout)
    if not database_path(layout).exists():
        return
    with scheduling(), open_queue(layout) as queue:
        may_start = may_start and not pause.is_paused(layout, queue)
        scheduler.schedule(layout, queue, may_start=may_start and not _is_booting(layout))


def _is_booting(layout: Layout) -> bool:
    if time.monotonic() > _daemon_began + BOOT_PATIENCE:
        return False
    address = node.ray_address(layout)
    return address is not None and not node.ray_listens(address)


def _watch_for_notices(layout: Layout) -> None:
    global _notice_watcher
    if _notice_watcher is None and (check := notices.spot_check(layout)):
        _notice_watcher = threading.Thread(target=notices.watch, args=(layout, check), daemon=True)
        _notice_watcher.start()


def prepare_for_ranks(layout: Layout) -> None:
    """Before Ray starts, and when the secrets change: in a container, ranks may be another user."""
    folder = jobs_folder(layout) / "ranks"
    folder.mkdir(parents=True, exist_ok=True)
    runtime = Runtime(layout)
    for path in filter(Path.exists, (folder, layout.secrets)):
        runtime.share(path)


def end_all(layout: Layout) -> None:
    """End what is running. What is pending stays, for the next start."""
    with suppress(SkyletError, OSError), open_queue(layout) as queue:
        ids = [job.id for job in queue.unfinished()]
        if ids:
            pause.pause(layout, queue)
            calls.end_and_wait(layout, queue, ids, Ending(reason=STOPPED, keep_pending=True), DEFAULT_GRACE + 60)


def end_for_stop(call: Call[dict[str, Any]]) -> dict[str, Any]:
    end_all(call.layout)
    return {}


def resume_pending(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """For a stop that was called off."""
    pause.resume(call.layout)
    return {}


def note_in_newest_log(layout: Layout, message: str) -> None:
    """That is where `logs` looks first."""
    with suppress(SkyletError, OSError), open_queue(layout) as queue:
        logs.note(job_folder(layout, queue.get(None).id), message)


def for_head(layout: Layout) -> dict[str, Any]:
    own = notices.read(layout).get(node.describe(layout).name)
    return {"answers": worker_tasks.answers(layout), "noticed": own and own["instance"]}


def from_worker(layout: Layout, node_name: str, data: dict[str, Any]) -> None:
    if data.get("noticed"):
        notices.record(layout, node_name, data["noticed"])
    worker_tasks.hear(layout, node_name, data.get("answers", {}))


def for_workers(layout: Layout) -> dict[str, Any]:
    return {"questions": worker_tasks.open_questions(layout), "outputs": declared.load(layout)}


def from_head(layout: Layout, data: dict[str, Any]) -> None:
    worker_tasks.take_up(layout, data.get("questions", {}))
    declared.copy_from_head(layout, data.get("outputs", []))
