"""The job controller's folder: its database, and each job's files and logs."""

from __future__ import annotations

import fcntl
import mmap
import os
import re
import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from ....module_utils._base.errors import MusterError
from ..model import ManagedJobInfo
from ..protocol import STORE_FORMAT
from .record import JobRecord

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
    f"PRAGMA user_version = {STORE_FORMAT}",
)
_PRUNED = re.compile(rb"muster: the first (\d+) bytes of this log were pruned, [^\n]*\n")
_LOST = b"\nmuster: some output was lost here, since the job controller's disk was full.\n"


class JobFolder:
    """A job's files on the job controller. A log is named by its kind: job, provision, controller or setup-NODE."""

    def __init__(self, root: Path, job_id: int) -> None:
        self.path = root / "jobs" / str(job_id)
        self.files = self.path / "files"
        self.secrets = self.path / "secrets.json"
        self.scratch = self.path / "scratch"
        self.kept = self.path / "kept"  # the logs and outputs, which outlast the job

    def log(self, kind: str) -> Path:
        return self.kept / f"{kind}.log"

    def size(self, kind: str) -> int:
        """Returns the log's size. Like every offset, it counts the bytes that skylet has pruned."""
        with suppress(FileNotFoundError), self._opened(kind, "rb") as (file, __, shift):
            return file.seek(0, os.SEEK_END) - shift
        return 0

    def read(self, kind: str, offset: int, count: int) -> tuple[bytes, int]:
        """Returns up to `count` bytes, and the offset to go on from. A line stands in for what has been pruned."""
        with suppress(FileNotFoundError), self._opened(kind, "rb") as (file, pruned, shift):
            start = max(offset, pruned)
            file.seek(start + shift)
            data = file.read(count)
            gap = f"muster: {start - offset} bytes of this log were pruned here.\n".encode()
            return (b"" if start == offset else b"\n" + gap if offset else gap) + data, start + len(data)
        return b"", offset

    def start_of_tail(self, kind: str, lines: int) -> int:
        """Returns the offset at which the log's last `lines` lines begin."""
        with suppress(FileNotFoundError), self._opened(kind, "rb") as (file, __, shift):
            return place - shift if (place := _start_of_tail(file, lines)) else 0
        return 0

    def append(self, kind: str, data: bytes) -> None:
        """Appends to a log, and never raises: a full disk must not keep a cluster from being deleted."""
        marker = self.path / f"{kind}.lost"
        try:
            (self.path / "prunable").touch()
            with self._opened(kind, "ab+") as (file, __, __):
                file.write(_LOST + data if marker.exists() else data)
            marker.unlink(missing_ok=True)
        except OSError:
            with suppress(OSError):
                marker.touch()

    @contextmanager
    def _opened(self, kind: str, mode: str) -> Iterator[tuple[IO[bytes], int, int]]:
        """Yields the file, how many bytes skylet has pruned, and what to add to an offset to seek to it."""
        with self.log(kind).open(mode) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            first = _PRUNED.match(os.pread(file.fileno(), 200, 0))
            yield (file, int(first[1]), first.end() - int(first[1])) if first else (file, 0, 0)

    def record(self, kind: str, text: str) -> None:
        """Appends lines to a log, each with the time."""
        stamp = time.strftime("%Y-%m-%d %H:%M:%S")
        self.append(kind, "".join(f"{stamp} {line}\n" for line in text.split("\n")).encode(errors="replace"))

    def note(self, text: str) -> None:
        """Adds a line of our own to the job's output."""
        gap = "" if self.read("job", max(self.size("job") - 1, 0), 1)[0][-1:] in (b"", b"\n") else "\n"
        self.append("job", f"{gap}muster: {text}\n".encode(errors="replace"))

    def drop_inputs(self) -> None:
        """Deletes the job's secrets and the files that were sent with it."""
        self.secrets.unlink(missing_ok=True)
        for folder in (self.files, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)


def _start_of_tail(file: IO[bytes], lines: int) -> int:
    size = file.seek(0, os.SEEK_END)
    if not size or not lines:
        return size
    with mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) as text:
        end = size - 1
        while lines and end >= 0:
            end, lines = text.rfind(b"\n", 0, end), lines - 1
    return end + 1


