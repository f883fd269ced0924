"""The real daemon on folder nodes that have no Ray."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.autostop import AUTOSTOP, LEASE
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import CONFIGURE, HALT, REMOVE, TOKEN
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeError, NotInstalled
from skylet.base import processes
from skylet.daemon import main as daemon

from tests.cloud.waiting import wait_until
from tests.skylet_nodes import DaemonNode

pytestmark = pytest.mark.isolated


@pytest.fixture
def new_node(tmp_path):
    with ExitStack() as cleanup:
        yield lambda name, head=None: cleanup.enter_context(closing(DaemonNode(tmp_path / name, name, head)))


@pytest.fixture
def head(new_node):
    # A space, a quote and a percent sign, which scripts and units must carry whole.
    return new_node("the head's 100% home")


def arm(node, **terms):
    return node.client.call(AUTOSTOP, {"autostop": {"power_off": None, **terms}})


def noting(file):
    """A power-off that only writes down that it was asked for."""
    stop, terminate = (["sh", "-c", f'echo {verb} >> "$0"', str(file)] for verb in ("stop", "terminate"))
    return {"stop": stop, "terminate": terminate, "as_root": False}


def is_gone(node):
    return not processes.members(node.layout.node_id)


def test_configuring_again_changes_nothing(head):
    assert head.configure(secrets={"KEY": "s3cret"})
    pid = head.daemon_pid()
    assert not head.configure(secrets={"KEY": "s3cret"})
    assert head.daemon_pid() == pid
    assert head.layout.secrets.stat().st_mode & 0o777 == head.layout.token.stat().st_mode & 0o777 == 0o600
    assert not head.configure(more_secrets={})
    assert head.shell("sh", "-c", 'echo "$KEY"').stdout == "s3cret\n"


def test_status_writes_nothing(head):
    head.configure(autostop={"idle": 3600, "power_off": None})
    wait_until(lambda: head.status()["autostop"]["idle_left"] < 3598, "the idle clock to run")

    def stamps():
        return {path: path.stat().st_mtime_ns for path in head.layout.root.rglob("*") if "code" not in path.parts}

    before = stamps()
    assert head.status()["autostop"]["summary"] == "stop in 1h if idle"
    assert stamps() == before


def test_a_host_of_another_cluster_is_refused_by_name(head):
    head.configure()
    for verb in (TOKEN, CONFIGURE, HALT, REMOVE, AUTOSTOP):
        with pytest.raises(NodeError, match="part of the cluster `test`") as refusal:
            head.client.call(verb, {"cluster": "other", "node": {"cluster": "other"}})
        assert refusal.value.kind == "foreign"
    assert head.status()["daemon"]


def test_a_taken_port_or_a_foreign_address_is_refused_before_anything_is_stored(head):
    with socket.create_server(("", head.first_port)), pytest.raises(NodeError, match=rf"\(PID {os.getpid()}\)"):
        head.configure()
    with pytest.raises(NodeError, match=r"203\.0\.113\.9 is not an address of this host.*internal_ip"):
        head.configure(node={"address": "203.0.113.9"})
    assert not head.layout.config.exists()


def test_a_killed_daemon_comes_back_and_its_job_goes_on(head):
    head.configure()
    job = head.submit("echo started; until test -e done; do sleep 0.1; done")
    head.await_line(job.id, "started")
    head.kill_daemon()
    (head.workdir / "done").touch()
    assert head.follow(job.id)[0].status == "succeeded"


def test_halt_ends_everything_until_the_next_configure_and_remove_keeps_the_users_files(head):
    head.configure()
    job = head.submit("echo result > out; echo started; sleep 600")
    head.await_line(job.id, "started")
    with subprocess.Popen(["sleep", "600"], env={"HOME": str(head.layout.home)}) as bystander:
        assert head.client.call(HALT) == {"changed": True}
        assert is_gone(head) and bystander.poll() is None
        bystander.kill()
    assert head.client.call(HALT) == {"changed": False}
    subprocess.run([head.layout.root / "skylet"], check=True, timeout=60)  # as a boot does
    assert (head.status()["halted"], head.status()["daemon"]) == ("stop", False)
    assert head.configure() and head.status()["daemon"]
    head.client.call(REMOVE)
    assert is_gone(head) and not (head.layout.home / ".muster").exists()
    assert (head.workdir / "out").read_text() == "result\n"
    head.client.install = False
    with pytest.raises(NotInstalled):
        head.status()


def test_workers_end_with_the_head_after_its_before_command(head, new_node, tmp_path):
    worker, record = new_node("worker", head), tmp_path / "record"
    head.configure((worker,), lease=600)
    worker.configure()
    before = f"echo before >> '{record}'; sleep 600"
    for node in (worker, head):
        arm(node, idle=1, down=True, before=before, before_timeout=2, power_off=noting(record))
    wait_until(lambda: worker.status()["autostop"]["busy"] == ["a launch"], "the worker to hear the head")
    head.client.call(LEASE, {"name": "launch", "seconds": 0})
    wait_until(lambda: record.exists() and len(record.read_text().split()) == 3, "both nodes to power off")
    assert record.read_text().split() == ["before", "terminate", "terminate"]
    assert not head.pids("before")


def test_max_lifetime_cancels_the_running_job_and_starts_no_other(head, tmp_path):
    head.configure()
    head.await_line(head.submit("echo started; sleep 600").id, "started")
    waiting, record = head.submit("true"), tmp_path / "record"
    arm(head, max_lifetime=0.1, power_off=noting(record))
    wait_until(record.exists, "the power-off")
    time.sleep(1.5 * daemon.JOBS_SECONDS)
    assert (head.get(1).status, head.get(waiting.id).status) == ("cancelled", "pending")


def test_without_a_power_off_only_our_processes_end_also_on_a_full_disk(new_node, tmp_path):
    (tmp_path / "full").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path / "full"], check=True)
    try:
        node = new_node("full")
        node.configure(autostop={"idle": 1, "power_off": None}, lease=600)
        node.submit(f"until test -e '{tmp_path}/go'; do sleep 0.1; done; cat /dev/zero > filler")
        node.client.call(LEASE, {"name": "launch", "seconds": 0})
        (tmp_path / "go").touch()
        wait_until(lambda: is_gone(node), "our processes to end")
        assert (node.workdir / "filler").stat().st_size > 1 << 20
        assert node.status()["halted"]
    finally:
        subprocess.run(["umount", "--lazy", tmp_path / "full"], check=True)


def test_a_power_off_that_cannot_work_is_refused_when_arming(head):
    head.configure()
    with pytest.raises(NodeError, match="autostop cannot work: this host has no `no-such-poweroff`"):
        arm(head, idle=60, power_off={"stop": ["no-such-poweroff"], "terminate": ["true"], "as_root": False})
    trial = {"check": ["sh", "-c", "cat key >&2; exit 1"], "files": {"key": "the key has expired"}}
    with pytest.raises(NodeError, match="the key has expired"):
        arm(head, idle=60, power_off={**noting("/dev/null"), **trial})
    assert head.status()["autostop"]["summary"] == "off"


def test_a_power_off_that_fails_shows_in_status_and_clearing_deletes_its_files(head):
    head.configure()
    failing = {"stop": ["sh", "-c", "cat a/key >&2; exit 1"], "files": {"a/key": "denied"}}
    assert arm(head, idle=0.1, power_off={**noting("/dev/null"), **failing})["changed"]
    wait_until(
        lambda: any("autostop failed" in line and "denied" in line for line in head.status()["problems"]),
        "the failure to show",
    )
    assert arm(head)["autostop"]["error"] is None
    assert list(head.layout.root.rglob("key")) == []


def test_a_role_alone_cannot_arm_a_cloud_node(head):
    with pytest.raises(NodeError, match=r"muster\.cluster\.autostop"):
        head.configure(node={"provider": "aws"}, autostop={"idle": 60})


def python_3_9():
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    for candidate in filter(None, [shutil.which("python3.9"), *versions.glob("3.9*/bin/python3.9")]):
        if subprocess.run([candidate, "-c", "import sqlite3, ssl"], capture_output=True, check=False).returncode == 0:
            return candidate
    return pytest.skip("there is no Python 3.9 on PATH or in pyenv")


def test_all_of_skylet_runs_on_python_3_9(head):
    link = head.layout.code / "python"
    link.unlink()
    link.symlink_to(python_3_9())
    package = head.layout.code / "current" / "skylet"
    sources = [path for path in package.rglob("*.py") if "programs" not in path.parts and path.stem != "__init__"]
    modules = [".".join(path.relative_to(package.parent).with_suffix("").parts) for path in sources]
    subprocess.run([link, "-E", "-S", "-c", f"import {', '.join(modules)}"], cwd=package.parent, check=True)
    head.configure()
    assert "3.9" in os.readlink(f"/proc/{head.daemon_pid()}/exe")
    assert head.run("echo from a job")[1] == ["from a job"]
    arm(head, idle=0.5, before="touch saved")
    wait_until(lambda: is_gone(head), "our processes to end")
    assert head.status()["halted"] == "autostop" and (head.workdir / "saved").exists()
