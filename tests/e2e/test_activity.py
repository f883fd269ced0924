"""Real autostop timers beside Ray Serve, Ray's own actors, and people at work on hosts and in containers."""

import json
import shlex
import subprocess
import time
import urllib.request
from contextlib import closing

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.autostop import AUTOSTOP
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import STATUS
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.ray import RAY_BUSY
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeClient
from skylet.features.ray import work

from tests.cloud.waiting import wait_until
from tests.skylet_nodes import DaemonNode

pytestmark = pytest.mark.slow

IDLE = 30
APP = """
from ray import serve

@serve.deployment(ray_actor_options={"num_cpus": 0, "resources": {"gpu_like": 1}})
def answer(request):
    return "ok"

app = answer.bind()
"""
RESERVE = """
import ray
ray.init()
ray.get(ray.util.placement_group([{"gpu_like": 1}], lifetime="detached").ready())
"""
LEAVE_PROCESS = """
import ray, subprocess
ray.init()
detached = ["setsid", "-f", "sh", "-c", "touch go-on; while test -e go-on; do :; done"]
ray.get(ray.remote(lambda: subprocess.call(detached)).remote())
"""
LEAVE_TASK = """
import os, ray, time
@ray.remote
class Waiter:
    def wait(self):
        open("go-on", "w").close()
        while os.path.exists("go-on"):
            time.sleep(0.1)
ray.init(namespace="mine")
here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
waiter = Waiter.options(name="waiter", lifetime="detached", scheduling_strategy=here).remote()
waiter.wait.remote()
while not os.path.exists("go-on"):
    time.sleep(0.1)
"""
# As skylet does when it copies an output.
OUR_OWN_WORK = """
from skylet.base import layout
from skylet.host import runtime
runtime.Runtime(layout.Layout.of_this_node()).container.as_root(["sh", "-c", "while :; do :; done"], "copy")
"""
TRAIN = "touch go-on; nohup python3 -c 'import os\nwhile os.path.exists(\"go-on\"): pass' >/dev/null 2>&1 &"


def busy(client):
    return client.call(STATUS)["autostop"]["busy"]


def await_busy(client, holds, what):
    wait_until(lambda: holds(busy(client)), what, detail=lambda: str(busy(client)))


@pytest.fixture
def nodes(tmp_path):
    # As on a host whose home folder is shared.
    (tmp_path / "own disk").mkdir()
    (tmp_path / "w").mkdir()
    (tmp_path / "w/.muster").symlink_to(tmp_path / "own disk")
    with closing(DaemonNode(tmp_path / "head")) as head, closing(DaemonNode(tmp_path / "w", "test-w", head)) as worker:
        timer = {"idle": 3600, "power_off": None}
        head.configure((worker,), autostop=timer)
        worker.configure(autostop=timer)
        worker.begin_ray(resources={"gpu_like": 2})
        for node in (head, worker):
            (node.workdir / "app.py").write_text(APP)
        yield head, worker


