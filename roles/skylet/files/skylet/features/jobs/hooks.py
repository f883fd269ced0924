"""What the daemon calls. All of it is cheap on an idle node, and none of it needs Ray."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypedDict

from ...base.call import Call, handles
from ...base.errors import SkyletError
from ...base.layout import Layout
from ...host import node
from ...protocol.core import Empty
from ...protocol.jobs import JOBS_END, JOBS_RESUME
from ..outputs import declared, worker_tasks
from ..queue import logs, pause
from ..queue.activity import scheduling
from ..queue.control import DEFAULT_GRACE, Ending
from ..queue.records import database_path, job_folder, open_queue
from . import calls, notices, scheduler

# After a boot, pending jobs wait this long for the container, the mounts and Ray, and then start without Ray.
BOOT_WAIT_SECONDS = 120.0
STOPPED = "the cluster was stopped"

_daemon_began = time.monotonic()
_notice_watcher: threading.Thread | None = None


class WorkerNews(TypedDict, total=False):
    """A worker's part of the heartbeat. It is empty if the worker could not gather it."""

    answers: Mapping[str, worker_tasks.Answer]
    noticed: str | None  # its instance's ID, once that has a spot notice


class HeadNews(TypedDict, total=False):
    """The head's part of the heartbeat. It is empty if the head could not gather it."""

    questions: Mapping[str, worker_tasks.Question]
    outputs: Sequence[declared.Output]


def tick(layout: Layout, may_start: bool) -> None:
    """Records lost jobs, starts pending ones if it may, and has a spot node watch for its notice."""
    _watch_for_notices(layout)
    if not database_path(layout).exists():
        return
    with scheduling(), open_queue(layout) as queue:
        may_start = may_start and not pause.is_paused(layout, queue)
        scheduler.schedule(layout, queue, may_start=may_start and not _is_booting(layout))


def _is_booting(layout: Layout) -> bool:
    if time.monotonic() > _daemon_began + BOOT_WAIT_SECONDS:
        return False
    address = node.ray_address(layout)
    return address is not None and not node.ray_listens(address)


def _watch_for_notices(layout: Layout) -> None:
    global _notice_watcher
    if _notice_watcher is None and (check := notices.spot_check(layout)):
        _notice_watcher = threading.Thread(target=notices.watch, args=(layout, check), daemon=True)
        _notice_watcher.start()


def end_all(layout: Layout) -> None:
    """Ends the running jobs and waits for them. Pending ones stay, for the next start."""
    with suppress(SkyletError, OSError), open_queue(layout) as queue:
        ids = [job.id for job in queue.unfinished()]
        if ids:
            pause.pause(layout, queue)
            calls.end_and_wait(layout, queue, ids, Ending(reason=STOPPED, keep_pending=True), DEFAULT_GRACE + 60)


@handles(JOBS_END)
def end_for_stop(call: Call[Empty]) -> Empty:
    """Ends the running jobs before their outputs are saved."""
    end_all(call.layout)
    return {}


@handles(JOBS_RESUME)
def resume_pending(call: Call[Empty]) -> Empty:
    """Lets pending jobs start again, after a stop that was called off."""
    pause.resume(call.layout)
    return {}


def note_in_newest_log(layout: Layout, message: str) -> None:
    """Adds a line to the newest job's log, which is where `logs` looks first."""
    with suppress(SkyletError, OSError), open_queue(layout) as queue:
        logs.note(job_folder(layout, queue.get(None).id), message)


def for_head(layout: Layout) -> WorkerNews:
    """On a worker: returns what its next beat carries."""
    own = notices.read(layout).get(node.describe(layout).name)
    return {"answers": worker_tasks.answers(layout), "noticed": own["instance"] if own else None}


def from_worker(layout: Layout, node_name: str, data: WorkerNews) -> None:
    """On the head: takes in what a worker's beat carried."""
    if instance := data.get("noticed"):
        notices.record(layout, node_name, instance)
    worker_tasks.hear(layout, node_name, data.get("answers", {}))


def for_workers(layout: Layout) -> HeadNews:
    """On the head: returns what its answer to a beat carries."""
    return {"questions": worker_tasks.open_questions(layout), "outputs": declared.load(layout)}


def from_head(layout: Layout, data: HeadNews) -> None:
    """On a worker: acts on the head's answer."""
    worker_tasks.take_up(layout, data.get("questions", {}))
    declared.copy_from_head(layout, data.get("outputs", []))
