"""The head's record of jobs. Each change of status is one conditional update, so it happens exactly once."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import SkyletError
from ...base.layout import Layout
from ...protocol.core import ErrorKind

SCHEMA_VERSION = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    name TEXT,
    request TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'pending',
    reason TEXT,
    exit_code INTEGER,
    submitted REAL NOT NULL,
    started REAL,
    ended REAL,
    nodes TEXT NOT NULL DEFAULT '[]',
    runners INTEGER NOT NULL DEFAULT 0,
    outputs_saved INTEGER NOT NULL DEFAULT 0,
    outputs_error TEXT
);
CREATE INDEX IF NOT EXISTS jobs_by_status ON jobs (status);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
UNFINISHED = "status IN ('pending', 'running')"


class Job(NamedTuple):
    id: int
    key: str
    name: str | None
    request: dict[str, Any]
    status: str
    reason: str | None
    exit_code: int | None
    submitted: float
    started: float | None
    ended: float | None
    nodes: list[str]
    runners: int
    outputs_saved: bool
    outputs_error: str | None

    @property
    def finished(self) -> bool:
        return self.status not in ("pending", "running")

    @property
    def reserves(self) -> bool:
        return bool(self.request["cpus"] or self.request["gpus"])

    @property
    def is_placed(self) -> bool:
        """Whether Ray chooses its nodes."""
        return self.reserves or self.request["nodes"] > 1

    def describe(self) -> dict[str, Any]:
        shown = {name: value for name, value in self._asdict().items() if name not in ("request", "runners", "key")}
        duration = None if self.started is None else (self.ended or time.time()) - self.started
        wanted = {name: self.request[name] for name in ("nodes", "cpus", "gpus")}
        return {**shown, "duration": duration, "resources": wanted}


class Outcome(NamedTuple):
    status: str
    exit_code: int | None = None
    reason: str | None = None


def jobs_folder(layout: Layout) -> Path:
    return layout.root / "jobs"


def job_folder(layout: Layout, job_id: int) -> Path:
    return jobs_folder(layout) / str(job_id)


def database_path(layout: Layout) -> Path:
    return jobs_folder(layout) / "queue.db"


@contextmanager
def open_queue(layout: Layout, create: bool = False) -> Iterator[Queue]:
    """Without `create`, a node that never had a job shows an empty queue and is left untouched."""
    path = database_path(layout)
    if create:
        path.parent.mkdir(mode=0o700, exist_ok=True)
    target = str(path) if create or path.exists() else ":memory:"
    try:
        with closing(sqlite3.connect(target, timeout=60, isolation_level=None)) as connection:
            yield Queue(connection, path)
    except sqlite3.DatabaseError as error:
        raise SkyletError(
            f"cannot use the job queue {path}: {error}. Check the head's disk.", ErrorKind.SYSTEM
        ) from error


class Queue:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.connection = connection
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > SCHEMA_VERSION:
            raise SkyletError(
                f"{path} has format {version}, and this release reads up to {SCHEMA_VERSION}. Upgrade muster.cluster.",
                ErrorKind.FORMAT,
            )
        # A journal that stays needs no new space on a full disk; unlike a write-ahead log, it also works on NFS.
        connection.execute("PRAGMA journal_mode = PERSIST")
        if not version:
            connection.executescript(SCHEMA)

    def add(self, key: str, name: str | None, request: dict[str, Any]) -> bool:
        """False when a job with this key exists. An insert that is merely ignored would use up an ID."""
        return self._change(
            "INSERT INTO jobs (key, name, request, submitted) "
            "SELECT ?, ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE key = ?)",
            (key, name, json.dumps(request), time.time(), key),
        )

    def by_key(self, key: str) -> Job | None:
        return next(iter(self._select("key = ?", (key,))), None)

    def get(self, job_id: int | None) -> Job:
        """With no ID, the newest."""
        newest = "id = (SELECT max(id) FROM jobs)"
        found = self._select(newest) if job_id is None else self._select("id = ?", (job_id,))
        if found:
            return found[0]
        last = self._select(newest)
        if not last:
            raise SkyletError("this cluster has had no job yet. Start one with exec.", ErrorKind.NO_JOB)
        raise SkyletError(f"there is no job {job_id}. The newest is {last[0].id}.", ErrorKind.NO_JOB)

    def unfinished(self) -> list[Job]:
        return self._select(UNFINISHED)

    def recent(self, limit: int | None) -> list[Job]:
        """The newest few and every unfinished one, newest first."""
        newest = "id IN (SELECT id FROM jobs ORDER BY id DESC LIMIT ?)"
        return self._select(f"{UNFINISHED} OR {newest}", (-1 if limit is None else limit,))[::-1]

    def last_end(self) -> float | None:
        latest: float | None = self.connection.execute("SELECT max(ended) FROM jobs").fetchone()[0]
        return latest

    def count_runners(self, job_id: int, runners: int) -> None:
        self._change("UPDATE jobs SET runners = ? WHERE id = ?", (runners, job_id))

    def explain_wait(self, job_id: int, reason: str) -> None:
        self._change("UPDATE jobs SET reason = ? WHERE id = ? AND status = 'pending'", (reason, job_id))

    def begin(self, job_id: int, nodes: Sequence[str]) -> bool:
        """Only the one caller that is told True may run the job."""
        return self._change(
            "UPDATE jobs SET status = 'running', reason = NULL, started = ?, nodes = ? "
            "WHERE id = ? AND status = 'pending'",
            (time.time(), json.dumps(list(nodes)), job_id),
        )

    def finish(self, job_id: int, outcome: Outcome, ended: float) -> bool:
        return self._change(
            "UPDATE jobs SET status = ?, exit_code = ?, reason = ?, ended = max(?, coalesce(started, submitted)) "
            f"WHERE id = ? AND {UNFINISHED}",
            (*outcome, ended, job_id),
        )

    def record_outputs(self, job_id: int, error: str | None) -> None:
        self._change("UPDATE jobs SET outputs_saved = ?, outputs_error = ? WHERE id = ?", (not error, error, job_id))

    def _change(self, statement: str, values: Sequence[Any]) -> bool:
        return self.connection.execute(statement, values).rowcount > 0

    def _select(self, condition: str, values: Sequence[Any] = ()) -> list[Job]:
        rows = self.connection.execute(
            f"SELECT {', '.join(Job._fields)} FROM jobs WHERE {condition} ORDER BY id", values
        )
        return [_decode(dict(zip(Job._fields, row))) for row in rows.fetchall()]


def _decode(row: dict[str, Any]) -> Job:
    decoded = {name: json.loads(row[name]) for name in ("request", "nodes")}
    return Job(**{**row, **decoded, "outputs_saved": bool(row["outputs_saved"])})
