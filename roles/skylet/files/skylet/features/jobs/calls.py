"""The verbs of the job queue."""

from __future__ import annotations

import os
import time
from typing import Any

from ...base.call import Call
from ...base.errors import SkyletError
from ...base.layout import Layout, read_json
from ...host import node
from ...protocol.core import ErrorKind
from ..queue.control import DEFAULT_GRACE, Ending, has_runner
from ..queue.records import Outcome, Queue, open_queue
from . import handover, submissions

REQUEST_DEFAULTS: dict[str, Any] = {
    "env": {},
    "nodes": 1,
    "cpus": 0,
    "gpus": 0,
    "timeout": None,
    "compat": None,
    "outputs": [],
    # Whether the controller opened a submission under the job's key, the digests that it claims, and muster_force=busy.
    "submission": False,
    "files": {},
    "hurry": False,
}


def submit(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """Queue `run` unless a job with this `key` exists, and start it if it may."""
    from .scheduler import schedule

    layout, key = call.layout, call.args["key"]
    with open_queue(layout) as queue:
        job = queue.by_key(key)
    if job:
        return {"job": job.describe(), "created": False}
    request = _checked_request(layout, call.args)
    if call.args.get("check"):
        return {"job": None, "created": True}
    with open_queue(layout, create=True) as queue:
        if request["submission"]:
            if not submissions.load(layout, key):
                raise SkyletError("the job's files took too long to send, and were given up. Run the command again.")
            handover.note_submission(layout, request["files"], call.args["seen"])
        created = queue.add(key, call.args.get("name"), {**request, "run_id": os.urandom(16).hex()})
        try:
            schedule(layout, queue)
        except OSError as error:
            # A job whose submission is reported as failed must not run when the disk has room again.
            if (job := queue.by_key(key)) and job.status == "pending" and not has_runner(layout, job.id):
                queue.finish(job.id, Outcome("failed", reason=f"it could not be started: {error}"), time.time())
                raise
        job = queue.by_key(key)
    return {"job": job and job.describe(), "created": created}


def _checked_request(layout: Layout, args: dict[str, Any]) -> dict[str, Any]:
    head = _require_head(layout)
    if layout.halted.exists():
        raise SkyletError(f"the cluster {head.cluster} is stopped. Start it first.", ErrorKind.HALTED)
    request = {"run": args["run"], **{name: args.get(name) or default for name, default in REQUEST_DEFAULTS.items()}}
    if request["nodes"] == "all":
        request["nodes"] = len(head.cluster_nodes)
    problem = why_unfit(request, head, read_json(layout.ray_nodes, []))
    if problem:
        raise SkyletError(f"the job can never start: {problem}. Ask for less in `job`, or add nodes.", ErrorKind.UNFIT)
    return request


def why_unfit(request: dict[str, Any], head: node.Facts, reported: list[dict[str, Any]]) -> str | None:
    """`reported` is what Ray said of the nodes at the last launch. One that it did not mention may fit."""
    count, cpus, gpus = request["nodes"], request["cpus"], request["gpus"]
    if count > len(head.cluster_nodes):
        return f"it asks for {count} nodes, and the cluster has {len(head.cluster_nodes)}"
    offers = {entry["ip"]: entry for entry in reported}
    known = [(peer.name, offers[peer.ip]) for peer in head.cluster_nodes if peer.ip in offers]
    small = [(name, has) for name, has in known if has["cpus"] < cpus or has["gpus"] < gpus]
    if len(head.cluster_nodes) - len(small) >= count:
        return None
    shown = "; ".join(f"{name} has {has['cpus']:g} CPUs and {has['gpus']:g} GPUs" for name, has in small[:5])
    return f"it asks for {cpus:g} CPUs and {gpus:g} GPUs on {count} of {len(head.cluster_nodes)} nodes, but {shown}"


def _require_head(layout: Layout) -> node.Facts:
    facts = node.describe(layout)
    if not facts.is_head:
        what = f"a worker of {facts.cluster}" if facts.cluster else "in no cluster"
        raise SkyletError(f"this host is {what}, and jobs are kept on a cluster's head.", ErrorKind.NOT_HEAD)
    return facts


def list_jobs(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """The job `id` or `key`, or else the newest `limit` and every unfinished one."""
    _require_head(call.layout)
    with open_queue(call.layout) as queue:
        if call.args.get("id") is not None:
            jobs = [queue.get(call.args["id"])]
        elif call.args.get("key") is not None:
            jobs = list(filter(None, [queue.by_key(call.args["key"])]))
        else:
            jobs = queue.recent(call.args.get("limit"))
    return {"jobs": [job.describe() for job in jobs]}


def cancel(call: Call[dict[str, Any]]) -> dict[str, Any]:
    """End `ids`, or every unfinished job; wait up to `wait` seconds for them. Returns those that were unfinished."""
    layout, args = call.layout, call.args
    _require_head(layout)
    with open_queue(layout) as queue:
        chosen = queue.unfinished() if args.get("ids") is None else [queue.get(job_id) for job_id in args["ids"]]
        ids = [job.id for job in chosen if not job.finished]
        if ids and not args.get("check"):
            ending = Ending(reason=args.get("reason"), grace=args.get("grace", DEFAULT_GRACE))
            end_and_wait(layout, queue, ids, ending, args.get("wait", 0))
        return {"jobs": [queue.get(job.id).describe() for job in chosen], "ended": ids}


def end_and_wait(layout: Layout, queue: Queue, ids: list[int], ending: Ending, seconds: float) -> None:
    from .scheduler import end_jobs

    deadline = time.monotonic() + seconds
    while True:
        end_jobs(layout, queue, ids, ending)
        ids = [job.id for job in queue.unfinished() if job.id in ids and has_runner(layout, job.id)]
        if not ids or time.monotonic() >= deadline:
            return
        time.sleep(0.1)
