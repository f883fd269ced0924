"""On the head: whose files are in place on the nodes, and the change from one job's to the next one's.

Jobs share ~/workdir and the mounts. One runner at a time puts its job's files there, and starts the job before the
next may. The record has the `digests` that every node is known to hold, by target.
"""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json, write_json
from ...host import leases, node, service
from ...host.runtime import Runtime
from ..files import sync
from ..files.places import link_into
from ..queue import logs
from ..queue.records import Queue, job_folder, jobs_folder

if TYPE_CHECKING:
    from .watch import Watch

# A job's files stay at least this long after its start, for it to read its scripts and settings.
START_UP_SECONDS = 30.0
# For a worker to begin. One that is at work has as long as its files take.
WORKER_PATIENCE = 45.0
WORK_PATIENCE = 3600.0


def _lock(layout: Layout) -> Path:
    return jobs_folder(layout) / "handover.lock"


def _record(layout: Layout) -> Path:
    return jobs_folder(layout) / "handover.json"


def answer_file(layout: Layout, worker: str) -> Path:
    return jobs_folder(layout) / "handover" / f"{worker}.json"


def load(layout: Layout) -> dict[str, Any]:
    """`id` and `submission` are the workers' order, and `launch` is one that is sending its own files.

    `state` is None during a handover, and new after each, so that a look at the nodes is known to be out of date.
    """
    empty: dict[str, Any] = {"id": "", "state": "", "digests": {}, "submission": None, "launch": None}
    return {**empty, **read_json(_record(layout), {})}


def state_for(layout: Layout, launch: str, files: Mapping[str, str]) -> str | None:
    """None if what the controller finds on the nodes may be changing."""
    record = load(layout)
    other = _launch(layout, record)
    clashes = other and other["id"] != launch and not files.items() <= other["files"].items()
    return None if clashes else record["state"]


@contextmanager
def _changing(layout: Layout) -> Iterator[dict[str, Any]]:
    with locked(_record(layout).with_suffix(".guard")):
        record = load(layout)
        yield record
        write_json(_record(layout), record)


def _forget(record: dict[str, Any], submission: str | None = None) -> None:
    number = os.urandom(8).hex()
    record.update(id=number, state=None if submission else number, digests={}, submission=submission)


def _launch(layout: Layout, record: Mapping[str, Any]) -> dict[str, Any] | None:
    """A launch that died counts until its lease runs out."""
    return record["launch"] if leases.LAUNCH in leases.current(layout) else None


def disturbed_by(layout: Layout, queue: Queue, files: Mapping[str, str]) -> list[int]:
    """The running jobs whose files would change."""
    running = [job.id for job in queue.unfinished() if job.status == "running"]
    ledgers = ((sync.ledger_of(layout, target), digest) for target, digest in files.items())
    return running if running and any(ledger.entries and ledger.digest != new for ledger, new in ledgers) else []


def _starting_up(queue: Queue, job_ids: Sequence[int]) -> str | None:
    young = [job.id for job in map(queue.get, job_ids) if 0 <= time.time() - (job.started or 0) < START_UP_SECONDS]
    return f"waiting up to {START_UP_SECONDS:g} s for job {young[-1]} to read its own files" if young else None


def _tell(layout: Layout, job_ids: Sequence[int], who: str) -> None:
    for job_id in job_ids:
        message = f"{who} has put other files in place. This job goes on importing its own Python modules."
        logs.note(job_folder(layout, job_id), message)


def give_to_launch(layout: Layout, queue: Queue, launch: str, files: Mapping[str, str], hurry: bool) -> dict[str, Any]:
    """Until the launch submits its job or ends, no job with other files starts."""
    with _attempt(_lock(layout)) as is_ours:
        disturbed = disturbed_by(layout, queue, files)
        if why := (None if hurry else _starting_up(queue, disturbed)) if is_ours else "waiting for a job to start":
            return {"wait": why}
        leases.take(layout, leases.LAUNCH, leases.RENEWAL_SECONDS)
        with _changing(layout) as record:
            record["launch"] = {"id": launch, "files": files}
            # A node that joins has the launch's files, whatever a job in the queue was submitted with.
            if not files.items() <= record["digests"].items() or any(not job.started for job in queue.unfinished()):
                _forget(record)
        _tell(layout, disturbed, "a launch")
    return {"running": disturbed}


def note_submission(layout: Layout, files: Mapping[str, str], seen: Mapping[str, Any]) -> None:
    """`seen` has the `state` in which the controller looked at the nodes, and the targets that were `stale`."""
    with _changing(layout) as record:
        if (record["launch"] or {}).get("id") == seen["launch"]:
            record["launch"] = None
        for target, digest in files.items():
            if target in seen["stale"]:
                if record["digests"].get(target) == digest:
                    del record["digests"][target]
            elif seen["state"] is not None and seen["state"] == record["state"]:
                record["digests"][target] = digest


