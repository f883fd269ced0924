"""A worker's side of the handover, on the heartbeat: it puts a job's files in place, and forgets ended jobs."""

from __future__ import annotations

import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json, write_json
from ...host import node
from ..files import sync
from ..queue.records import jobs_folder
from . import handover, submissions
from .handover import Answer

_child: subprocess.Popen[bytes] | None = None
# The handover that the child was started for, and the submissions that this worker had when it last called the head.
_begun: str | None = None
_held: list[str] = []


class Order(TypedDict, total=False):
    """What the head tells every worker. It is empty if the head could not gather it."""

    open: list[str]  # the submissions to keep
    id: str  # of the latest handover
    submission: str | None  # whose files that handover puts in place


def _answer(layout: Layout) -> Path:
    return jobs_folder(layout) / "handover-answer.json"


def for_head(layout: Layout) -> Answer:
    """On a worker: returns how its latest handover stands."""
    _held[:] = submissions.keys(layout)
    has_ended = not _is_working()
    answer: Answer = read_json(_answer(layout), {})
    if _begun is None or _begun == answer.get("id"):
        return answer
    return {"id": _begun, "error": "it could not record them. Check its disk"} if has_ended else {"id": _begun}


def from_worker(layout: Layout, name: str, answer: Answer) -> None:
    """On the head: stores a worker's answer for the runner that waits for it."""
    if answer:
        write_json(handover.answer_file(layout, name), answer)


def for_workers(layout: Layout) -> Order:
    """On the head: returns the order for every worker."""
    record = handover.load(layout)
    return {"open": submissions.keys(layout), "id": record["id"], "submission": record["submission"]}


def from_head(layout: Layout, told: Order) -> bool:
    """On a worker: starts what the order asks. Says whether the head waits for it, and should be called again soon."""
    global _child, _begun
    if not told:
        return False
    # One that was opened here since the call began may be too new for the head's answer.
    submissions.close(layout, set(_held) - set(told["open"]))
    if not _is_working():
        is_due = told["submission"] in told["open"] and told["id"] not in (
            _begun,
            read_json(_answer(layout), {}).get("id"),
        )
        if is_due or sync.ended_claims(layout):
            task = f"{told['id']}-{told['submission']}" if is_due else "sweep"
            _child = node.start_program(layout, "handover", task, subprocess.DEVNULL, subprocess.DEVNULL)
            _begun = told["id"] if is_due else _begun
            return is_due
    return _is_working() and _begun == told["id"]


def _is_working() -> bool:
    return _child is not None and _child.poll() is None


def main(layout: Layout, arguments: list[str]) -> None:
    """Puts a submission's files in place, and sweeps. It is a process of its own, so that the heartbeat goes on."""
    number, __, key = arguments[0].partition("-")
    with locked(_answer(layout).with_suffix(".lock")):
        if key:
            answer: Answer
            try:
                if not (stored := submissions.load(layout, key)):
                    raise SkyletError("it was not there when the job was submitted. Submit the job again")
                answer = {"lines": handover.put_in_place(layout, key, stored["files"])}
            except (SkyletError, OSError) as error:
                answer = {"error": str(error)}
            with suppress(OSError):
                write_json(_answer(layout), {"id": number, **answer})
        sync.sweep(layout)
