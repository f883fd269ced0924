"""Jobs as modules and playbooks return them, and the work of the modules `job` and `job_info`."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, TypedDict

from .._base.context import Completed, Runner
from .._base.errors import MusterError
from .client import NodeCaller
from .protocol.jobs import (
    JOB_CANCEL,
    JOB_LIST,
    JOB_LOG,
    JOB_SUBMIT,
    UNFINISHED,
    JobInfo,
    JobResources,
    JobSubmitRequest,
)

# Waiting from here on is woken by the job's end, and not by its output.
PAST_ANY_LOG = 1 << 60
_LONGEST_WAIT = 60  # seconds in one call, which must end well within its time limit


def timestamp(seconds: float | None) -> str | None:
    """Returns seconds since the epoch as a time in ISO 8601."""
    return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")


class JobResult(TypedDict):
    """A job as modules and playbooks return it. Times are in ISO 8601."""

    id: int
    name: str | None
    status: str
    exit_code: int | None
    reason: str | None
    nodes: Sequence[str]
    resources: JobResources
    outputs_error: str | None
    submitted: str | None
    started: str | None
    ended: str | None
    duration: float | None


def job_result(job: JobInfo) -> JobResult:
    """Returns the job in plain values, which Ansible can pass on."""
    return {
        "id": job["id"],
        "name": job["name"],
        "status": str(job["status"]),
        "exit_code": job["exit_code"],
        "reason": job["reason"],
        "nodes": job["nodes"],
        "resources": job["resources"],
        "outputs_error": job["outputs_error"],
        "submitted": timestamp(job["submitted"]),
        "started": timestamp(job["started"]),
        "ended": timestamp(job["ended"]),
        "duration": None if job["duration"] is None else round(job["duration"], 3),
    }


class HeadQueue:
    """The job queue, for the modules that run on the head. Every method raises NodeError when skylet refuses."""

    def __init__(self, run: Runner) -> None:
        def channel(command: str, stdin: bytes, timeout: float) -> Completed:
            return run(["sh", "-c", command], stdin=stdin, timeout=timeout)

        self.head = NodeCaller("This host", channel)

    def submit(self, params: Mapping[str, Any], check: bool) -> tuple[JobInfo | None, bool]:
        """Returns the job, which a check does not create, and whether it is new. Raises MusterError for a bad
        argument.
        """
        reply = self.head.call(JOB_SUBMIT, {**_checked_request(params), "check": check})
        return reply["job"], reply["created"]

    def list_jobs(self, job_id: int | None, key: str | None, limit: int | None = None) -> list[JobInfo]:
        """Returns the job with this ID or key, or else the newest `limit` and every unfinished one."""
        return self.head.call(JOB_LIST, {"id": job_id, "key": key, "limit": limit})["jobs"]

    def cancel(
        self, job_id: int | None, key: str | None, check: bool, name: str | None = None
    ) -> tuple[JobInfo | None, bool]:
        """Asks a job to end. Returns it, or None if the key names no job, and whether it was unfinished."""
        found = self.list_jobs(job_id, key)
        if not found:
            return None, False
        if name not in (None, found[0]["name"]):
            raise MusterError(f"Job {found[0]['id']} is not called {name}, so it was not cancelled. Leave `name` out.")
        reply = self.head.call(JOB_CANCEL, {"ids": [found[0]["id"]], "check": check})
        return reply["jobs"][0], bool(reply["ended"])

    def wait(self, job: JobInfo, seconds: float) -> JobInfo:
        """Returns the job once it has ended, or as it is after that long."""
        deadline = time.monotonic() + seconds
        while job["status"] in UNFINISHED and (left := deadline - time.monotonic()) > 0:
            wait = min(left, _LONGEST_WAIT)
            job = self.head.call(JOB_LOG, {"id": job["id"], "offset": PAST_ANY_LOG, "size": 0, "wait": wait})["job"]
        return job

    def tail(self, job_id: int, lines: int) -> str:
        """Returns the last lines of a job's log."""
        output = self.head.exchange(JOB_LOG, {"id": job_id, "tail": lines}).payload
        return output.decode(errors="replace")


def _checked_request(params: Mapping[str, Any]) -> JobSubmitRequest:
    nodes = str(params["nodes"])
    if nodes != "all" and not (nodes.isdecimal() and int(nodes) > 0):
        raise MusterError(f"nodes must be `all` or a whole number from 1, not {nodes!r}.")
    amounts = {"cpus": params["cpus"], "gpus": params["gpus"], "timeout_seconds": params["timeout_seconds"]}
    for name, amount in amounts.items():
        if not 0 <= (amount or 0) < float("inf"):
            raise MusterError(f"{name} must be a number from 0, not {amount}.")
    if params["gpus"] > 1 and params["gpus"] % 1:
        raise MusterError(f"gpus must be a share of one GPU or a whole number, not {params['gpus']}.")
    for name, value in params["env"].items():
        if not str(name).isidentifier() or not isinstance(value, (str, int, float)) or "\0" in str(value):
            raise MusterError(f"env.{name}: give a valid variable name, and a text or a number as its value.")
    return {
        "key": params["idempotency_key"] or uuid.uuid4().hex,
        "run": params["run"],
        "name": params["name"],
        "cpus": params["cpus"],
        "gpus": params["gpus"],
        "timeout": params["timeout_seconds"],
        "nodes": "all" if nodes == "all" else int(nodes),
        "env": {
            name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in params["env"].items()
        },
    }