class Store:
    """The database of jobs, which threads may share. Raises MusterError if it is unusable or has a newer format."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lock = threading.RLock()
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._database = sqlite3.connect(root / "jobs.db", timeout=60, isolation_level=None, check_same_thread=False)
        version = self._query("PRAGMA user_version")[0][0]
        if version > STORE_FORMAT:
            raise MusterError(
                f"{root / 'jobs.db'} has format {version}, and this release reads up to {STORE_FORMAT}. "
                "Upgrade muster.cluster."
            )
        self._query("PRAGMA journal_mode = PERSIST")
        if not version:
            with self._transaction():
                for statement in SCHEMA:
                    self._query(statement)
                token = secrets.token_hex(2)
                self._query("INSERT INTO controller SELECT ? WHERE NOT EXISTS (SELECT 1 FROM controller)", token)
        elif version == 1:
            self._migrate_from_1()

    def _migrate_from_1(self) -> None:
        """Sets `attempted`. The other fields that format 2 adds have defaults that are right for an earlier job."""
        with self._transaction():
            if self._query("PRAGMA user_version")[0][0] == 1:
                for job in map(self.load, self.recent(None)):
                    self.save(replace(job, attempted=job.log_start > 0))
                self._query(f"PRAGMA user_version = {STORE_FORMAT}")

    def close(self) -> None:
        self._database.close()

    @property
    def token(self) -> str:
        """A few random characters, chosen when the database was made."""
        return str(self._query("SELECT token FROM controller")[0][0])

    def folder(self, job_id: int) -> JobFolder:
        return JobFolder(self.root, job_id)

    def add(self, key: str, name: str, build: Callable[[int], JobRecord]) -> tuple[int, bool]:
        """Adds the job that `build` makes, unless the key is known. Returns its ID, and whether it is new."""
        with self._transaction():
            if known := self.id_of_key(key):
                return known, False
            self._query("INSERT INTO jobs (key, name, state) VALUES (?, ?, '')", key, name)
            job = build(self._query("SELECT last_insert_rowid()")[0][0])
            self.save(job)
        return job.id, True

    def save(self, job: JobRecord) -> None:
        self._query("UPDATE jobs SET state = ?, settled = ? WHERE id = ?", job.to_json(), job.settled, job.id)

    def load(self, job_id: int) -> JobRecord:
        """Returns a job's record. Raises MusterError if there is no such job."""
        rows = self._query("SELECT state FROM jobs WHERE id = ?", job_id)
        if not rows:
            raise MusterError(f"There is no managed job {job_id}. managed_status lists them.")
        return JobRecord.from_json(rows[0][0])

    def describe(self, job_id: int, now: float) -> ManagedJobInfo:
        return self.load(job_id).describe(now, bool(self._ids("id = ? AND cancelled", job_id)))

    def cancel(self, job_id: int) -> None:
        self._query("UPDATE jobs SET cancelled = 1 WHERE id = ?", job_id)

    def unsettled(self) -> dict[int, bool]:
        """Returns the ID of each unsettled job, with whether it has been cancelled."""
        rows = self._query("SELECT id, cancelled FROM jobs WHERE settled = 0 ORDER BY id")
        return {job_id: bool(cancelled) for job_id, cancelled in rows}

    def others_have_nodes(self, job_id: int) -> bool:
        """Says whether another job has nodes or is launching them."""
        others = (self.load(other) for other in self.unsettled() if other != job_id)
        return any(job.waiting_for is None for job in others)

    def settled(self, limit: int) -> list[int]:
        """Returns the IDs of the newest settled jobs."""
        return self._ids("settled = 1")[:limit]

    def recent(self, limit: int | None) -> list[int]:
        """Returns the IDs of the newest `limit` jobs and of every unsettled one, newest first."""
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
            raise MusterError(
                f"Cannot use {self.root / 'jobs.db'}: {error}. Check the job controller's disk."
            ) from error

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
