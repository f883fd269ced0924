"""A Ray launcher file and a SkyPilot task, run as they are."""

import re

import pytest

pytestmark = [pytest.mark.hosts, pytest.mark.usefixtures("empty_account")]

# The dashboard takes seconds to start, and neither file speaks of it.
QUICK = {"muster_ray": {"dashboard": False}}

RAY_FILE = """\
cluster_name: lab
provider:
  type: local
  head_ip: {head.internal_ip}
  external_head_ip: {head.address}
  worker_ips: [{worker.address}]
auth:
  ssh_user: {head.user}
  ssh_private_key: {key_file}
upscaling_speed: 1.0
file_mounts:
  app: ./app
initialization_commands:
  - echo host >> order
setup_commands:
  - pip install six
  - echo common >> order
head_setup_commands:
  - echo head >> order
worker_setup_commands:
  - echo "worker of $RAY_HEAD_IP" >> order
head_start_ray_commands:
  - ray stop
  - ulimit -c unlimited && ray start --head --port=6390 --num-cpus=0 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - export COLOUR=green; ray start --address=$RAY_HEAD_IP:6390 --resources='{{"bench":1}}'
"""
RAY_PROGRAM = """\
import os

import ray
import six


@ray.remote(resources={"bench": 1})
def describe():
    return f"{os.environ['COLOUR']} on {ray.util.get_node_ip_address()}"


address = ray.init().address_info["gcs_address"]
print(f"answer: {ray.get(describe.remote())}, through {address}, head {os.environ['RAY_HEAD_IP']}, {six.PY3}")
"""
SKYPILOT_TASK = """\
resources:
  cloud: aws
  region: us-east-1
  cpus: 2+
  disk_tier: high
num_nodes: 2
workdir: .
envs:
  FACTOR: 7
  TOKEN:
setup: |
  echo "$((FACTOR * $(cat six.txt)))" > ~/sky_workdir/product.txt
run: |
  ips=($SKYPILOT_NODE_IPS)
  echo "answer: $SKYPILOT_NODE_RANK/$SKYPILOT_NUM_NODES at ${ips[$SKYPILOT_NODE_RANK]}" \\
    "has $SKYPILOT_NUM_GPUS_PER_NODE GPUs, $(cat product.txt) and ${#TOKEN} letters"
"""


def answers(run):
    return sorted(set(re.findall(r"answer: (\w.*)", run.output)))


@pytest.mark.slow
def test_a_ray_file_for_given_hosts(cloud, controller):
    head = cloud.add_host()
    worker = cloud.add_host(reachable=False)
    controller.write("lab/app/main.py", RAY_PROGRAM)
    file = controller.write("lab/lab.yaml", RAY_FILE.format(head=head, worker=worker, key_file=cloud.key_file))

    run = controller.playbook("launch", muster_file=file, muster_run="python app/main.py", **QUICK).ok()
    assert answers(run) == [f"green on {worker.address}, through {head.address}:6390, head {head.address}, True"]
    assert "`ray stop` is not run" in run.output
    assert (head.home / "order").read_text() == "host\ncommon\nhead\n"
    assert (worker.home / "order").read_text() == f"host\ncommon\nworker of {head.address}\n"
    assert not head.processes("--autoscaling-config")

    controller.playbook("down", muster_file=file).ok()
    assert not head.processes("raylet")
    assert not worker.processes("raylet")


def test_a_skypilot_task_on_two_nodes(cloud, controller):
    controller.write("task/six.txt", "6")
    file = controller.write("task/multiply.yaml", SKYPILOT_TASK)

    run = controller.playbook("launch", muster_file=file, env={"TOKEN": "hunter2"}, **QUICK).ok()
    (cluster,) = run.result["clusters"]
    assert cluster["name"] == "multiply"
    assert answers(run) == [
        f"{rank}/2 at {node['internal_ip']} has 0 GPUs, 42 and 7 letters" for rank, node in enumerate(cluster["nodes"])
    ]
    assert "resources.disk_tier" in run.output
    assert "hunter2" not in run.output

    controller.playbook("down", muster_file=file).ok()
    assert cloud.leftovers() == []
