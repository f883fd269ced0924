"""Whole clusters in containers on the test cloud, through the playbooks."""

import hashlib
import json
from contextlib import closing

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError

from tests.role_runs import RoleNode

pytestmark = [pytest.mark.hosts, pytest.mark.usefixtures("empty_account")]
SECRET = "planted-5ecret 'with' $quotes\nand a second line"
PROGRAM = """
import hashlib, os, pwd, socket
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

@ray.remote(num_cpus=0)
def look():
    import only_in_image
    with open("/srv/data/visits", "a+") as file:
        file.write("x")
        file.seek(0)
        visits = len(file.read())
    digest = hashlib.sha256((os.environ["TOKEN"] + os.environ["PLAIN"]).encode()).hexdigest()
    return socket.gethostname(), (pwd.getpwuid(os.getuid()).pw_name, visits, digest)

ray.init()
nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
seen = dict(ray.get([look.options(scheduling_strategy=On(node, soft=False)).remote() for node in nodes]))
print("SEEN", len(seen), *{" ".join(map(str, facts)) for facts in seen.values()})
"""
ON_A_LATE_NODE = """
import os, time, ray

def look():
    import mine
    return mine.NAME, os.environ["TOKEN"], open("/version").read(), open("/data/a").read()

ray.init()
print("waiting")
while not (late := [node for node in ray.nodes() if node["NodeManagerAddress"] != os.environ["MUSTER_HEAD_IP"]]):
    time.sleep(0.5)
print("SEEN", *ray.get(ray.remote(look).options(resources={f"node:{late[0]['NodeManagerAddress']}": 0.01}).remote()))
"""


@pytest.fixture
def controller(cloud):
    with closing(cloud.controller()) as machine:
        yield machine


@pytest.mark.parametrize(
    ("count", "restart"), [(2, False), pytest.param(3, True, marks=pytest.mark.slow)], ids=["two", "three and a stop"]
)
def test_containers_from_a_private_registry_run_a_ray_job(cloud, controller, count, restart):
    registry = cloud.registry
    image = registry.add_image(
        "team/app:1", user="app", env={"PYTHONPATH": "/opt"}, files={"/opt/only_in_image.py": ""}
    )
    controller.write("project/look.py", PROGRAM)
    controller.write("data/rows", "1")
    spec = {
        "name": "boxed",
        "provider": "aws",
        "nodes": count,
        "docker": {"image": image, "login": {"username": registry.username, "password_env": "PASSWORD"}},
        "workdir": "project",
        "file_mounts": {"/srv/data": "data"},
        "env": {"PLAIN": "{{ not a template }}"},
        "secrets": ["TOKEN"],
        "setup": 'test -n "$TOKEN"',
        "ray": {"dashboard": False, "object_store_gb": 0.1},
    }
    given = {"env": {"PASSWORD": registry.password, "TOKEN": SECRET}, "muster_file": controller.write("c.yml", spec)}
    digest = hashlib.sha256((SECRET + spec["env"]["PLAIN"]).encode()).hexdigest()

    launch = controller.playbook("launch", "-vvv", muster_run="python look.py", **given).ok()
    assert f"SEEN {count} app 1 {digest}\n" in launch.output
    hosts = [cloud.host(node["id"]) for node in launch.result["clusters"][0]["nodes"]]
    for planted in ("planted-5ecret", registry.password):
        assert not [place for place, text in exposures(cloud, controller, hosts, launch) if planted in text]
    assert controller.playbook("launch", **given).ok().changed == 0

    by_name = {"muster_name": "boxed", "muster_provider": "aws"}
    if restart:
        containers = [host.run("docker ps --quiet", root=True) for host in hosts]
        controller.playbook("stop", **by_name).ok()
        controller.playbook("start", **by_name).ok()
        again = controller.playbook("exec", muster_run="python look.py", **by_name).ok()
        assert f"SEEN {count} app 2 {digest}\n" in again.output
        cloud.sync()
        assert [host.run("docker ps --quiet", root=True) for host in hosts] == containers

    controller.playbook("down", **by_name).ok()
    assert cloud.leftovers() == []


