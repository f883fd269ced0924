"""Ending a tree ends all of it, and nothing else."""

from __future__ import annotations

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest
from skylet.base import processes

# Leaves its parent, its session and its environment, and ignores TERM.
RUNAWAY = """(setsid env -i /bin/sh -c 'trap "" TERM; echo $$ > {file}; while :; do sleep 1; done' &)"""


@pytest.fixture
def tag() -> Iterator[str]:
    name = uuid.uuid4().hex
    yield name
    processes.end_tree(name, 0)


def start(tag: str, *argv: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(argv, env={**os.environ, processes.MARK: tag})


def start_kept(tag: str, script: str) -> subprocess.Popen[bytes]:
    return start(tag, sys.executable, "-I", processes.__file__, "keep", tag, "0.3", "sh", "-c", script)


def pid_in(file: Path) -> int:
    deadline = time.monotonic() + 30
    while not (file.exists() and file.read_text()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return int(file.read_text())


def test_a_tree_includes_those_below_it_and_no_neighbour(tag: str) -> None:
    first, below, neighbour = (start(f"{tag}/{name}", "sleep", "60") for name in ("job-1", "job-1/0", "job-10"))
    assert processes.end_tree(f"{tag}/job-1") == []
    assert (first.wait(), below.wait(), neighbour.poll()) == (-15, -15, None)


def test_a_runaway_is_ended_with_its_tree(tag: str, tmp_path: Path) -> None:
    keeper = start_kept(tag, RUNAWAY.format(file=tmp_path / "pid") + "; sleep 60")
    runaway = pid_in(tmp_path / "pid")
    assert processes.end_tree(tag, 0.3) == []
    assert processes.read_entry(runaway) is None
    assert keeper.wait() != 0


def test_a_keeper_gives_the_exit_code_only_once_its_tree_is_empty(tag: str, tmp_path: Path) -> None:
    file = tmp_path / "pid"
    keeper = start_kept(tag, RUNAWAY.format(file=file) + f"; until [ -s {file} ]; do sleep 0.05; done; exit 7")
    assert keeper.wait(60) == 7
    assert processes.read_entry(pid_in(file)) is None


def test_term_to_a_keeper_alone_ends_its_tree(tag: str, tmp_path: Path) -> None:
    keeper = start_kept(tag, f"echo $$ > {tmp_path}/pid; exec sleep 60")
    pid_in(tmp_path / "pid")
    keeper.terminate()
    assert keeper.wait(60) == 143


def test_an_identity_dies_with_its_process(tag: str) -> None:
    process = start(tag, "sleep", "60")
    identity = processes.identify(process.pid)
    assert processes.living_pid(identity) == process.pid
    assert processes.living_pid(identity.replace(processes.boot_id(), "an-earlier-boot")) is None
    process.kill()
    process.wait()
    assert processes.living_pid(identity) is None
    assert processes.living_pid("") is None
