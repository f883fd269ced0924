"""Slow work on a node: named steps that run in order, in the background, and only when their inputs changed.

Ansible starts them on every node and then waits, so five forks do not mean five nodes at a time.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from . import logfile, verbs
from .errors import SkyletError
from .layout import Layout, is_locked, locked, read_json, write_json
from .rpc import Call

LOG_CHUNK = 1 << 20
TAIL_LINES = 20
# Each call is a process, so a follower gets its lines in batches.
GATHER_SECONDS = 1.0


class Step:
    """Subclass it and name it in verbs.STEPS. Settings are stored, so they hold no secrets."""

    def __init__(self, layout: Layout, name: str, settings: dict[str, Any]) -> None:
        self.layout = layout
        self.name = name
        self.settings = settings

    def inputs(self) -> Any:
        """What else on the node, as JSON, makes this step run again when it changes."""
        return None

    def is_intact(self) -> bool:
        """Whether what the step made is still there. Every launch asks, so it must be cheap."""
        return True

    def apply(self) -> None:
        """Do the work, or raise SkyletError."""

    def say(self, line: str) -> None:
        with suppress(OSError):
            logfile.append(self.layout.setup_log, line.encode(errors="replace") + b"\n")

    def run(
        self, argv: Sequence[str], what: str, env: Mapping[str, str] | None = None, cwd: Path | str | None = None
    ) -> None:
        """Run a command with its output in the setup log."""
        with self.layout.setup_log.open("ab") as log:
            status = subprocess.call(argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if status:
            raise SkyletError(f"{what} exited with status {status}")

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.settings, self.inputs()], sort_keys=True).encode()).hexdigest()

    def is_current(self) -> bool:
        done = applied(self.layout, self.name)
        return done is not None and done["fingerprint"] == self.fingerprint() and self.is_intact()


def applied(layout: Layout, name: str) -> dict[str, Any] | None:
    """The `settings` and `fingerprint` with which a step last succeeded."""
    record: dict[str, Any] | None = read_json(_record_path(layout, name))
    return record


def is_running(layout: Layout) -> bool:
    return is_locked(layout.steps / "worker.lock")


def check(call: Call) -> dict[str, Any]:
    """Name those of `steps` that have work to do."""
    return {"pending": [entry["name"] for entry in call.args["steps"] if _is_due(call.layout, entry)]}


def start(call: Call) -> dict[str, Any]:
    """Queue `steps` for the launch `run`. After one has failed, that launch's later ones are dropped."""
    layout = call.layout
    with _progress(layout) as progress:
        running = is_running(layout)
        if progress.get("run") != call.args["run"]:
            queue = progress["queue"] if running else []
            layout.logs.mkdir(parents=True, exist_ok=True)
            offset = logfile.size_of(layout.setup_log)
            progress.update(run=call.args["run"], queue=queue, ran=[], failure=None, offset=offset, shown=offset)
        if progress["failure"] or not (running or any(_is_due(layout, entry) for entry in call.args["steps"])):
            return {"started": False}
        progress["queue"] += call.args["steps"]
        if not running:
            _start_worker(layout)
    return {"started": True}


def wait(call: Call) -> dict[str, Any]:
    """Return when the queue is empty, or after `timeout`; with `follow`, also when the log has more than `offset`."""
    layout, began = call.layout, time.monotonic()
    offset = call.args.get("offset")
    if offset is None:
        offset = read_json(layout.steps / "progress.json", {}).get("shown", 0)
    while is_running(layout) and (waited := time.monotonic() - began) < call.args["timeout"]:
        if call.args.get("follow") and waited >= GATHER_SECONDS and logfile.size_of(layout.setup_log) > offset:
            break
        time.sleep(0.05)
    with _progress(layout) as progress:
        running = is_running(layout)
        if not running and progress.get("queue"):
            _fail(layout, progress, "it was interrupted, perhaps by a reboot or a full disk")
        if call.args.get("follow"):
            call.reply_payload, offset = logfile.read(layout.setup_log, offset, LOG_CHUNK)
        if not running:
            progress["shown"] = offset  # where this launch's next wait goes on
    return {
        "done": not running and len(call.reply_payload) < LOG_CHUNK,
        "current": progress["queue"][0]["name"] if progress.get("queue") else None,
        "ran": progress.get("ran", []),
        "failure": progress.get("failure"),
        "offset": offset,
    }


def read_log(call: Call) -> dict[str, Any]:
    call.reply_payload, offset = logfile.read(call.layout.setup_log, call.args["offset"], LOG_CHUNK)
    return {"offset": offset}


def work(layout: Layout, arguments: list[str]) -> None:
    """The background worker. It inherits its lock, and lets go of it only while it sees an empty queue."""
    lock = int(arguments[0])
    os.set_inheritable(lock, False)
    while True:
        with _progress(layout) as progress:
            if not progress["queue"]:
                os.close(lock)
                return
            entry, run = progress["queue"][0], progress["run"]
            progress["offset"] = logfile.size_of(layout.setup_log)  # a failure shows only its own step's lines
        began, error, ran = time.time(), None, False
        try:
            ran = _apply(layout, entry)
        except (SkyletError, OSError) as cause:
            error = str(cause)
        except Exception:
            error = traceback.format_exc()
        with _progress(layout) as progress:
            # A failure left over from an abandoned launch must not fail the one that came after it.
            if error and progress["run"] == run:
                _fail(layout, progress, error)
                continue
            progress["queue"].pop(0)
            if ran:
                progress["ran"].append({"name": entry["name"], "began": began, "seconds": time.time() - began})


def _record_path(layout: Layout, name: str) -> Path:
    return layout.steps / "done" / f"{name}.json"


def _step(layout: Layout, entry: dict[str, Any]) -> Step:
    step: Step = verbs.load(verbs.STEPS, entry["name"])(layout, entry["name"], entry["settings"])
    return step


def _is_due(layout: Layout, entry: dict[str, Any]) -> bool:
    return bool(entry.get("force")) or not _step(layout, entry).is_current()


def _apply(layout: Layout, entry: dict[str, Any]) -> bool:
    if not _is_due(layout, entry):
        return False
    step, record = _step(layout, entry), _record_path(layout, entry["name"])
    previous = applied(layout, step.name)
    if previous:
        # Half done is not done; the settings stay so that the step can see what it replaces.
        write_json(record, {**previous, "fingerprint": None})
    step.apply()
    write_json(record, {"settings": step.settings, "fingerprint": step.fingerprint()})
    return True


@contextmanager
def _progress(layout: Layout) -> Iterator[dict[str, Any]]:
    with locked(layout.steps / "progress.lock"):
        progress = read_json(layout.steps / "progress.json", {})
        yield progress
        write_json(layout.steps / "progress.json", progress)


def _start_worker(layout: Layout) -> None:
    with locked(layout.steps / "worker.lock") as lock, layout.setup_log.open("ab") as log:
        subprocess.Popen(
            layout.program("steps", str(lock)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=layout.home,
            pass_fds=[lock],
            start_new_session=True,
        )


def _fail(layout: Layout, progress: dict[str, Any], message: str) -> None:
    start_of_tail = max(progress["offset"], logfile.size_of(layout.setup_log) - 8192)
    lines = logfile.read(layout.setup_log, start_of_tail, LOG_CHUNK)[0].decode(errors="replace").splitlines()
    progress["failure"] = {"step": progress["queue"][0]["name"], "message": message, "tail": lines[-TAIL_LINES:]}
    progress["queue"] = []
