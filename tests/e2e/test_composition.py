"""The playbooks under examples/composition, from inside a user's own Ansible repository."""

import json
from contextlib import closing, contextmanager

import pytest

from tests.cloud.controller import REPOSITORY
from tests.shared_clusters import Shared

pytestmark = [pytest.mark.ray, pytest.mark.cores("oldest")]

EXAMPLES = REPOSITORY / "examples/composition"


@pytest.fixture(scope="module")
def run_example(local_controller):
    """Their inventory lists localhost, and sets what would redirect any host that let it."""
    inventory = local_controller.write("site/hosts.ini", "localhost\n[workers]\nweb1\n[pipeline]\nweb2\n")
    settings = {"ansible_ssh_user": "nobody", "ansible_ssh_host": "192.0.2.9", "cluster_name": "theirs"}
    local_controller.write("site/group_vars/all.yml", settings)
    return lambda name, *arguments, **options: local_controller.playbook(
        str(EXAMPLES / name), "-i", inventory, *arguments, **options
    )


def homes(controller, cluster):
    return list(controller.home.glob(f".local/state/muster/local/{cluster}/*/home"))


@pytest.fixture(scope="module")
def shared(local_controller, run_example):
    @contextmanager
    def launch():
        try:
            yield run_example("then_my_play.yml", "--limit", "localhost,muster_pipeline").ok()
        finally:
            local_controller.playbook("down", muster_name="pipeline").ok()

    with closing(Shared(launch)) as cluster:
        yield cluster


@pytest.fixture
def pipeline(shared, request):
    """The run that launched the cluster of that name."""
    yield from shared.lend(request)


def test_pre_roles_and_a_later_play_run_on_the_nodes(local_controller, pipeline):
    roles = {
        (home / "role.txt").read_text(): (home / "note.txt").exists() for home in homes(local_controller, "pipeline")
    }
    assert roles == {"head\n": False, "worker\n": True}
    assert pipeline.output.index("Record the node's role") < pipeline.output.index("Start installing packages")
    assert "The group workers holds your host web1" in pipeline.output


def test_connect_only_adds_the_hosts(local_controller, pipeline):
    then = {"hosts": "workers", "gather_facts": False, "tasks": [{"debug": {"msg": "I am {{ muster_host.name }}"}}]}
    mine = local_controller.write("mine.yml", [{"import_playbook": "muster.cluster.connect"}, then])
    run = local_controller.playbook(mine, muster_name="pipeline").ok()
    assert ("I am pipeline-worker-1" in run.output, run.changed) == (True, 0)


@pytest.mark.ends_cluster
@pytest.mark.slow
def test_a_failing_pre_role_fails_the_launch_with_a_result(local_controller, pipeline):
    local_controller.write("roles/broken/tasks/main.yml", [{"name": "Load the driver", "fail": {"msg": "no GPU"}}])
    run = local_controller.playbook(
        "launch", muster_name="pipeline", muster_pre_roles=[local_controller.cwd / "roles/broken"]
    )
    run.failed()
    assert "pipeline-head: the task `Load the driver` failed: no GPU" in run.result["error"]


@pytest.mark.slow
def test_two_clusters_run_side_by_side_and_both_are_published(local_controller, run_example):
    run = run_example("two_clusters.yml", env={"ANSIBLE_SHOW_CUSTOM_STATS": "1"}).ok()
    stats = json.loads(run.output.partition("RUN: ")[2].strip())["muster_results"]
    assert {name: (result["clusters"][0]["status"], result["jobs"][0]["status"]) for name, result in stats.items()} == {
        "blue": ("up", "succeeded"),
        "green": ("up", "succeeded"),
    }
    for name in stats:
        assert run.output.count(f"\nthis is {name}\n") == 1
        assert f"{name} has its head at" in run.output
        local_controller.playbook("down", muster_name=name).ok()


def test_the_modules_work_alone(local_controller):
    run = local_controller.playbook(str(EXAMPLES / "modules_alone.yml")).ok()
    assert "plain has plain-head and plain-worker-1" in run.output
    assert not homes(local_controller, "plain")


@pytest.mark.slow
def test_the_provision_role_gives_bare_nodes(local_controller):
    role = {"role": "muster.cluster.provision", "provision_spec": {"name": "bare", "nodes": 2}}
    plays = [
        {"hosts": "localhost", "gather_facts": False, "roles": [role]},
        {"hosts": "muster_bare", "gather_facts": False, "tasks": [{"ping": {}}]},
    ]
    run = local_controller.playbook(local_controller.write("bare.yml", plays)).ok()
    assert "ok: [bare-worker-1]" in run.output
    assert [(home / ".muster").exists() for home in homes(local_controller, "bare")] == [False, False]
