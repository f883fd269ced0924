"""A real Ray on two folder nodes, broken in one way after another."""

import os
import re
import resource
import shutil
import signal
import socket
import sys
import tempfile
import venv
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.autostop import AUTOSTOP
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import REMOVE
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.ray import RAY_BUSY
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import package
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeError
from skylet.base import processes

from tests.cloud.waiting import wait_until
from tests.shared_clusters import Shared
from tests.skylet_nodes import DaemonNode

pytestmark = pytest.mark.ray

WORKER = {"resources": {"licence": 2}}
REPORT = """
import os, ray
ray.init(log_to_driver=False)
print("nodes", sorted((node["NodeName"], node["Labels"]["muster/node"]) for node in ray.nodes() if node["Alive"]))
print("seen", ray.get(ray.remote(resources={"licence": 1})(lambda: os.environ["KEY"]).remote()).encode().hex())
"""
# It leaves a detached actor on the worker, and no driver.
LEAVE_ACTOR = """
import asyncio, os, ray
@ray.remote(resources={"licence": 1})
class Trainer:
    async def train(self):
        while os.path.exists("go-on"):
            await asyncio.sleep(0.1)
    async def ping(self):
        open("go-on", "w").close()
ray.init(namespace="mine")
trainer = Trainer.options(name="trainer", lifetime="detached").remote()
ray.get(trainer.ping.remote())
trainer.train.remote()
ray.get(trainer.ping.remote())
"""
END_ACTOR = "import ray; ray.init(namespace='mine'); ray.kill(ray.get_actor('trainer'))"
SECRET = "two\nlines, 'quotes' and $HOME"


@contextmanager
def running_ray(folder):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with closing(DaemonNode(folder / "head")) as head, closing(DaemonNode(folder / "worker", "test-w", head)) as worker:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
        try:
            head.configure((worker,), secrets={"KEY": SECRET})
            worker.configure(secrets={"KEY": SECRET})
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        # The worker first: it must wait for a head that is not there yet.
        assert worker.apply_ray(**WORKER)["failure"] is None
        assert head.apply_ray()["failure"] is None
        head.await_nodes()
        yield head, worker


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Shared(lambda: running_ray(tmp_path_factory.mktemp("nodes")))) as made:
        yield made


@pytest.fixture
def cluster(shared, request):
    yield from shared.lend(request)


def raylet(node):
    (pid,) = node.pids("ray", "raylet")
    return pid


def vital(*nodes):
    return [node.pids("ray", name) for node in nodes for name in ("raylet", "gcs_server")]


@pytest.mark.slow
def test_a_taken_port_is_reported_with_its_holder(tmp_path):
    with closing(DaemonNode(tmp_path)) as head:
        head.configure()
        with socket.create_server(("", head.first_port + 7)):
            message = head.apply_ray()["failure"]["message"]
        assert head.apply_ray()["failure"] is None
    assert re.search(rf"--dashboard-agent-grpc-port, is held by \S+ \(PID {os.getpid()}\)", message)


def test_nodes_have_their_names_resources_and_secrets(cluster):
    done = cluster[0].shell("python", "-c", REPORT)
    assert "nodes [('test-head', 'test-head'), ('test-w', 'test-w')]" in done.stdout, done.stderr
    assert f"seen {SECRET.encode().hex()}" in done.stdout
    assert [node.status()["problems"] for node in cluster] == [[], []]


def test_the_open_file_limit_reaches_the_raylet(cluster):
    head, _ = cluster
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert resource.prlimit(head.daemon_pid(), resource.RLIMIT_NOFILE)[0] == 1024
    assert resource.prlimit(raylet(head), resource.RLIMIT_NOFILE)[0] == min(hard, 1 << 20)


