"""The controller of managed jobs, from the user's machine."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from ...module_utils._base.context import Context
from ...module_utils._base.errors import MusterError
from ...module_utils._outputs.fetch import Fetcher
from ...module_utils._skylet.reconnect import exchange
from ...module_utils._spec.model import ClusterSpec, Output
from .._setup.client import NodeClient, NodeError, Reply
from .._setup.log_lines import LineSplitter
from . import bundle
from .model import UNFINISHED, is_settled
from .store import FORMAT, REQUEST_FORMAT

UPLOAD_CHUNK = 8 << 20
LONG_POLL = 10
CANCEL_PATIENCE = 1800.0

Job = dict[str, Any]  # as ManagedJob.describe gives it


class NotWorking(MusterError):
    def __init__(self, trouble: str) -> None:
        super().__init__(
            f"The controller is not working, so its jobs are not being watched: {trouble}\n"
            "Add -e muster_wake=true to start it again."
        )


class ControllerClient:
    def __init__(self, head: NodeClient, context: Context) -> None:
        self.head, self.context = head, context

    def install(self, env: Mapping[str, str]) -> None:
        """Has the controller run this release. It is restarted if that is a change, and takes up its jobs again."""
        files = bundle.collection_files()
        settings = {"format": FORMAT, "code": bundle.version_of(files), "env": dict(env)}
        if exchange(self.head, "managed_install", settings, self.context).result["lacks_code"]:
            upload = self._upload(bundle.zipped(files))
            exchange(self.head, "managed_install", {**settings, "upload": upload}, self.context)

    def submit(
        self, name: str, spec: ClusterSpec, key: str, base_dir: Path, secrets: Mapping[str, str], **facts: Any
    ) -> tuple[Job, bool]:
        """The job, and whether it is new."""
        with tempfile.TemporaryFile() as archive:
            mapping = bundle.pack(spec, archive, base_dir, self.context)
            request = {"key": key, "name": name, "spec": mapping, "upload": self._upload(archive), **facts}
        reply = self._ask("submit", acts=True, secrets=dict(secrets), **request).result
        return reply["job"], reply["created"]

    def _upload(self, file: IO[bytes]) -> str:
        name, size, said = uuid.uuid4().hex, file.seek(0, os.SEEK_END), self.context.monotonic()
        for offset in range(0, size, UPLOAD_CHUNK):
            file.seek(offset)
            place = {"name": name, "offset": offset}
            exchange(self.head, "managed_upload", place, self.context, 900, file.read(UPLOAD_CHUNK))
            if self.context.monotonic() > said + 5:
                said = self.context.monotonic()
                self.context.progress(f"Copying files to the controller: {offset >> 20} of {size >> 20} MiB")
        return name

    def list_jobs(self, limit: int | None = None, **which: Any) -> tuple[list[Job], str | None]:
        """Newest first, by `job_id`, `name` or `key`; and what is wrong with the controller, if anything is."""
        try:
            reply = self._ask("list_jobs", limit=limit, **which).result
        except NodeError as error:
            if error.kind != "no_controller" or which.get("job_id"):
                raise
            return [], None
        return reply["jobs"], reply["trouble"]

    def cancel(self, ids: Sequence[int]) -> list[Job]:
        return list(self._ask("cancel", acts=True, ids=list(ids)).result["jobs"])

    def save_kept(self, job_id: int) -> Job:
        """Starts the job's stopped cluster. It is deleted if its outputs can be saved now, and else stopped again."""
        self._ask("save_kept", acts=True, job_id=job_id)
        return self.await_settled(job_id)

    def await_settled(self, job_id: int) -> Job:
        deadline = self.context.monotonic() + CANCEL_PATIENCE

        def on_state(job: Job) -> None:
            self.context.progress(describe_state(job))
            if self.context.monotonic() > deadline:
                raise MusterError(f"Job {job_id} has not ended yet. The controller keeps trying: see managed_status.")

        return self.follow(job_id, "job", lambda _line: None, on_state, tail=0)

    def follow(
        self,
        job_id: int,
        kind: str,
        on_line: Callable[[str], None],
        on_state: Callable[[Job], None] | None = None,
        tail: int | None = None,
    ) -> Job:
        """With `on_state`, until the job has ended and its cluster is gone; without, only what is there now."""
        lines, state, told = LineSplitter(on_line), None, 0.0
        position: dict[str, Any] = {"tail": tail}
        while True:
            reply = self._ask("log", job_id=job_id, kind=kind, wait=LONG_POLL if on_state and state else 0, **position)
            job, position = reply.result["job"], {"offset": reply.result["offset"]}
            lines.feed(reply.payload)
            if reply.result["offset"] < reply.result["size"]:
                continue
            if not reply.payload or "\r" in lines.partial or not on_state or job["status"] != "running":
                lines.flush()
            if not on_state or is_settled(job):
                return dict(job)
            if reply.result["trouble"]:
                raise NotWorking(reply.result["trouble"])
            if job["setback"] and job["status"] not in UNFINISHED:
                raise MusterError(f"{describe_state(job)}\nIts cluster {job['cluster']} may still be billed.")
            is_due = job["status"] != "running" and self.context.monotonic() > told + 60
            if state != (state := describe_state(job)) or is_due:
                on_state(job)
                told = self.context.monotonic()

    def logs_kept(self, job_id: int) -> list[str]:
        return list(self._ask("kept", job_id=job_id).result["logs"])

    def fetch(self, job_id: int, targets: Mapping[str, str]) -> Fetcher:
        """From paths in what the controller keeps of the job, to local folders."""
        folder = self._ask("kept", job_id=job_id).result["folder"]
        outputs = [Output(target, f"{folder}/{path}") for path, target in targets.items()]
        head = NodeClient(self.head.name, self.head.channel, upgrade=True)
        return Fetcher([head], self.context).fetch(outputs)

    def _ask(self, method: str, acts: bool = False, **args: Any) -> Reply:
        request = {"format": REQUEST_FORMAT, "method": method, "acts": acts, "args": args}
        return exchange(self.head, "managed_ask", request, self.context, 900)


def describe_state(job: Job) -> str:
    status, reason = job["status"], (job["reason"] or "").partition("\n")[0]
    if status not in UNFINISHED:
        text = f"Managed job {job['id']} has ended as {status}, and its cluster is being taken down"
    else:
        text = f"Managed job {job['id']} is {status}" + (f": {reason}" if reason else "")
    return text + (f". The controller keeps trying after this: {job['setback']}" if job["setback"] else "")