def exposures(cloud, controller, hosts, run):
    """Everywhere that no secret may be."""
    yield "output at -vvv", run.output
    yield "calls to the cloud, with their tags and user data", repr(list(cloud.aws.calls))
    for path in controller.home.rglob("*"):
        if path.is_file():
            yield str(path), path.read_text(errors="replace")
    for host in hosts:
        yield f"processes of {host.name}", json.dumps(host.processes())
        yield f"boot of {host.name}", host.console()
        yield f"container of {host.name}", host.run("docker inspect $(docker ps --quiet)", root=True)
        ours = "find /home/*/.muster/node \\( -name '*.log' -o -path '*/steps/*' -o -name spec.json \\) -type f"
        yield f"logs of {host.name}", host.run(f"{ours} -exec cat {{}} +", root=True)


@pytest.mark.slow
def test_a_node_logs_in_to_ecr_and_reaches_its_bucket_with_the_role_that_we_make(cloud, controller, tmp_path):
    s3 = cloud.aws.client("s3")
    for bucket in ("ours", "theirs"):
        s3.create_bucket(Bucket=bucket)
        s3.put_object(Bucket=bucket, Key="set/a", Body=b"1")
    cloud.registry.add_image("team/small:1", python=False)
    image, mounts = f"{cloud.registry.ecr_server}/team/small:1", {"/data": "s3://ours/set"}
    spec = {"name": "role", "provider": "aws", "docker": image, "file_mounts": mounts}
    task = {"muster.cluster.cluster": {"spec": spec, "state": "{{ state }}"}}
    play = controller.write("cluster.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": [task]}])
    controller.playbook(play, state="running").ok()
    node = RoleNode.on_host(cloud.host(next(i.id for i in cloud.aws.instances() if i.state == "running")), tmp_path)

    node.apply("docker_init", image=image)
    node.apply("file_mounts", file_mounts=mounts)
    assert node.job("cat /data/a") == "1"
    with pytest.raises(MusterError, match="s3://theirs"):
        node.apply("file_mounts", file_mounts={"/other": "s3://theirs/set"})

    # The first token has expired by the next pull.
    cloud.aws.ecr_passwords.clear()
    assert "Using the copy" not in node.apply("docker_init", image=image, run_options="--env AGAIN=1").text
    controller.playbook(play, state="absent").ok()
    assert cloud.leftovers() == []


@pytest.mark.slow
def test_a_node_added_under_a_job_has_the_clusters_image_bucket_copy_and_that_jobs_secret(cloud, controller):
    s3 = cloud.aws.client("s3")
    s3.create_bucket(Bucket="moving")

    def publish(text):
        s3.put_object(Bucket="moving", Key="set/a", Body=text.encode())
        name = cloud.registry.add_image("team/moving:1", user="app", files={"/version": text})
        return name.replace(cloud.registry.server, cloud.registry.open_server)

    spec = {
        "name": "moving",
        "provider": "aws",
        "docker": publish("old"),
        "workdir": "late",
        "file_mounts": {"/data": "s3://moving/set"},
        "secrets": ["TOKEN"],
        "ray": {"dashboard": False, "object_store_gb": 0.1},
    }
    controller.write("late/mine.py", "NAME = 'first'")
    controller.write("late/main.py", ON_A_LATE_NODE)
    controller.playbook("launch", muster_spec=spec, env={"TOKEN": "launch"}).ok()
    running = controller.start("exec", muster_spec=spec, muster_run="python main.py", env={"TOKEN": "job"})
    running.wait_for("waiting")
    publish("newer")
    controller.playbook("launch", muster_spec={**spec, "nodes": 2}, env={"TOKEN": "later"}).ok()
    assert "SEEN first job old old" in running.ok().output

    controller.write("late/mine.py", "NAME = 'second'")
    again = controller.playbook("exec", muster_spec=spec, muster_run="python main.py", env={"TOKEN": "next"})
    assert "SEEN second next old old" in again.ok().output
    controller.playbook("down", muster_spec=spec).ok()