@pytest.mark.ray
@pytest.mark.parametrize("dashboard", [True, False], ids=["serve deploy", "no dashboard"])
def test_serve_keeps_the_cluster_up_for_as_long_as_it_gets_requests(nodes, dashboard):
    head, worker = nodes
    assert head.apply_ray(dashboard=dashboard)["failure"] is None
    head.await_nodes()
    if dashboard:
        address = f"http://127.0.0.1:{head.status()['ray']['dashboard_port']}"
        done = head.shell("serve", "deploy", "app:app", "--address", address)
    else:
        done = head.shell("python", "-c", "import app; from ray import serve; serve.run(app.app)")
    assert done.returncode == 0, done.stderr

    def answers():
        try:
            return urllib.request.urlopen("http://127.0.0.1:8000/", timeout=30).read() == b"ok"
        except OSError:
            return False

    wait_until(answers, "the application", 300)
    # The head has Serve's controller and a proxy, which are Ray's own.
    assert head.client.call(RAY_BUSY) == {"addresses": [worker.address]}
    before = "curl -s http://127.0.0.1:8000/; sleep 20"
    head.client.call(AUTOSTOP, {"autostop": {"idle": IDLE, "before": before, "power_off": None}})
    for _ in range(2 * IDLE // 4):
        assert answers()
        time.sleep(4)
    assert "autostop is due" not in (head.layout.logs / "skylet.log").read_text()
    await_busy(head.client, lambda found: answers() and found == ["a request to Ray Serve on test-w"], "the requests")
    wait_until(lambda: head.layout.halted.exists() and worker.layout.halted.exists(), "the stop", 300, head.status)
    assert "called off" not in (head.layout.logs / "skylet.log").read_text()


@pytest.mark.ray
def test_what_a_task_leaves_running_counts_and_a_bundle_is_in_use_but_no_work(nodes):
    head, worker = nodes
    assert head.client.call(RAY_BUSY) == {"addresses": []}
    assert head.apply_ray()["failure"] is None
    head.await_nodes()
    assert head.shell("python", "-c", RESERVE).returncode == head.shell("python", "-c", LEAVE_PROCESS).returncode == 0
    assert head.client.call(RAY_BUSY) == {"addresses": [worker.address]}
    await_busy(head.client, lambda found: found and found[0].startswith("the process sh"), "the process")
    for node in nodes:
        (node.workdir / "go-on").unlink(missing_ok=True)
    await_busy(head.client, lambda found: found == [], "idleness")


@pytest.mark.ray
def test_a_ray_without_grpc_is_asked_what_holds_resources(nodes):
    head, worker = nodes
    assert head.apply_ray()["failure"] is None
    head.await_nodes()

    def in_use():
        program = (
            f"import runpy, sys; sys.modules['grpc'] = None; runpy.run_path('{work.PROGRAM}', run_name='__main__')"
        )
        argv = [head.layout.root / "shell", "python", "-c", program]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as survey:
            survey.stdin.write(b"{}\n")
            return json.loads(survey.stdout.readline())

    assert in_use() == {"addresses": []}
    task = "ray.remote(resources={'gpu_like': 1})(lambda: time.sleep(600)).remote()"
    head.submit(f'python -c "import ray, time; ray.get({task})"')
    wait_until(lambda: in_use() == {"addresses": [worker.address]}, "the task")
    assert head.client.call(RAY_BUSY) == {"addresses": [worker.address]}


@pytest.mark.hosts
@pytest.mark.parametrize("in_container", [False, True], ids=["host", "container"])
def test_nohup_and_typing_on_a_worker_count_and_a_forgotten_terminal_does_not(cloud, empty_account, in_container):
    controller = cloud.controller()
    spec = {"name": "desk", "provider": "aws", "nodes": 2, "autostop": "1h", "ray": {"dashboard": False}}
    spec["ray"]["object_store_gb"] = 0.1
    if in_container:
        image = cloud.registry.add_image("team/desk:1", user="app")
        spec["docker"] = image.replace(cloud.registry.server, cloud.registry.open_server)
    file = controller.write("desk.yml", spec)
    listed = controller.playbook("launch", muster_file=file).ok().result["clusters"][0]["nodes"]
    head, worker = (cloud.host(node["id"]) for node in listed)
    client = NodeClient(
        "head", lambda line, stdin, timeout: run_process(head.command(line), stdin=stdin, timeout=timeout)
    )
    config = next((controller.home / ".local/state/muster/clusters").glob("aws/desk/ssh_config"))
    ssh = ["ssh", "-F", str(config), "-o", "ControlPath=none", listed[1]["name"]]
    shell = ".muster/node/shell" if in_container else "sh"

    # The system's own work.
    worker.run("setsid -f env -i /usr/bin/nice sh -c 'while :; do :; done' >/dev/null 2>&1", root=True)
    if in_container:
        copy = f"MUSTER_TREE=node/call setsid -f python3 -B -c {shlex.quote(OUR_OWN_WORK)} >/dev/null 2>&1"
        worker.run(f"cd .muster/node/code/current; {copy}")
        wait_until(lambda: worker.processes("exec -u 0"), "our own work")
    subprocess.run([*ssh, ".muster/node/shell python"], input=LEAVE_TASK, text=True, check=True)
    await_busy(client, lambda found: found == ["a Ray task on desk-worker-1"], "the task")
    subprocess.run([*ssh, ".muster/node/shell rm go-on"], check=True)

    subprocess.run([*ssh, f"{shell} sh" if in_container else shell], input=TRAIN, text=True, check=True)
    await_busy(client, lambda found: [one[:18] for one in found] == ["the process python"], "the training")
    subprocess.run([*ssh, f"{shell} sh" if in_container else shell], input="rm go-on", text=True, check=True)

    with subprocess.Popen([*ssh, "-tt", shell], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as login:
        login.stdin.write(b"(while sleep 1; do date; done) &\n")
        await_busy(client, lambda found: found == ["typing in a terminal on desk-worker-1"], "the login")
        await_busy(client, lambda found: found == [], "the terminal to be forgotten")
        login.stdin.write(b"ls\n")
        await_busy(client, lambda found: found == ["typing in a terminal on desk-worker-1"], "the typing")
        controller.playbook("autostop", muster_file=file, muster_autostop="5s").ok()
        wait_until(lambda: not head.is_on and not worker.is_on, "the stop")
        login.kill()
    controller.playbook("down", muster_file=file).ok()
