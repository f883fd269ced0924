"""How workers follow the head's submissions, on the heartbeat: they put files in place, and forget ended jobs."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout, locked, read_json, write_json
from ...host import node
from ..files import sync
from ..queue.records import jobs_folder
from . import handover, submissions

_child: subprocess.Popen[bytes] | None = None
# The handover that the child was started for, and the submissions that this worker had when it last called the head.
_begun: str | None = None
_held: list[str] = []


def _answer(layout: Layout) -> Path:
    return jobs_folder(layout) / "handover-answer.json"


def for_head(layout: Layout) -> dict[str, Any]:
    _held[:] = submissions.keys(layout)
    has_ended = not _is_working()
    answer: dict[str, Any] = read_json(_answer(layout), {})
    if _begun in (None, answer.get("id")):
        return answer
    return {"id": _begun, "error": "it could not record them. Check its disk"} if has_ended else {"id": _begun}


def from_worker(layout: Layout, name: str, answer: Mapping[str, Any]) -> None:
    if answer:
        write_json(handover.answer_file(layout, name), answer)


def for_workers(layout: Layout) -> dict[str, Any]:
    record = handover.load(layout)
    return {"open": submissions.keys(layout), "id": record["id"], "submission": record["submission"]}


def from_head(layout: Layout, told: Mapping[str, Any]) -> bool:
    """Says whether the head waits for this worker, which should then call again soon."""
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
    """A process of its own, so that the heartbeat goes on."""
    number, _, key = arguments[0].partition("-")
    with locked(_answer(layout).with_suffix(".lock")):
        if key:
            answer: dict[str, Any]
            try:
                if not (stored := submissions.load(layout, key)):
                    raise SkyletError("it was not there when the job was submitted. Submit the job again")
                answer = {"lines": handover.put_in_place(layout, key, stored["files"])}
            except (SkyletError, OSError) as error:
                answer = {"error": str(error)}
            with suppress(OSError):
                write_json(_answer(layout), {"id": number, **answer})
        sync.sweep(layout)
