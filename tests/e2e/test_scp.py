"""Clusters on the SCP stand-in, with real hosts, in a project that others use too."""

import json
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.cloud.scp.hosts import scp_with_hosts
from tests.cloud.scp.project import GONE, WEST
from tests.cloud.scp.server import SECRET_KEY
from tests.cloud.waiting import wait_until
from tests.shared_clusters import Shared

pytestmark = [pytest.mark.hosts, pytest.mark.cores("newest")]

ON_EVERY_NODE = """
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

ray.init()
where = ray.remote(num_cpus=0)(ray.util.get_node_ip_address)
nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
print("ran on", *sorted(ray.get([where.options(scheduling_strategy=On(node, False)).remote() for node in nodes])))
"""
CLUSTER = {
    "name": "train",
    "provider": "scp",
    "regions": [WEST],
    "nodes": 3,
    "ports": [8080],
    "ray": {"dashboard": False},
    "scp": {"head_credentials": True},
    "run": f"python - <<'END'{ON_EVERY_NODE}END",
}
BY_NAME = {"muster_name": "train", "muster_provider": "scp"}


class World:
    def __init__(self, cloud, scp, machines, spec):
        self.cloud, self.scp, self.machines = cloud, scp, machines
        scp.project.add_strangers(scp.west, 50)
        self.strangers = dict(scp.project.resources)
        self.controller = self.new_controller()
        self.launch = self.controller.playbook("launch", muster_file=self.controller.write("train.yml", spec)).ok()
        self.nodes = self.launch.result["clusters"][0]["nodes"]

    def new_controller(self):
        controller = self.cloud.controller()
        controller.environ |= self.scp.environ
        return controller

    def host(self, position):
        return self.machines.hosts[self.nodes[position]["id"]]

    def states(self):
        return [server.state for server in self.scp.leftovers("server")]

    @property
    def on_every_node(self):
        return "ran on " + " ".join(sorted(node["internal_ip"] for node in self.nodes))


@contextmanager
def new_world(cloud, spec):
    """A project of its own, with that cluster launched in it."""
    with scp_with_hosts(cloud) as (scp, machines):
        try:
            yield World(cloud, scp, machines, spec)
        finally:
            machines.sync()
            for host in list(machines.hosts.values()):
                host.destroy()


@pytest.fixture(scope="module")
def shared(cloud):
    with closing(Shared(lambda: new_world(cloud, CLUSTER))) as cluster:
        yield cluster


@pytest.fixture
def world(shared, request):
    yield from shared.lend(request)


def is_filtered(address, port):
    """An open port with no listener refuses at once, and a filtered one says nothing."""
    try:
        socket.create_connection((address, port), timeout=1).close()
    except ConnectionRefusedError:
        return False
    except (TimeoutError, PermissionError):
        return True
    return False


def test_three_nodes_run_a_ray_job(world):
    assert [node["role"] for node in world.nodes] == ["head", "worker", "worker"]
    assert world.on_every_node in world.launch.output


def test_only_ssh_and_the_listed_port_are_open(world):
    address = world.nodes[0]["external_ip"]
    assert [is_filtered(address, port) for port in (22, 8080, 6379)] == [False, False, True]


def test_the_projects_key_pair_opens_no_node(world):
    def log_in(user, key):
        options = ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "IdentitiesOnly=yes"]
        command = ["ssh", "-F", "none", "-o", "BatchMode=yes", *options, "-i", key]
        return subprocess.run([*command, f"{user}@{world.nodes[1]['external_ip']}", "true"], capture_output=True)

    for user in ("root", "vmuser"):
        assert b"Permission denied" in log_in(user, world.cloud.key_file).stderr


@pytest.mark.parametrize("layer", ["group", "firewall"])
def test_each_layer_alone_can_shut_a_port(world, layer):
    scp = world.scp
    rules = [rule for rule in scp.leftovers("rule") if rule.parent.kind == layer and "8080" in rule["tcpServices"]]
    try:
        with scp.lock:
            for rule in rules:
                scp.project.move(rule, "DEPLOYING")
        world.machines.sync()
        assert is_filtered(world.nodes[0]["external_ip"], 8080)
    finally:
        with scp.lock:
            for rule in rules:
                scp.project.move(rule, "ACTIVE")
        world.machines.sync()


def test_another_control_machine_has_it_in_its_inventory(world):
    controller = world.new_controller()
    source = controller.write("scp.muster.yml", {"plugin": "muster.cluster.clusters", "providers": ["scp"]})
    controller.run("ansible-inventory", "-i", source, "--list", "--output", "hosts.json").ok()
    inventory = json.loads((controller.cwd / "hosts.json").read_text())
    assert inventory["muster_train_head"]["hosts"] == ["train-head"]
    assert inventory["muster_train_workers"]["hosts"] == ["train-worker-1", "train-worker-2"]


@pytest.mark.slow
@pytest.mark.ends_cluster
def test_stop_and_start_keep_the_disks(world):
    world.host(1).run("echo kept > note")
    world.controller.playbook("stop", **BY_NAME).ok()
    world.machines.sync()
    assert world.states() == ["STOPPED"] * 3 and not any(host.is_on for host in world.machines.hosts.values())
    started = world.controller.playbook("start", **BY_NAME).ok().result["clusters"][0]
    assert started["nodes"][0]["external_ip"] != world.nodes[0]["external_ip"]
    assert world.host(1).run("cat note") == "kept"
    assert world.on_every_node in world.controller.playbook("exec", muster_file="train.yml").ok().output


@pytest.mark.ends_cluster
@pytest.mark.slow
def test_an_idle_cluster_stops_and_is_taken_down(world):
    the_head_stops_the_cluster_when_it_is_idle(world)
    down_leaves_nothing_and_touches_nothing_else(world)


def the_head_stops_the_cluster_when_it_is_idle(world):
    def holds_the_key(position):
        return world.host(position).attempt("grep -rqFf - ~/.muster", stdin=SECRET_KEY).returncode == 0

    assert not holds_the_key(0)
    run = world.controller.playbook("autostop", "-vvv", muster_autostop="1h", **BY_NAME).ok()
    assert SECRET_KEY not in run.output
    assert [holds_the_key(position) for position in range(3)] == [True, False, False]
    world.controller.playbook("autostop", muster_autostop="3s", **BY_NAME).ok()
    wait_until(lambda: world.states() == ["STOPPED"] * 3, "autostop", detail=lambda: str(world.states()))


def down_leaves_nothing_and_touches_nothing_else(world):
    with world.scp.lock:
        world.scp.project.move(world.scp.project.resources[world.nodes[2]["id"]], GONE)
    world.new_controller().playbook("down", **BY_NAME).ok()
    world.machines.sync()
    assert world.scp.project.resources == world.strangers
    assert {server.state for server in world.scp.project.all("server")} == {"RUNNING"}
    assert world.machines.hosts == {}


@pytest.mark.slow
def test_a_worker_that_loses_its_head_stops(cloud, shared):
    shared.close()  # Two projects would hand out the same addresses.
    with new_world(cloud, {**CLUSTER, "nodes": 2, "autostop": "20s", "run": None}) as world:
        head, worker = world.nodes
        with world.scp.lock:
            world.scp.project.move(world.scp.project.resources[head["id"]], GONE)

        def states():
            return {server.id: server.state for server in world.scp.leftovers("server")}

        wait_until(lambda: states() == {worker["id"]: "STOPPED"}, "the worker to stop", 400, lambda: str(states()))
