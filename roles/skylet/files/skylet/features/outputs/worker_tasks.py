"""Small tasks that the head asks of its workers. Questions and answers ride on the heartbeat.

Each is a file, on both sides, so an errand survives a restart of either daemon.
"""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ...base.errors import SkyletError
from ...base.layout import Layout, is_locked, locked, read_json, write_json
from ...host import node
from ..queue.records import jobs_folder

Result = dict[str, Any]
SILENCE = 45.0
LONGEST = 6 * 3600.0

_children: list[subprocess.Popen[bytes]] = []


def _folder(layout: Layout) -> Path:
    return jobs_folder(layout) / "errands"


def ask(layout: Layout, task: str, arguments: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Run a task on each named node, the head included. Each answer has a `result` or an `error`."""
    myself, name = node.describe(layout).name, os.urandom(8).hex()
    remote = {worker: values for worker, values in arguments.items() if worker != myself}
    question = _folder(layout) / f"{name}.question"
    answers: dict[str, dict[str, Any]] = {}
    with ExitStack() as while_asking:
        while_asking.callback(_forget, layout, name)
        try:
            if remote:
                while_asking.enter_context(locked(question.with_suffix(".lock")))
                write_json(question, {"task": task, "arguments": remote})
        except OSError as error:  # on a full disk, the head still does its own part
            answers = {worker: {"error": f"the head cannot ask it: {error}"} for worker in remote}
        began = time.time()
        if myself in arguments:
            answers[myself] = _perform(layout, task, arguments[myself])
        return {each: answers.get(each) or _await_answer(layout, name, each, began) for each in arguments}


def _await_answer(layout: Layout, name: str, worker: str, began: float) -> dict[str, Any]:
    path = _folder(layout) / f"{name}.{worker}.heard"
    while time.time() < began + LONGEST:
        answer: dict[str, Any] = read_json(path, {})
        if answer:
            return answer
        if time.time() > (path.stat().st_mtime if path.exists() else began) + SILENCE:
            break
        time.sleep(0.2)
    return {"error": "it did not answer"}


def _perform(layout: Layout, task: str, arguments: dict[str, Any]) -> dict[str, Any]:
    from .tasks import TASKS

    try:
        return {"result": TASKS[task](layout, **arguments)}
    except (SkyletError, OSError) as error:
        return {"error": str(error)}


def _forget(layout: Layout, name: str) -> None:
    for path in _folder(layout).glob(f"{name}.*"):
        path.unlink(missing_ok=True)


def open_questions(layout: Layout) -> dict[str, Any]:
    """On the head: those that somebody still waits for."""
    paths = [path for path in _folder(layout).glob("*.question") if is_locked(path.with_suffix(".lock"))]
    return {path.stem: question for path in paths if (question := read_json(path))}


def hear(layout: Layout, worker: str, answers: Mapping[str, Any]) -> None:
    """On the head. An empty answer says that the worker is still at it."""
    for name, question in open_questions(layout).items() if answers else ():
        if name in answers and worker in question["arguments"]:
            path = _folder(layout) / f"{name}.{worker}.heard"
            write_json(path, answers[name])
            os.utime(path)


def take_up(layout: Layout, questions: Mapping[str, Any]) -> None:
    """On a worker: start what is new, and forget what is no longer asked."""
    _children[:] = [child for child in _children if child.poll() is None]
    myself = node.describe(layout).name
    for path in _folder(layout).glob("*.task"):
        if path.stem not in questions and not is_locked(path.with_suffix(".lock")):
            _forget(layout, path.stem)
    for name, question in questions.items():
        path = _folder(layout) / f"{name}.task"
        if name.isalnum() and myself in question["arguments"] and not _is_done_or_running(path):
            write_json(path, {"task": question["task"], "arguments": question["arguments"][myself]})
            _children.append(node.start_program(layout, "errand", name, subprocess.DEVNULL, subprocess.DEVNULL))


def _is_done_or_running(task: Path) -> bool:
    return is_locked(task.with_suffix(".lock")) or task.with_suffix(".answer").exists()


def answers(layout: Layout) -> dict[str, Any]:
    return {path.stem: read_json(path.with_suffix(".answer"), {}) for path in _folder(layout).glob("*.task")}


def main(layout: Layout, arguments: list[str]) -> None:
    path = _folder(layout) / f"{arguments[0]}.task"
    with locked(path.with_suffix(".lock")), suppress(OSError):
        errand = read_json(path)
        if errand and not path.with_suffix(".answer").exists():
            write_json(path.with_suffix(".answer"), _perform(layout, errand["task"], errand["arguments"]))
