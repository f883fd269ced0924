"""The verbs of the job queue."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from ..errors import SkyletError
from ..layout import Layout, read_json
from ..rpc import Call
from . import logs, node, notices
from .control import DEFAULT_GRACE, Ending, has_runner
from .queue import Job, Queue, job_folder, open_queue

LOG_CHUNK = 4 << 20
# After the first new bytes, this long for more, so that a short job is one call and a chatty one is not thousands.
LINGER = 0.25
REQUEST_DEFAULTS: dict[str, Any] = {
    "env": {},
    "nodes": 1,
    "cpus": 0,
    "gpus": 0,
    "timeout": None,
    "compat": None,
    "outputs": [],
}


def submit(call: Call) -> dict[str, Any]:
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
        created = queue.add(key, call.args.get("name"), request)
        schedule(layout, queue)
        job = queue.by_key(key)
    return {"job": job and job.describe(), "created": created}


def _checked_request(layout: Layout, args: dict[str, Any]) -> dict[str, Any]:
    head = _require_head(layout)
    if layout.halted.exists():
        raise SkyletError(f"the cluster {head.cluster} is stopped. Start it first.", "halted")
    request = {"run": args["run"], **{name: args.get(name) or default for name, default in REQUEST_DEFAULTS.items()}}
    if request["nodes"] == "all":
        request["nodes"] = len(head.cluster_nodes)
    problem = why_unfit(request, head, read_json(layout.ray_nodes, []))
    if problem:
        raise SkyletError(f"the job can never start: {problem}. Ask for less in `job`, or add nodes.", "unfit")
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
        raise SkyletError(f"this host is {what}, and jobs are kept on a cluster's head.", "not_head")
    return facts


def list_jobs(call: Call) -> dict[str, Any]:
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


def read_log(call: Call) -> dict[str, Any]:
    """The job, and its log from `offset` or the last `tail` lines. Waits up to `wait` seconds for either to change."""
    layout, args = call.layout, call.args
    with open_queue(layout) as queue:
        job = queue.get(args.get("id"))
        offset = args.get("offset") or 0
        path = _log_of(layout, job, args.get("node"))
        if args.get("tail") is not None and path:
            offset = logs.start_of_tail(path, args["tail"])
        job = _await_news(layout, queue, job, args, offset)
    # The job is read first, so once it is finished nothing more can follow these bytes.
    path = _log_of(layout, job, args.get("node"))
    call.reply_payload = logs.read(path, offset, args.get("size", LOG_CHUNK)) if path else b""
    return {
        "job": job.describe(),
        "offset": offset + len(call.reply_payload),
        "size": logs.size_of(path) if path else 0,
        "notices": notices.read(layout),
    }


def _await_news(layout: Layout, queue: Queue, job: Job, args: dict[str, Any], offset: int) -> Job:
    deadline, pause, reason = time.monotonic() + args.get("wait", 0), 0.01, job.reason
    while not job.finished and time.monotonic() < deadline:
        path = _log_of(layout, job, args.get("node"))
        unread = logs.size_of(path) - offset if path else 0
        if unread >= LOG_CHUNK:
            break
        if unread > 0 or job.reason != reason:
            deadline = min(deadline, time.monotonic() + LINGER)
        time.sleep(pause)
        pause = min(pause * 1.2, 0.2)
        job = _attended(layout, queue, job.id)
    return job


def _attended(layout: Layout, queue: Queue, job_id: int) -> Job:
    """With the daemon down, whoever waits for a job notices that its runner is gone."""
    job = queue.get(job_id)
    if not job.finished and job.runners and not has_runner(layout, job_id):
        from .scheduler import schedule

        schedule(layout, queue, may_start=job.status == "pending")
        return queue.get(job_id)
    return job


def _log_of(layout: Layout, job: Job, which: str | None) -> Path | None:
    """`which` is a node's name or a rank. None while it is not known where the job will run."""
    folder = job_folder(layout, job.id)
    if which is None or (job.finished and not job.nodes):
        return logs.log_path(folder)
    if not job.nodes:
        return None
    ranks = {**{str(rank): rank for rank in range(len(job.nodes))}, **{name: n for n, name in enumerate(job.nodes)}}
    if which not in ranks:
        where = ", ".join(f"{name} (rank {rank})" for rank, name in enumerate(job.nodes))
        raise SkyletError(f"job {job.id} has no log for {which}. It ran on {where}.", "no_node")
    return logs.log_path(folder, ranks[which] if len(job.nodes) > 1 else None)


def cancel(call: Call) -> dict[str, Any]:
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
