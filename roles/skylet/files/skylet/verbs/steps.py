"""The queue of steps: the verbs that fill and follow it, and the worker that empties it.

A launch starts the steps on every node and then waits, so five Ansible forks do not mean five nodes at a time.
"""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from ..base import loan, logfile
from ..base.call import Call, handles
from ..base.errors import SkyletError
from ..base.layout import Layout, locked, read_json, write_json
from ..protocol.changes import MASK, ChangeReport, hide, without_secrets
from ..protocol.steps import (
    STEPS_CHECK,
    STEPS_LOG,
    STEPS_START,
    STEPS_WAIT,
    LogOffset,
    StepEntry,
    StepFailure,
    StepRun,
    StepsCheckRequest,
    StepsCheckResult,
    StepsStartRequest,
    StepsStartResult,
    StepsWaitRequest,
    StepsWaitResult,
)
from ..steps.step import Step, StepRecord, last_applied, record_path, steps_are_running
from . import table

LOG_CHUNK = 1 << 20
TAIL_LINES = 20
# Each call is a process, so a follower gets its lines in batches.
GATHER_SECONDS = 1.0


class Progress(TypedDict, total=False):
    """The file progress.json, which is empty until the first launch."""

    run: str
    queue: list[StepEntry]
    ran: list[StepRun]
    failure: StepFailure | None
    offset: int  # where the current step's part of the setup log begins
    shown: int  # where this launch's next wait goes on


@handles(STEPS_CHECK)
def check(call: Call[StepsCheckRequest]) -> StepsCheckResult:
    """Names those of the steps that have work to do."""
    return {"pending": [entry["name"] for entry in call.args["steps"] if _is_due(call.layout, entry)]}


@handles(STEPS_START)
def start(call: Call[StepsStartRequest]) -> StepsStartResult:
    """Queues steps for the launch `run`. After one has failed, that launch's later ones are dropped."""
    layout = call.layout
    with _progress(layout) as progress:
        running = steps_are_running(layout)
        if progress.get("run") != call.args["run"]:
            queue = progress["queue"] if running else []
            layout.logs.mkdir(parents=True, exist_ok=True)
            offset = logfile.size_of(layout.setup_log)
            progress.update({"run": call.args["run"], "queue": queue, "ran": [], "failure": None})
            progress["offset"] = progress["shown"] = offset
            if running:
                with loan.handed_on(_loan_pipe(layout)):
                    pass  # The worker of an interrupted run reads it before its next step.
        if progress["failure"] or not (running or any(_is_due(layout, entry) for entry in call.args["steps"])):
            return {"started": False}
        progress["queue"] += call.args["steps"]
        if not running:
            _start_worker(layout)
    return {"started": True}


@handles(STEPS_WAIT)
def wait(call: Call[StepsWaitRequest]) -> StepsWaitResult:
    """Returns when the queue is empty, or after `timeout`; with `follow`, also when the log has more than `offset`."""
    layout, began = call.layout, time.monotonic()
    stated = call.args.get("offset")
    offset: int = read_json(layout.steps / "progress.json", {}).get("shown", 0) if stated is None else stated
    while steps_are_running(layout) and (waited := time.monotonic() - began) < call.args["timeout"]:
        if call.args.get("follow") and waited >= GATHER_SECONDS and logfile.size_of(layout.setup_log) > offset:
            break
        time.sleep(0.05)
    with _progress(layout) as progress:
        running = steps_are_running(layout)
        if not running and progress.get("queue"):
            _fail(layout, progress, "it was interrupted, perhaps by a reboot or a full disk")
        if call.args.get("follow"):
            call.reply_payload, offset = logfile.read(layout.setup_log, offset, LOG_CHUNK)
        if not running:
            progress["shown"] = offset
    return {
        "done": not running and len(call.reply_payload) < LOG_CHUNK,
        "current": progress["queue"][0]["name"] if progress.get("queue") else None,
        "ran": progress.get("ran", []),
        "failure": progress.get("failure"),
        "offset": offset,
    }


@handles(STEPS_LOG)
def read_log(call: Call[LogOffset]) -> LogOffset:
    """Sends the next piece of the setup log."""
    call.reply_payload, offset = logfile.read(call.layout.setup_log, call.args["offset"], LOG_CHUNK)
    return {"offset": offset}


