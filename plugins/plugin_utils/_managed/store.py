"""The controller's folder: its database, and each job's files and logs."""

from __future__ import annotations

import json
import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import MusterError
from .model import ManagedJob

# Of the database, the jobs' folders, and requests with their archives. Raise it for a new field of ManagedJob or a new
# key of the spec too: that is what keeps an older release from taking over a controller whose jobs it cannot read.
FORMAT = 1
# Only the service writes `state` and only requests write `cancelled`, so neither can undo the other.
# skylet reads `settled`, to hold off autostop.
SCHEMA = (
    """CREATE TABLE IF NOT EXISTS jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        settled INTEGER NOT NULL DEFAULT 0,
        cancelled INTEGER NOT NULL DEFAULT 0,
        state TEXT NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS jobs_by_settled ON jobs (settled)",
    "CREATE TABLE IF NOT EXISTS controller (token TEXT NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)


class JobFolder:
    def __init__(self, root: Path, job_id: int) -> None:
        self.path = root / "jobs" / str(job_id)
        self.files = self.path / "files"
        self.secrets = self.path / "secrets.json"
        self.scratch = self.path / "scratch"
        self.kept = self.path / "kept"  # the logs and outputs, which outlast the job

    def log(self, kind: str) -> Path:
        return self.kept / f"{kind}.log"

    def size(self, kind: str) -> int:
        return self.log(kind).stat().st_size if self.log(kind).exists() else 0

    def append(self, kind: str, data: bytes) -> None:
        with self.log(kind).open("ab") as file:
            file.write(data)

    def record(self, kind: str, text: str) -> None:
        """A full disk must not keep a cluster from being deleted."""
        stamp = time.strftime("%Y-%m-%d %H:%M:%S")
        with suppress(OSError):
            self.append(kind, "".join(f"{stamp} {line}\n" for line in text.split("\n")).encode(errors="replace"))

    def note(self, text: str) -> None:
        """A line of our own in the job's output."""
        with suppress(OSError), self.log("job").open("ab+") as file:
            file.seek(max(file.tell() - 1, 0))
            gap = "" if file.read(1) in (b"", b"\n") else "\n"
            file.write(f"{gap}muster: {text}\n".encode(errors="replace"))

    def drop_inputs(self) -> None:
        self.secrets.unlink(missing_ok=True)
        for folder in (self.files, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)


class Store:
    """Safe to share between threads."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lock = threading.RLock()
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._database = sqlite3.connect(root / "jobs.db", timeout=60, isolation_level=None, check_same_thread=False)
        version = self._query("PRAGMA user_version")[0][0]
        if version > FORMAT:
            raise MusterError(
                f"{root / 'jobs.db'} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade muster.cluster."
            )
        self._query("PRAGMA journal_mode = PERSIST")
        if not version:
            with self._transaction():
                for statement in SCHEMA:
                    self._query(statement)
                token = secrets.token_hex(2)
                self._query("INSERT INTO controller SELECT ? WHERE NOT EXISTS (SELECT 1 FROM controller)", token)

    def close(self) -> None:
        self._database.close()

    @property
    def token(self) -> str:
        """Chosen at random when the database was made."""
        return str(self._query("SELECT token FROM controller")[0][0])

    def folder(self, job_id: int) -> JobFolder:
        return JobFolder(self.root, job_id)

    def add(self, key: str, name: str, build: Callable[[int], ManagedJob]) -> tuple[int, bool]:
        """The ID of the job with this key, and whether it is new. The service sees it only once `build` is done."""
        with self._transaction():
            if known := self.id_of_key(key):
                return known, False
            self._query("INSERT INTO jobs (key, name, state) VALUES (?, ?, '')", key, name)
            job = build(self._query("SELECT last_insert_rowid()")[0][0])
            self.save(job)
        return job.id, True

    def save(self, job: ManagedJob) -> None:
        self._query("UPDATE jobs SET state = ?, settled = ? WHERE id = ?", json.dumps(asdict(job)), job.settled, job.id)

    def load(self, job_id: int) -> ManagedJob:
        rows = self._query("SELECT state FROM jobs WHERE id = ?", job_id)
        if not rows:
            raise MusterError(f"There is no managed job {job_id}. managed_status lists them.")
        return ManagedJob(**json.loads(rows[0][0]))

    def describe(self, job_id: int, now: float) -> dict[str, Any]:
        return self.load(job_id).describe(now, bool(self._ids("id = ? AND cancelled", job_id)))

    def cancel(self, job_id: int) -> None:
        self._query("UPDATE jobs SET cancelled = 1 WHERE id = ?", job_id)

    def unsettled(self) -> dict[int, bool]:
        """Each with whether it has been cancelled."""
        rows = self._query("SELECT id, cancelled FROM jobs WHERE settled = 0 ORDER BY id")
        return {job_id: bool(cancelled) for job_id, cancelled in rows}

    def others_have_nodes(self, job_id: int) -> bool:
        """Or are about to: a job that waits for capacity has none."""
        others = (self.load(other) for other in self.unsettled() if other != job_id)
        return any(job.began and not job.waiting_since for job in others)

    def settled(self, limit: int) -> list[int]:
        return self._ids("settled = 1")[:limit]

    def recent(self, limit: int | None) -> list[int]:
        """The newest few and every unsettled one, newest first."""
        newest = "id IN (SELECT id FROM jobs ORDER BY id DESC LIMIT ?)"
        return self._ids(f"settled = 0 OR {newest}", -1 if limit is None else limit)

    def named(self, name: str) -> list[int]:
        return self._ids("name = ?", name)

    def id_of_key(self, key: str) -> int | None:
        return next(iter(self._ids("key = ?", key)), None)

    def _ids(self, condition: str, *values: Any) -> list[int]:
        return [row[0] for row in self._query(f"SELECT id FROM jobs WHERE {condition} ORDER BY id DESC", *values)]

    def _query(self, statement: str, *values: Any) -> Sequence[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise MusterError(f"Cannot use {self.root / 'jobs.db'}: {error}. Check the controller's disk.") from error

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            self._query("BEGIN IMMEDIATE")
            try:
                yield
            except BaseException:
                self._database.rollback()
                raise
            self._query("COMMIT")
