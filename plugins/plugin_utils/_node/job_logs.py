"""Following and downloading the logs of a head's jobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from .client import NodeClient, NodeUnreachable
from .jobs import Job
from .log_lines import LineSplitter
from .patience import exchange

LONG_POLL = 10
FOLLOW_CHUNK = 1 << 20
PARTIAL_LINE_WAIT = 2


def follow(
    head: NodeClient,
    job_id: int | None,
    on_line: Callable[[str], None],
    context: Context,
    tail: int | None = None,
    node: str | None = None,
    wait: bool = True,
) -> Job:
    """Show the log until the job ends; without `wait`, only what is there now."""
    lines = LineSplitter(on_line)
    position: dict[str, Any] = {"id": job_id, "tail": tail}
    waiting_for, end = None, None
    while True:
        seconds = 0 if not wait else PARTIAL_LINE_WAIT if lines.partial else LONG_POLL
        try:
            reply = exchange(
                head, "job_log", {**position, "node": node, "size": FOLLOW_CHUNK, "wait": seconds}, context
            )
        except NodeUnreachable as error:
            advice = "The job does not depend on this connection: see it with `status`, and follow it with `logs`."
            raise NodeUnreachable(f"{error}\n{advice}", error.kind) from error
        job, offset = Job.from_reply(reply.result["job"]), reply.result["offset"]
        position = {"id": job.id, "offset": offset}
        lines.feed(reply.payload)
        end = reply.result["size"] if wait or end is None else end
        at_end = offset >= end and (job.finished or not wait)
        if at_end or not reply.payload or "\r" in lines.partial:
            lines.flush()
        if at_end:
            return job
        if job.status == "pending" and waiting_for != (reason := job.reason or "waiting for its turn"):
            context.progress(f"Job {job.id} is pending: {(waiting_for := reason)}")


def download_logs(head: NodeClient, folder: Path, context: Context, job_id: int | None = None) -> list[Path]:
    """Byte for byte, as `job-7.log` and, for a job on several nodes, `job-7-rank-0.log`. With no ID, every job's."""
    chosen = exchange(head, "job_list", {"id": job_id}, context).result["jobs"]
    paths = []
    for job in map(Job.from_reply, reversed(chosen)):
        ranks = [str(rank) for rank in range(len(job.nodes))] if len(job.nodes) > 1 else []
        for rank in [None, *ranks]:
            paths.append(folder / (f"job-{job.id}.log" if rank is None else f"job-{job.id}-rank-{rank}.log"))
            try:
                _download(head, {"id": job.id, "node": rank}, paths[-1], context)
            except OSError as error:
                raise MusterError(f"Cannot write {paths[-1]}: {error.strerror}. Choose another folder.") from error
    return paths


def _download(head: NodeClient, which: Mapping[str, Any], path: Path, context: Context) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    size = None
    with path.open("wb") as file:
        while size is None or file.tell() < size:
            reply = exchange(head, "job_log", {**which, "offset": file.tell()}, context)
            size = reply.result["size"] if size is None else min(size, reply.result["size"])
            file.write(reply.payload)
