"""Jobs on two hosts, in containers whose user is not the login user, with outputs that go to a bucket."""

from contextlib import closing, contextmanager

import pytest
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.client import NodeClient

from tests.cloud.waiting import wait_until
from tests.job_nodes import Queue
from tests.shared_clusters import Shared

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

STUBBORN = """
cp /bin/sleep /tmp/stubborn
(trap "" TERM; env -i setsid /tmp/stubborn 600 &)
echo "ready $(id -un) $TOKEN"
sleep 600
"""


@contextmanager
def launched(cloud, controller):
    cloud.reset()
    cloud.aws.client("s3").create_bucket(Bucket="results")
    cloud.fleet.docker = True
    registry = cloud.registry
    spec = {
        "name": "boxed",
        "provider": "aws",
        "nodes": 2,
        "docker": {
            "image": registry.add_image("jobs:1", user="app"),
            "login": {"username": registry.username, "password_env": "PASSWORD"},
        },
        "secrets": ["TOKEN"],
        "outputs": {"s3://results/run": "last"},
        "ray": {"dashboard": False, "object_store_gb": 0.1},
    }
    launch = controller.playbook("launch", muster_spec=spec, env={"PASSWORD": registry.password, "TOKEN": "t"}).ok()
    yield [cloud.host(node["id"]) for node in launch.result["clusters"][0]["nodes"]]


@pytest.fixture(scope="module")
def shared(cloud, controller):
    with closing(Shared(lambda: launched(cloud, controller))) as made:
        yield made


@pytest.fixture
def hosts(shared, request):
    yield from shared.lend(request)


@pytest.fixture
def queue(hosts) -> Queue:
    return Queue(
        NodeClient(
            "head", lambda line, stdin, timeout: run_process(hosts[0].command(line), stdin=stdin, timeout=timeout)
        )
    )


def objects(cloud, prefix: str) -> dict[str, bytes]:
    s3 = cloud.aws.client("s3")
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket="results", Prefix=prefix).get("Contents", [])]
    return {key.removeprefix(prefix): s3.get_object(Bucket="results", Key=key)["Body"].read() for key in keys}


@pytest.mark.parametrize("nodes", [1, 2])
def test_cancel_ends_a_stubborn_grandchild_in_every_container(hosts, queue: Queue, nodes: int) -> None:
    job = queue.submit(STUBBORN, nodes=2, job={"nodes": nodes})
    queue.await_line(job.id, *(f"(rank {rank}) " * (nodes > 1) + "ready app t" for rank in range(nodes)))
    wait_until(lambda: all(host.processes("/tmp/stubborn") for host in hosts[:nodes]), "the grandchildren")
    assert queue.cancel(job.id).status == "cancelled"
    assert not any(host.processes("/tmp/stubborn") for host in hosts)


def test_the_nodes_upload_outputs_when_a_job_ends(cloud, queue: Queue) -> None:
    run = "mkdir /tmp/each; echo $MUSTER_NODE_RANK > /tmp/each/rank; test $MUSTER_NODE_RANK = 0 || echo w > model"
    outputs = {"s3://results/run/each": "/tmp/each", "s3://results/run/one": "model"}
    job, lines = queue.run(run, nodes=2, job={"nodes": "all"}, outputs=outputs)
    assert (job.status, job.outputs_saved) == ("succeeded", True), lines
    assert objects(cloud, "run/") == {
        "each/boxed-head/rank": b"0\n",
        "each/boxed-worker-1/rank": b"1\n",
        "one/model": b"w\n",
    }


@pytest.mark.ends_cluster
def test_outputs_are_uploaded_before_an_autodown(cloud, controller, queue: Queue) -> None:
    queue.run("test $MUSTER_NODE_RANK = 0 || echo words > last", nodes=2, job={"nodes": "all"})
    controller.playbook("autostop", muster_name="boxed", muster_autostop={"idle": "5s", "down": True}).ok()
    wait_until(lambda: not cloud.aws.instances(), "the cluster to delete itself", 300)
    assert objects(cloud, "run/last") == {"": b"words\n"}
