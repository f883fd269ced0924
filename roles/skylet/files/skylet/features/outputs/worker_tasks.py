"""Small tasks that the head asks of its workers. Questions and answers ride on the heartbeat.

Each is a file, on both sides, so a task survives a restart of either daemon.
"""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypedDict

from ...base.errors import SkyletError
from ...base.layout import Layout, is_locked, locked, read_json, write_json
from ...host import node
from ...protocol.core import Request, Result, Verb, decode
from ..queue.records import jobs_folder

# In seconds: how long a worker may go unheard, and how long a task may take.
SILENCE = 45.0
LONGEST = 6 * 3600.0

_children: list[subprocess.Popen[bytes]] = []


class Question(TypedDict):
    task: str
    arguments: Mapping[str, Mapping[str, object]]  # by worker: a request of the type that the task's Verb names


class Answer(TypedDict, total=False):
    """Has one of its keys, or none while the worker is still at it."""

    result: Mapping[str, object]  # of the type that the task's Verb names
    error: str


def _folder(layout: Layout) -> Path:
    return jobs_folder(layout) / "errands"


def ask(
    layout: Layout, task: Verb[Request, Result], requests: Mapping[str, Request]
) -> tuple[dict[str, Result], dict[str, str]]:
    """Runs a task on each named node, the head included. Returns the results and the errors, each by node."""
    heard = _gather(layout, {"task": task.name, "arguments": requests})
    results = {name: decode(task.result, answer["result"]) for name, answer in heard.items() if "result" in answer}
    return results, {name: answer["error"] for name, answer in heard.items() if "error" in answer}


def _gather(layout: Layout, question: Question) -> dict[str, Answer]:
    myself, name, requests = node.describe(layout).name, os.urandom(8).hex(), question["arguments"]
    remote = {worker: request for worker, request in requests.items() if worker != myself}
    path = _folder(layout) / f"{name}.question"
    heard: dict[str, Answer] = {}
    with ExitStack() as while_asking:
        while_asking.callback(_forget, layout, name)
        try:
            if remote:
                while_asking.enter_context(locked(path.with_suffix(".lock")))
                write_json(path, Question(task=question["task"], arguments=remote))
        except OSError as error:  # on a full disk, the head still does its own part
            heard = {worker: {"error": f"the head cannot ask it: {error}"} for worker in remote}
        began = time.time()
        if myself in requests:
            heard[myself] = _perform(layout, question["task"], requests[myself])
        return {each: heard.get(each) or _await_answer(layout, name, each, began) for each in requests}


def _await_answer(layout: Layout, name: str, worker: str, began: float) -> Answer:
    path = _folder(layout) / f"{name}.{worker}.heard"
    while time.time() < began + LONGEST:
        answer: Answer = read_json(path, {})
        if answer:
            return answer
        if time.time() > (path.stat().st_mtime if path.exists() else began) + SILENCE:
            break
        time.sleep(0.2)
    return {"error": "it did not answer"}


def _perform(layout: Layout, task: str, arguments: Mapping[str, object]) -> Answer:
    from .tasks import perform

    try:
        return {"result": perform(layout, task, arguments)}
    except (SkyletError, OSError) as error:
        return {"error": str(error)}


def _forget(layout: Layout, name: str) -> None:
    for path in _folder(layout).glob(f"{name}.*"):
        path.unlink(missing_ok=True)


def open_questions(layout: Layout) -> dict[str, Question]:
    """On the head: returns the questions that somebody still waits on, by their names."""
    paths = [path for path in _folder(layout).glob("*.question") if is_locked(path.with_suffix(".lock"))]
    return {path.stem: question for path in paths if (question := read_json(path))}


def hear(layout: Layout, worker: str, answers: Mapping[str, Answer]) -> None:
    """On the head: records a worker's answers to the open questions."""
    for name, question in open_questions(layout).items() if answers else ():
        if name in answers and worker in question["arguments"]:
            path = _folder(layout) / f"{name}.{worker}.heard"
            write_json(path, answers[name])
            os.utime(path)


def take_up(layout: Layout, questions: Mapping[str, Question]) -> None:
    """On a worker: starts the tasks that are new, and forgets those that the head has stopped asking for."""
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


def answers(layout: Layout) -> dict[str, Answer]:
    """On a worker: returns its answer to each question that it has taken up."""
    return {path.stem: read_json(path.with_suffix(".answer"), {}) for path in _folder(layout).glob("*.task")}


def main(layout: Layout, arguments: list[str]) -> None:
    """The program that does one task on a worker, and writes its answer."""
    path = _folder(layout) / f"{arguments[0]}.task"
    with locked(path.with_suffix(".lock")), suppress(OSError):
        stored = read_json(path)
        if stored and not path.with_suffix(".answer").exists():
            write_json(path.with_suffix(".answer"), _perform(layout, stored["task"], stored["arguments"]))