def begin_on_own_files(watch: Watch, nodes: list[str]) -> bool:
    """Starts the job once its files are in place on every node. False if it was ended first."""
    layout, request = watch.layout, watch.job.request
    files, said = request.get("files") or {}, None
    while not watch.ending:
        with _attempt(_lock(layout)) as is_ours:
            record = load(layout)
            if is_ours and _are_in_place(layout, record, files):
                return watch.begin(nodes)
            if is_ours and (request["hurry"] or not _launch(layout, record)):
                _wait_for_start_ups(watch, files)
                return not watch.ending and _hand_over(watch, files, nodes) and watch.begin(nodes)
        if is_ours and not said:
            watch.queue.explain_wait(watch.job.id, said := "waiting for a launch with other files to end")
        watch.pause(0.5 if is_ours else 0.02)
    return False


def _are_in_place(layout: Layout, record: Mapping[str, Any], files: Mapping[str, str]) -> bool:
    """The role file_mounts, in a play of the user's, changes files and does not tell the record."""
    return all(record["digests"].get(name) == new == sync.ledger_of(layout, name).digest for name, new in files.items())


def _wait_for_start_ups(watch: Watch, files: Mapping[str, str]) -> None:
    disturbed = [] if watch.job.request["hurry"] else disturbed_by(watch.layout, watch.queue, files)
    while not watch.ending and (why := _starting_up(watch.queue, disturbed)):
        watch.queue.explain_wait(watch.job.id, why)
        watch.pause(0.2)
        disturbed = [job_id for job_id in disturbed if not watch.queue.get(job_id).finished]


def _hand_over(watch: Watch, files: Mapping[str, str], nodes: Sequence[str]) -> bool:
    layout, head = watch.layout, node.describe(watch.layout)
    disturbed = disturbed_by(layout, watch.queue, files)
    with _changing(layout) as record:
        _forget(record, watch.job.key)
    _tell(layout, disturbed, f"job {watch.job.id}")
    lines = {head.name: put_in_place(layout, watch.job.key, files)}
    lines.update(_await_workers(watch, record["id"], {*nodes, *_living_workers(layout)} - {head.name}))
    if watch.ending:
        return False
    with _changing(layout) as record:
        record.update(state=record["id"], digests=files if len(lines) >= len(head.cluster_nodes) else {})
    for name, own in lines.items():
        for line in own:
            logs.note(watch.folder, f"{name}: {line}")
    if disturbed:
        logs.note(watch.folder, f"job {', '.join(map(str, disturbed))} is running, and its files are now this job's")
    return True


def _living_workers(layout: Layout) -> set[str]:
    """Those that could run the job's tasks. One that is down catches up when it is back."""
    peers = node.describe(layout).cluster_nodes
    alive = set((service.report(layout) or {}).get("workers", ()))
    if any(peer.name not in alive for peer in peers[1:]):
        with suppress(OSError):
            ips = {entry["ip"] for entry in service.ask(layout, "ray", {"nodes": True}).get("nodes", ())}
            alive.update(peer.name for peer in peers if peer.ip in ips)
    return alive


def _await_workers(watch: Watch, handover: str, workers: set[str]) -> dict[str, list[str]]:
    began, lines = time.monotonic(), {}
    for worker in sorted(workers):
        while not watch.ending:
            answer = read_json(answer_file(watch.layout, worker), {})
            answer = answer if answer.get("id") == handover else {}
            if "error" in answer:
                raise SkyletError(f"its files could not be put in place on {worker}: {answer['error']}")
            if "lines" in answer:
                lines[worker] = answer["lines"]
                break
            waited = time.monotonic() - began
            if waited > WORKER_PATIENCE and (not answer or worker not in _living_workers(watch.layout)):
                raise SkyletError(f"skylet on {worker} does not answer. Launch again to repair the cluster")
            if waited > WORK_PATIENCE:
                raise SkyletError(f"{worker} did not put its files in place in {WORK_PATIENCE:g} s. Check its disk")
            watch.pause(0.05)
    return lines


def put_in_place(layout: Layout, key: str, targets: Mapping[str, str]) -> list[str]:
    """On any node. Returns what the user should know."""
    lines, container = [], Runtime(layout).container
    for target in sorted(targets):
        done = sync.apply(Call(layout, {"target": target, "owner": key}))
        lines += done["notes"] + done["warnings"]
        if container:
            link_into(container, target)
    return lines


@contextmanager
def _attempt(path: Path) -> Iterator[bool]:
    """Holds the lock if it is free."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_ours = False
        else:
            is_ours = True
        yield is_ours
