"""The modules' and the plugins' command runners keep the same promises."""

import hashlib
import json
import os
import signal

import pytest
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.testing import patch_module_args
from ansible.playbook.play_context import PlayContext
from ansible.plugins.loader import connection_loader
from ansible_collections.muster.cluster.plugins.module_utils._base.context import NOT_FOUND, TIMED_OUT, Completed
from ansible_collections.muster.cluster.plugins.module_utils._base.parallel import in_parallel
from ansible_collections.muster.cluster.plugins.module_utils._modules.runner import ModuleRunner
from ansible_collections.muster.cluster.plugins.module_utils._skylet.client import MARKER
from ansible_collections.muster.cluster.plugins.module_utils._skylet.jobs import HeadQueue
from ansible_collections.muster.cluster.plugins.plugin_utils._ansible.inventory import ConnectionChannel
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from skylet.base import processes

from tests.cloud.waiting import wait_until

MORE_THAN_A_PIPE_HOLDS = bytes(range(256)) * 4096


@pytest.fixture(params=["module", "plugin"])
def run(request):
    if request.param == "plugin":
        return run_process
    with patch_module_args():
        return ModuleRunner(AnsibleModule({}))


def test_a_program_that_leaves_its_input_unread_gives_its_own_result(run):
    done = run(["sh", "-c", "echo out; echo refused >&2; exit 3"], stdin=MORE_THAN_A_PIPE_HOLDS)
    assert done == Completed(3, b"out\n", b"refused\n")


def test_programs_that_end_at_once_run_from_many_threads(run):
    assert in_parallel(lambda _: run(["true"]), range(64)) == [Completed(0, b"", b"")] * 64


@pytest.mark.parametrize("data", [b"", MORE_THAN_A_PIPE_HOLDS], ids=["none", "large"])
def test_input_arrives_as_given_while_the_program_writes(run, data):
    assert hashlib.sha256(run(["cat"], stdin=data).stdout).digest() == hashlib.sha256(data).digest()


def test_a_program_that_cannot_start_is_a_result(run, tmp_path):
    broken = tmp_path / "broken"
    broken.write_bytes(b"\0")
    broken.chmod(0o700)
    for program in (str(broken), str(tmp_path / "missing")):
        done = run([program])
        assert (done.returncode, done.error_text.partition(": ")[0]) == (NOT_FOUND, f"cannot run {program}")


def test_a_program_that_neither_reads_nor_ends_is_ended(run):
    done = run(["sleep", "600"], stdin=MORE_THAN_A_PIPE_HOLDS, timeout=0.2)
    assert (done.returncode, done.error_text) == (TIMED_OUT, "no answer in 0.2 s")


def test_a_long_wait_for_a_job_stays_within_each_calls_time_limit():
    statuses = ["succeeded", "running"]

    def head(argv, *, stdin, timeout):
        assert json.loads(stdin)["args"]["wait"] < timeout
        reply = {"size": 0, "result": {"job": {"id": 1, "status": statuses.pop()}}}
        return Completed(0, MARKER + json.dumps(reply).encode() + b"\n", b"")

    assert HeadQueue(head).wait({"id": 1, "status": "running"}, 86400)["status"] == "succeeded"


def test_a_program_is_ended_on_time_although_its_child_keeps_its_output_open(run):
    done = run(["sh", "-c", "sleep 900 & echo $!; wait"], timeout=1)
    os.kill(int(done.stdout), signal.SIGKILL)
    assert done.returncode == TIMED_OUT


@pytest.mark.parametrize("kind", ["local", pytest.param("ssh", marks=pytest.mark.isolated)])
def test_a_call_over_an_ansible_connection_has_its_deadline_and_leaves_no_process(kind, tmp_path):
    connection = connection_loader.get(kind, PlayContext(), None)
    # For ssh, a host that takes the connection and then says nothing.
    silent = {"ansible_host": "silent.invalid", "ansible_ssh_args": "-F none -o ProxyCommand='sed d'"}
    connection.set_options(var_options={**silent, "ansible_ssh_timeout": 900} if kind == "ssh" else {})
    channel = ConnectionChannel(connection, None)
    for _ in range(2):
        assert channel("exec sleep 900", b"x", 0.5) == Completed(TIMED_OUT, b"", b"no answer in 0.5 s", no_answer=True)

    def left():
        return [
            one for one in processes.read_table().values() if one.parent == os.getpid() and one.name in ("ssh", "sleep")
        ]

    wait_until(lambda: not left(), "their programs to end")
    if kind == "local":
        assert channel("cat; exit 3", b"text", 60) == Completed(3, b"text", b"")
