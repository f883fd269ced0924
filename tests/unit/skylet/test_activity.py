"""Which real processes and terminals count as the user's work."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from skylet.base import processes
from skylet.base.config import Config
from skylet.base.layout import Layout
from skylet.features.autostop import activity, usage
from skylet.features.autostop.ownership import Ownership
from skylet.features.autostop.policy import Policy
from skylet.features.ray.supervisor import Supervisor

from tests.cloud.waiting import wait_until

CONFIGS = {
    "aws": Config(provider="aws"),
    "static": Config(provider="static"),
    "local": Config(provider="local", socket_dir="/tmp/unused"),
}
OVER_SSH = {"SSH_CONNECTION": "198.51.100.1 1 198.51.100.2 22"}
TAKE_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execlp('sh', 'sh', *sys.argv[1:])
"""


class Machine:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.layout = Layout(folder / "home")
        self.workdir = self.layout.home / "workdir"
        for made in (self.layout.root, self.workdir):
            made.mkdir(parents=True)

    def start(self, *argv, cwd="/", env=None, **streams):
        environ = {"PATH": os.environ["PATH"], **(env or {})}
        child = subprocess.Popen(argv, cwd=cwd, env=environ, start_new_session=True, **streams)
        self.stack.callback(child.wait)
        self.stack.callback(lambda: child.poll() is None and os.killpg(child.pid, signal.SIGKILL))
        return child

    def named(self, name):
        """`sleep`, under another name."""
        return shutil.copy(shutil.which("sleep"), self.folder / name)

    def counted_by(self, child):
        table = processes.read_table()
        owners = {name: Ownership(self.layout, config, table) for name, config in CONFIGS.items()}
        return {name for name, own in owners.items() if own.is_users(table[child.pid], ())}

    def watcher(self, provider):
        config = CONFIGS[provider]
        observer = activity.Observer(self.layout, config, Supervisor(self.layout, config, lambda: None))
        return lambda: observer.look(Policy(idle=60), closely=True).busy


@pytest.fixture
def machine(tmp_path):
    with ExitStack() as stack:
        yield Machine(tmp_path, stack)


def test_on_a_machine_that_is_not_rented_only_what_uses_the_cluster_counts(machine):
    root = str(machine.layout.root)
    assert machine.counted_by(machine.start("sleep", "600", env=OVER_SSH)) == {"aws"}
    assert machine.counted_by(machine.start("sleep", "600", env=OVER_SSH, cwd=machine.workdir)) == set(CONFIGS)
    assert machine.counted_by(machine.start("sleep", "600", env={"MUSTER_NODE_DIR": root})) == set(CONFIGS)
    in_its_home = machine.start("sleep", "600", env={**OVER_SSH, "HOME": str(machine.layout.home)})
    assert machine.counted_by(in_its_home) == {"aws", "local"}


@pytest.mark.parametrize("tree", ["call", "daemon", "ray", "before", "mounts", "errand-runner/1", "managed"])
def test_our_own_processes_never_count(machine, tree):
    env = {**OVER_SSH, processes.MARK: machine.layout.tree(tree)}
    assert machine.counted_by(machine.start("sleep", "600", env=env, cwd=machine.workdir)) == set()


def test_what_setup_left_running_is_the_users(machine):
    env = {**OVER_SSH, processes.MARK: machine.layout.tree("setup")}
    assert machine.counted_by(machine.start("sleep", "600", env=env, cwd=machine.workdir)) == set(CONFIGS)


@pytest.mark.parametrize("name", ["htop", "watch", "sshd", "dockerd"])
def test_monitors_and_daemons_never_count(machine, name):
    assert machine.counted_by(machine.start(machine.named(name), "600", env=OVER_SSH, cwd=machine.workdir)) == set()


@pytest.mark.parametrize(
    "script",
    [
        "while :; do :; done",
        # No process of these lives to be seen twice.
        f"while :; do {sys.executable} -S -c 'sum(range(10**6))'; done",
        "exec >nohup.out; while :; do echo one more result; sleep 0.5; done",
    ],
    ids=["computing", "short children", "writing"],
)
def test_a_process_counts_while_it_works_and_idle_or_unrelated_ones_do_not(machine, script):
    busy = machine.watcher("static")
    machine.start("sleep", "600", cwd=machine.workdir)
    machine.start("sh", "-c", f"cd {machine.folder}; {script}")
    worker = machine.start("sh", "-c", script, cwd=machine.workdir)
    wait_until(lambda: busy() == [f"the process sh (PID {worker.pid})"], "the process to be seen", 60, busy)
    os.killpg(worker.pid, signal.SIGSTOP)
    wait_until(lambda: busy() == [], "the process to be idle", 60, busy)


def test_a_short_burst_of_an_idle_helper_is_no_work(monkeypatch):
    def computes(at, ticks):
        monkeypatch.setattr(usage, "uptime", lambda: at)
        meter.read([processes.Entry(1 << 30, 1, 0, "tensorboard", 0, ticks, False)])
        return bool(meter.computing)

    meter = usage.Usage()
    assert not any(computes(1000 + second, 500) for second in range(0, 60, 5))
    assert not computes(1060, 550)
    assert computes(1065, 1000)
    assert not computes(1070, 1001)


def test_typing_counts_and_a_forgotten_terminal_that_prints_does_not(machine):
    busy, elsewhere = machine.watcher("local"), machine.watcher("aws")
    keyboard, terminal = os.openpty()
    machine.stack.callback(os.close, keyboard)
    machine.stack.callback(os.close, terminal)
    script = "(while echo tick; do sleep 0.2; done) & cat >/dev/null"
    streams = {"stdin": terminal, "stdout": terminal}
    machine.start(sys.executable, "-c", TAKE_TERMINAL, "-c", script, **streams, cwd=machine.workdir)
    os.read(keyboard, 100)
    os.utime(os.ttyname(terminal), (0, 0))
    wait_until(lambda: os.stat(os.ttyname(terminal)).st_mtime > 0, "more output")
    assert activity.TYPING not in busy()
    os.write(keyboard, b"ls\n")
    wait_until(lambda: activity.TYPING in busy(), "the typing to be seen")
    assert activity.TYPING in elsewhere()
