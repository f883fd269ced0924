"""The head's job queue, from the controller."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._base.table import format_duration, format_table
from ...module_utils._skylet.jobs import job_result
from ...module_utils._skylet.reconnect import exchange
from .client import NodeClient
from .log_lines import printable

if TYPE_CHECKING:
    from ...module_utils._spec.model import ClusterSpec

CANCEL_PATIENCE = 300


@dataclass(frozen=True)
class Job:
    """Times are the head's, in seconds since the epoch."""

    id: int
    name: str | None
    status: str
    exit_code: int | None
    reason: str | None
    submitted: float
    started: float | None
    ended: float | None
    duration: float | None
    nodes: Sequence[str]  # by rank, once it has started
    resources: Mapping[str, float]
    outputs_saved: bool  # those that go to buckets
    outputs_error: str | None

    @classmethod
    def from_reply(cls, reply: Mapping[str, Any]) -> Job:
        return cls(**{field.name: reply[field.name] for field in fields(cls)})

    @property
    def finished(self) -> bool:
        return self.status not in ("pending", "running")

    def to_result(self) -> dict[str, Any]:
        return job_result(vars(self))


def request_for(spec: ClusterSpec, env: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The arguments of `job_submit`, less the key."""
    if not spec.run:
        raise MusterError("There is nothing to run. Give `run` in the cluster file, or muster_run.")
    return {
        "name": spec.job.name or spec.name,
        "run": spec.run,
        "env": {**spec.env, **(env or {})},
        "nodes": spec.job.nodes,
        "cpus": spec.job.cpus,
        "gpus": spec.job.gpus,
        "timeout": spec.job.timeout,
        "compat": spec.compat,
        "outputs": [[output.source, output.target] for output in spec.outputs if not output.is_local],
    }


def submit(
    head: NodeClient, spec: ClusterSpec, context: Context, key: str | None = None, more: Mapping[str, Any] | None = None
) -> Job:
    """The same key always names the same job, so a call whose reply was lost is simply made again."""
    request = {**request_for(spec), **(more or {}), "key": key or uuid.uuid4().hex}
    return Job.from_reply(exchange(head, "job_submit", request, context).result["job"])


def list_jobs(head: NodeClient, limit: int | None = 20) -> list[Job]:
    """The newest few and every unfinished one, newest first."""
    return [Job.from_reply(job) for job in head.call("job_list", {"limit": limit})["jobs"]]


def get(head: NodeClient, job_id: int | None, context: Context) -> Job:
    """With no ID, the newest."""
    return Job.from_reply(exchange(head, "job_log", {"id": job_id, "size": 0}, context).result["job"])


def cancel(head: NodeClient, job_ids: Sequence[int] | None, context: Context) -> list[Job]:
    """With no IDs, every unfinished job. Returns those that it ended, once all of their processes are gone."""
    # Naming them first means that a repeated call neither forgets one nor hits a job that came later.
    ids = exchange(head, "job_cancel", {"ids": job_ids, "check": True}, context).result["ended"]
    deadline = context.monotonic() + CANCEL_PATIENCE
    while ids:
        jobs = list(map(Job.from_reply, exchange(head, "job_cancel", {"ids": ids, "wait": 5}, context).result["jobs"]))
        left = ", ".join(str(job.id) for job in jobs if not job.finished)
        if not left:
            return jobs
        if context.monotonic() > deadline:
            raise MusterError(f"Job {left} was told to end and has not after {CANCEL_PATIENCE} s. See `logs` for why.")
        context.progress(f"Waiting for job {left} to end")
    return []


def job_table(jobs: Iterable[Job]) -> str:
    header = ("ID", "NAME", "RESOURCES", "SUBMITTED", "TIME", "STATUS")
    return format_table(header, map(_row, jobs))


def _row(job: Job) -> Sequence[object]:
    submitted = f"{datetime.fromtimestamp(job.submitted):%Y-%m-%d %H:%M:%S}"
    duration = None if job.duration is None else format_duration(job.duration)
    detail = job.reason or (f"exit code {job.exit_code}" if job.status == "failed" else None)
    details = "; ".join(filter(None, [detail, job.outputs_error and "the upload of its outputs failed"]))
    status = f"{job.status} ({details})" if details else job.status
    return job.id, printable(job.name or ""), _resources(job.resources), submitted, duration, printable(status)


def _resources(wanted: Mapping[str, float]) -> str:
    each = ", ".join(f"{wanted[key]:g} {unit}" for key, unit in (("cpus", "CPU"), ("gpus", "GPU")) if wanted[key])
    if wanted["nodes"] == 1:
        return each
    return f"{wanted['nodes']} x ({each})" if each else f"{wanted['nodes']} nodes"