def test_ray_listens_only_on_the_ports_of_its_node(cluster):
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    listening = {f"socket:[{row[9]}]": int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
    for node in cluster:
        links = [link for pid in node.pids("ray") for link in Path(f"/proc/{pid}/fd").glob("*")]
        ports = {listening.get(os.path.basename(os.path.realpath(link))) for link in links} - {None}
        assert len(ports) >= 6
        assert {port for port in ports if not node.first_port < port < node.first_port + 100} == set()


def test_an_unchanged_launch_a_rename_and_an_upgrade_keep_ray_and_the_job(cluster, monkeypatch):
    head, worker = cluster
    job = head.submit("echo started; until test -e upgraded; do sleep 0.1; done; echo finished")
    head.await_line(job.id, "started")
    before, daemons = vital(*cluster), [node.daemon_pid() for node in cluster]
    assert not head.configure((worker,)) and not worker.configure()
    assert head.apply_ray()["ran"] == worker.apply_ray(**WORKER)["ran"] == []

    monkeypatch.setattr(package, "version", lambda: "a-later-one")
    assert head.configure((worker,)) and worker.configure(node={"name": "renamed"}) and worker.configure()
    assert not {node.daemon_pid() for node in cluster} & {*daemons, None}
    assert head.apply_ray()["ran"] == worker.apply_ray(**WORKER)["ran"] == []
    head.await_nodes()
    assert vital(*cluster) == before
    (head.workdir / "upgraded").touch()
    assert head.follow(job.id)[1] == ["started", "finished"]
    monkeypatch.undo()
    assert head.configure((worker,)) and worker.configure()
    head.await_nodes()


def test_a_driver_from_elsewhere_holds_off_autostop_and_a_restart(cluster):
    head, worker = cluster
    before = vital(*cluster)
    program = "import os, ray, time; ray.init(); open('up', 'w')\nwhile os.path.exists('up'): time.sleep(0.1)"
    head.shell("sh", "-c", 'python -c "$0" >/dev/null 2>&1 &', program)
    wait_until((head.workdir / "up").exists, "the driver")
    try:
        head.client.call(AUTOSTOP, {"autostop": {"idle": 3600, "power_off": None}})
        wait_until(lambda: head.status()["autostop"]["busy"] == ["a Ray job"], "the driver to be seen")
        for node in (head, worker):
            assert "muster_force=busy" in node.apply_ray(resources={"new": 1})["failure"]["message"]
    finally:
        (head.workdir / "up").unlink()
    wait_until(lambda: head.status()["autostop"]["busy"] == [], "the driver to be missed")
    assert vital(*cluster) == before


def test_a_detached_actor_keeps_the_cluster_busy_only_while_it_works_and_its_node_in_use_while_it_lives(cluster):
    head, worker = cluster
    assert head.client.call(RAY_BUSY) == {"addresses": []}
    for node in cluster:
        node.client.call(AUTOSTOP, {"autostop": {"idle": 3600, "power_off": None}})
    assert head.shell("python", "-c", LEAVE_ACTOR).returncode == 0
    wait_until(lambda: head.status()["autostop"]["busy"] == ["a Ray task on test-w"], "the task to be seen")
    (worker.workdir / "go-on").unlink()
    wait_until(lambda: head.status()["autostop"]["busy"] == [], "the idle actor to count for nothing")
    assert head.client.call(RAY_BUSY) == {"addresses": [worker.address]}
    assert head.shell("python", "-c", END_ACTOR).returncode == 0
    wait_until(lambda: head.client.call(RAY_BUSY) == {"addresses": []}, "the actor to end")


@pytest.mark.slow
def test_a_worker_with_another_ray_is_named_and_only_it_is_repaired(cluster, tmp_path):
    head, worker = cluster
    before = vital(head)
    # An environment that sees the same packages, after the metadata of a Ray that cannot start.
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "ray-2.9.0.dist-info").mkdir()
    (site / "ray-2.9.0.dist-info" / "METADATA").write_text("Name: ray\nVersion: 2.9.0\n")
    (site / "ray.py").write_text("import time\ntime.sleep(1)\nraise RuntimeError('Version mismatch')\n")
    worker.use_python(str(tmp_path / "env/bin/python"), ray="2.9.0")
    worker.apply_ray(**WORKER)
    with pytest.raises(NodeError, match=r"(?s)1 of 2 nodes.*test-w: it has Ray 2\.9\.0 on .* the head has Ray"):
        head.await_nodes()
    assert head.run("echo the queue works")[1] == ["the queue works"]
    worker.use_python(sys.executable)
    worker.apply_ray(**WORKER)
    head.await_nodes()
    assert vital(head) == before


def test_a_raylet_that_was_ended_comes_back_by_itself(cluster):
    head, worker = cluster
    before, old = vital(head), worker.pids("ray")
    os.kill(raylet(worker), signal.SIGTERM)
    wait_until(lambda: worker.pids("ray", "raylet") - old, "a new raylet")
    head.await_nodes()
    assert vital(head) == before
    assert [pid for pid in old if processes.read_entry(pid)] == []


@pytest.mark.ends_cluster
@pytest.mark.slow
def test_the_worker_rejoins_a_head_whose_setting_changed(cluster):
    head, worker = cluster
    old = raylet(worker)
    longest = Path(tempfile.mkdtemp(dir="/tmp", prefix="x" * 19))
    try:
        assert len(str(longest)) == 32
        assert head.apply_ray(temp_dir=str(longest), dashboard=True)["failure"] is None
        head.await_nodes()
        assert raylet(worker) != old
        socket.create_connection(("127.0.0.1", head.status()["ray"]["dashboard_port"])).close()
        assert len(list(worker.socket_dir.glob("ray/session_2*"))) <= 2
        head.client.call(REMOVE)
        assert list(longest.iterdir()) == [] and not processes.members(head.layout.node_id)
    finally:
        shutil.rmtree(longest)