def work(layout: Layout, arguments: list[str]) -> None:
    """Runs the queued steps. It inherits the worker's lock, and lets go of it only while it sees an empty queue."""
    from ..host import system

    lock = int(arguments[0])
    os.set_inheritable(lock, False)
    while True:
        with _progress(layout) as progress:
            if loan.take_over():
                system.forget_root()
            if not progress["queue"]:
                _loan_pipe(layout).unlink(missing_ok=True)
                os.close(lock)
                return
            entry, run = progress["queue"][0], progress["run"]
            progress["offset"] = logfile.size_of(layout.setup_log)  # a failure shows only its own step's lines
        began, error, change = time.time(), None, None
        try:
            change = _apply(layout, entry)
        except (SkyletError, OSError) as cause:
            error = str(cause)
        except Exception:
            import traceback

            error = traceback.format_exc()
        with _progress(layout) as progress:
            # A failure left over from an abandoned launch must not fail the one that came after it.
            if error and progress["run"] == run:
                _fail(layout, progress, error)
                continue
            progress["queue"].pop(0)
            if change:
                seconds = time.time() - began
                progress["ran"].append({"name": entry["name"], "began": began, "seconds": seconds, "change": change})


def step_of(layout: Layout, entry: StepEntry) -> Step[Any]:
    """Returns the step that an entry stands for."""
    step: Step[Any] = table.load(table.STEPS, entry["name"])(layout, entry["name"], entry["settings"])
    return step


def _is_due(layout: Layout, entry: StepEntry) -> bool:
    return bool(entry.get("force")) or not step_of(layout, entry).is_current()


def _apply(layout: Layout, entry: StepEntry) -> ChangeReport | None:
    step, record = step_of(layout, entry), record_path(layout, entry["name"])
    if not (change := step.change(bool(entry.get("force")), {})):
        return None
    previous = last_applied(layout, step.name)
    if previous:
        # Half done is not done; the settings stay so that the step can see what it replaces.
        write_json(record, {**previous, "fingerprint": None})
    step.apply()
    secrets, shown = read_json(layout.secrets, {}).values(), step.shown(step.settings)
    with_secrets = [key for key, value in shown.items() if hide(value, secrets) != hide(value)]
    write_json(record, {"settings": step.settings, "fingerprint": step.fingerprint(), "with_secrets": with_secrets})
    return without_secrets(_without_former_secrets(change, previous, secrets), secrets)


def _without_former_secrets(
    change: ChangeReport, previous: StepRecord | None, secrets: Collection[str]
) -> ChangeReport:
    """A secret that the user wrote into a script may have been replaced since, and so cannot be found in it."""
    before = change.get("before")
    if not previous or not isinstance(before, dict):
        return change
    unknown = [key for key in previous.get("with_secrets", ()) if key in before]
    unknown = [key for key in unknown if hide(before[key], secrets) == hide(before[key])]
    return {**change, "before": {**before, **dict.fromkeys(unknown, MASK)}}


@contextmanager
def _progress(layout: Layout) -> Iterator[Progress]:
    with locked(layout.steps / "progress.lock"):
        progress = read_json(layout.steps / "progress.json", {})
        yield progress
        write_json(layout.steps / "progress.json", progress)


def _start_worker(layout: Layout) -> None:
    lent = loan.handed_on(_loan_pipe(layout))
    with locked(layout.steps / "worker.lock") as lock, layout.setup_log.open("ab") as log, lent as pipe:
        subprocess.Popen(
            layout.program("steps", str(lock)),
            env=loan.own_environ(),
            stdin=pipe,
            stdout=log,
            stderr=log,
            cwd=layout.home,
            pass_fds=[lock],
            start_new_session=True,
        )


def _loan_pipe(layout: Layout) -> Path:
    return layout.steps / "loan.pipe"


def _fail(layout: Layout, progress: Progress, message: str) -> None:
    start_of_tail = max(progress["offset"], logfile.size_of(layout.setup_log) - 8192)
    lines = logfile.read(layout.setup_log, start_of_tail, LOG_CHUNK)[0].decode(errors="replace").splitlines()
    progress["failure"] = {"step": progress["queue"][0]["name"], "message": message, "tail": lines[-TAIL_LINES:]}
    progress["queue"] = []
