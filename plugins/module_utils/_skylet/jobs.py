"""Jobs as modules and playbooks return them, and the work of the modules `job` and `job_info`."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from .._base.context import Completed, Runner
from .._base.errors import MusterError
from .client import NodeCaller

UNFINISHED = ("pending", "running")
# Waiting from here on is woken by the job's end, and not by its output.
PAST_ANY_LOG = 1 << 60
_LONGEST_WAIT = 60  # seconds in one call, which must end well within its time limit
PLAIN_KEYS = ("id", "name", "status", "exit_code", "reason", "nodes", "resources", "outputs_error")


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")


def job_result(job: Mapping[str, Any]) -> dict[str, Any]:
    """From a job as skylet describes it."""
    return {
        **{key: job[key] for key in PLAIN_KEYS},
        **{key: timestamp(job[key]) for key in ("submitted", "started", "ended")},
        "duration": None if job["duration"] is None else round(job["duration"], 3),
    }


class HeadQueue:
    """The queue, for the modules that run on the head."""

    def __init__(self, run: Runner) -> None:
        def channel(command: str, stdin: bytes, timeout: float) -> Completed:
            return run(["sh", "-c", command], stdin=stdin, timeout=timeout)

        self.head = NodeCaller("This host", channel)

    def submit(self, params: Mapping[str, Any], check: bool) -> tuple[dict[str, Any] | None, bool]:
        """The job, which a check does not create, and whether it is new."""
        request = {**_checked_request(params), "key": params["idempotency_key"] or uuid.uuid4().hex, "check": check}
        reply = self.head.call("job_submit", request)
        return reply["job"], reply["created"]

    def list_jobs(self, job_id: int | None, key: str | None, limit: int | None = None) -> list[dict[str, Any]]:
        jobs: list[dict[str, Any]] = self.head.call("job_list", {"id": job_id, "key": key, "limit": limit})["jobs"]
        return jobs

    def cancel(
        self, job_id: int | None, key: str | None, check: bool, name: str | None = None
    ) -> tuple[dict[str, Any] | None, bool]:
        """A key that names no job has nothing to cancel."""
        found = self.list_jobs(job_id, key)
        if not found:
            return None, False
        if name not in (None, found[0]["name"]):
            raise MusterError(f"Job {found[0]['id']} is not called {name}, so it was not cancelled. Leave `name` out.")
        reply = self.head.call("job_cancel", {"ids": [found[0]["id"]], "check": check})
        return reply["jobs"][0], bool(reply["ended"])

    def wait(self, job: dict[str, Any], seconds: float) -> dict[str, Any]:
        """The job when it has ended, or as it is after that long."""
        deadline = time.monotonic() + seconds
        while job["status"] in UNFINISHED and (left := deadline - time.monotonic()) > 0:
            request = {"id": job["id"], "offset": PAST_ANY_LOG, "size": 0, "wait": min(left, _LONGEST_WAIT)}
            job = self.head.call("job_log", request)["job"]
        return job

    def tail(self, job_id: int, lines: int) -> str:
        output = self.head.exchange("job_log", {"id": job_id, "tail": lines}).payload
        return output.decode(errors="replace")


def _checked_request(params: Mapping[str, Any]) -> dict[str, Any]:
    nodes = str(params["nodes"])
    if nodes != "all" and not (nodes.isdecimal() and int(nodes) > 0):
        raise MusterError(f"nodes must be `all` or a whole number from 1, not {nodes!r}.")
    for name in ("cpus", "gpus", "timeout_seconds"):
        if not 0 <= (params[name] or 0) < float("inf"):
            raise MusterError(f"{name} must be a number from 0, not {params[name]}.")
    if params["gpus"] > 1 and params["gpus"] % 1:
        raise MusterError(f"gpus must be a share of one GPU or a whole number, not {params['gpus']}.")
    for name, value in params["env"].items():
        if not str(name).isidentifier() or not isinstance(value, (str, int, float)) or "\0" in str(value):
            raise MusterError(f"env.{name}: give a valid variable name, and a text or a number as its value.")
    return {
        **{name: params[name] for name in ("run", "name", "cpus", "gpus")},
        "timeout": params["timeout_seconds"],
        "nodes": nodes if nodes == "all" else int(nodes),
        "env": {
            name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in params["env"].items()
        },
    }
