"""What users ask of the controller. Each request is a process of its own, which skylet starts there."""

from __future__ import annotations

import json
import shutil
import tarfile
import tempfile
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import MusterError
from ...module_utils._base.files import write_atomically
from .model import ManagedJob, cluster_name, is_settled
from .store import REQUEST_FORMAT, Store

LOG_CHUNK = 1 << 20


class Requests:
    """Each method returns JSON, and `log` also sets `payload`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.payload = b""

    def submit(
        self, key: str, name: str, spec: Mapping[str, Any], upload: str, secrets: Mapping[str, str], **facts: Any
    ) -> dict[str, Any]:
        """The spec's local paths are relative to the job's folder, where the archive `upload` is unpacked."""
        from ...module_utils._spec.parse import parse_spec, spec_to_mapping

        if known := self.store.id_of_key(key):
            return {"job": self._describe(known), "created": False}
        archive = self.store.root / "incoming" / upload

        def build(job_id: int) -> ManagedJob:
            folder = self.store.folder(job_id)
            shutil.rmtree(folder.path, ignore_errors=True)  # left by a submission that was cut off
            folder.kept.mkdir(parents=True)
            Path(unpacked, "files").rename(folder.files)
            own_name = cluster_name(name, job_id, self.store.token, facts["name_limit"])
            placed = spec_to_mapping(parse_spec({**spec, "name": own_name}, folder.path))
            write_atomically(folder.secrets, json.dumps(secrets))
            return ManagedJob(
                job_id, name, placed, time.time(), facts["resources"], uuid.uuid4().hex, facts.get("max_lifetime")
            )

        with tempfile.TemporaryDirectory(dir=archive.parent) as unpacked:
            _unpack(archive, unpacked)
            job_id, created = self.store.add(key, name, build)
        archive.unlink(missing_ok=True)
        return {"job": self._describe(job_id), "created": created}

    def list_jobs(self, limit: int | None = None, **which: Any) -> dict[str, Any]:
        return {"jobs": list(map(self._describe, self._select(limit, **which)))}

    def cancel(self, ids: list[int]) -> dict[str, Any]:
        for job_id in ids:
            self.store.cancel(job_id)
        return {"jobs": list(map(self._describe, ids))}

    def save_kept(self, job_id: int) -> dict[str, Any]:
        """Has the service start the job's stopped cluster, and try its outputs again."""
        job = self.store.load(job_id)
        if job.kept and job.settled:  # Then no driver has it, and nothing else writes its record.
            self.store.save(replace(job, settled=False))
        return {"job": self._describe(job_id)}

    def log(self, job_id: int, kind: str, offset: int = 0, tail: int | None = None, wait: float = 0) -> dict[str, Any]:
        """Waits that long for more of the log, or for the job's state to change."""
        folder, deadline = self.store.folder(job_id), time.monotonic() + wait
        job = before = self._describe(job_id)
        if tail is not None:
            offset = folder.start_of_tail(kind, tail)
        while time.monotonic() < deadline and folder.size(kind) <= offset and _gist(job) == _gist(before):
            if is_settled(job):
                break
            time.sleep(0.2)
            job = self._describe(job_id)
        self.payload, offset = folder.read(kind, offset, LOG_CHUNK)
        return {"job": job, "offset": offset, "size": folder.size(kind)}

    def kept(self, job_id: int) -> dict[str, Any]:
        """Where the job's logs and outputs are, and the logs' names, oldest first."""
        folder = self.store.folder(job_id).kept
        logs = sorted(folder.glob("*.log"), key=lambda path: path.stat().st_mtime)
        return {"folder": str(folder), "logs": [path.stem for path in logs]}

    def _select(
        self, limit: int | None, job_id: int | None = None, name: str | None = None, key: str | None = None
    ) -> list[int]:
        if job_id is not None:
            return [job_id]
        if key is not None:
            return list(filter(None, [self.store.id_of_key(key)]))
        return self.store.recent(limit) if name is None else self.store.named(name)

    def _describe(self, job_id: int) -> dict[str, Any]:
        return self.store.describe(job_id, time.time())


def _gist(job: Mapping[str, Any]) -> list[Any]:
    return [job[key] for key in ("status", "reason", "setback", "recoveries")]


def _unpack(archive: Path, target: str) -> None:
    # The login user sent it, and may write anywhere that it could. Its links may lead anywhere, as a workdir's do.
    options: dict[str, Any] = {"filter": "tar"} if hasattr(tarfile, "tar_filter") else {}
    with tarfile.open(archive) as file:
        file.extractall(target, **options)


def answer(root: Path, request: Mapping[str, Any]) -> bytes:
    """A line of JSON, and then bytes."""
    try:
        if request["format"] > REQUEST_FORMAT:
            raise MusterError(
                f"the request has format {request['format']}, and this controller reads up to {REQUEST_FORMAT}. "
                "The next job that managed_launch submits brings the controller to your release."
            )
        requests = Requests(Store(root))
        reply = {"result": getattr(requests, request["method"])(**request["args"])}
    except (MusterError, OSError) as error:
        return json.dumps({"error": str(error)}).encode() + b"\n"
    return json.dumps(reply).encode() + b"\n" + requests.payload
