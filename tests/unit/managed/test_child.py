"""The process in which the job controller runs a launch: nothing of it outlives the wish for it."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.server.child import call_in_child

from tests import managed_launches as launches
from tests.cloud.controller import REPOSITORY
from tests.cloud.waiting import wait_until


def never() -> bool:
    return False


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def await_end(line: str) -> None:
    pids = list(map(int, line.split()))
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)), "the launch and its subprocess to end", 20)


def test_lines_are_passed_on_and_a_secret_is_in_neither_the_arguments_nor_the_environment() -> None:
    lines: list[str] = []
    call_in_child(partial(launches.show_what_others_see, "hunter2" * 50_000), lines.append, never)
    assert lines[0] == "é 350000"
    assert "child import main" in lines[1]
    assert "hunter2" not in "".join(lines)


def test_an_error_comes_back_whole() -> None:
    message = "setup failed:\n" + "é" * 100_000
    with pytest.raises(MusterError) as raised:
        call_in_child(partial(launches.fail, message), print, never)
    assert str(raised.value) == message


def test_a_crash_is_an_error_and_leaves_no_thread_or_process() -> None:
    lines: list[str] = []
    with pytest.raises(MusterError, match="exited with status 1, with no report"):
        call_in_child(partial(launches.work_for_ever, crash=True), lines.append, never)
    assert lines[-1].startswith("ZeroDivisionError")
    await_end(lines[0])


def test_a_launch_that_is_given_up_leaves_no_process() -> None:
    lines: list[str] = []
    with pytest.raises(MusterError, match="ended by signal 9"):
        call_in_child(launches.work_for_ever, lines.append, lambda: bool(lines))
    await_end(lines[0])


def test_a_launch_ends_with_its_service() -> None:
    argv = [sys.executable, "-u", "-c", "from tests.managed_launches import serve; serve()"]
    with subprocess.Popen(argv, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as service:
        try:
            line = service.stdout.readline()
            assert all(is_running(int(pid)) for pid in line.split())
        finally:
            os.kill(service.pid, signal.SIGKILL)
    await_end(line)
