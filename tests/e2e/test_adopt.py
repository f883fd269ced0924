"""A cluster that the real `ray up` made is taken over."""

import pytest

from tests.cloud import ray_launcher
from tests.cloud.waiting import wait_until

pytestmark = pytest.mark.hosts

BY_NAME = {"muster_name": "legacy", "muster_provider": "aws"}
SMALL = {"muster_ray": {"dashboard": False, "object_store_gb": 0.1}}
COUNT_NODES = "python -c \"import ray; ray.init(); print(sum(node['Alive'] for node in ray.nodes()), 'nodes alive')\""


@pytest.fixture
def hosts(cloud, controller):
    """The head and its worker, which the autoscaler launched."""
    ray_launcher.add_instance_profile(cloud.aws, ray_launcher.INSTANCE_PROFILE)
    # Without that file, a Ray head asks the link-local metadata address which cloud it is on.
    cloud.fleet.on_first_boot = "echo '{}' > /etc/skel/ray_bootstrap_config.yaml"
    theirs = ray_launcher.cluster_file(cloud, "legacy", 2, "m6i.large", options="--object-store-memory=100000000")
    file = controller.write("legacy.yaml", theirs)
    controller.run("ray", "up", "--yes", file, env=ray_launcher.environ(controller)).ok()
    head = cloud.host(cloud.aws.instances()[0].id)
    [worker] = wait_until(
        lambda: cloud.aws.instances(tags={"ray-node-type": "worker", "ray-node-status": "up-to-date"}),
        "the autoscaler to set up its worker",
        timeout=400,
        detail=lambda: head.run("tail -n 40 /tmp/ray/session_latest/logs/monitor.*"),
    )
    head.run("echo kept > ~/results")
    return head, cloud.host(worker.id)


def autoscalers(host):
    return [line for line in host.processes("monitor.py").values() if "--autoscaling-config" in line]


def their_processes(hosts):
    return [line for host in hosts for line in host.processes("/home/ubuntu/venv/").values()]


def test_it_is_found_adopted_used_and_deleted(cloud, controller, hosts):
    a_launch_under_its_name_points_to_adopt_and_makes_no_twin(cloud, controller)
    check_mode_shows_it_and_leaves_it_to_ray(cloud, controller, hosts)
    it_is_adopted_with_its_instances_and_disks_and_without_their_processes(cloud, controller, hosts)
    it_runs_a_job_for_a_machine_that_has_our_key_and_not_rays(cloud, controller)
    down_deletes_it_and_keeps_what_ray_shares_between_clusters(cloud, controller)


def a_launch_under_its_name_points_to_adopt_and_makes_no_twin(cloud, controller):
    controller.playbook("launch", muster_spec={"name": "legacy", "provider": "aws"}).failed("adopt")
    assert len(cloud.aws.instances()) == 2


def check_mode_shows_it_and_leaves_it_to_ray(cloud, controller, hosts):
    run = controller.playbook("adopt", "--check", **BY_NAME).ok()
    assert all(instance.id in run.output for instance in cloud.aws.instances())
    assert len(cloud.aws.instances(tags={"ray-cluster-name": "legacy"})) == 2
    assert autoscalers(hosts[0])


def it_is_adopted_with_its_instances_and_disks_and_without_their_processes(cloud, controller, hosts):
    before = [instance.id for instance in cloud.aws.instances()]
    assert their_processes(hosts)

    [cluster] = controller.playbook("adopt", **BY_NAME, **SMALL).ok().result["clusters"]

    assert cluster["status"] == "up"
    assert [node["id"] for node in cluster["nodes"]] == before == [instance.id for instance in cloud.aws.instances()]
    assert autoscalers(hosts[0]) == their_processes(hosts) == []
    assert cloud.aws.instances(tags={"ray-cluster-name": "legacy"}) == []


def it_runs_a_job_for_a_machine_that_has_our_key_and_not_rays(cloud, controller):
    key = {"private_key_file": controller.home / ".local/state/muster/ssh/id_ed25519"}
    job = f"cat ~/results; {COUNT_NODES}"
    run = cloud.controller().playbook("exec", **BY_NAME, muster_ssh=key, muster_run=job).ok()
    assert "kept" in run.output
    assert "2 nodes alive" in run.output


def down_deletes_it_and_keeps_what_ray_shares_between_clusters(cloud, controller):
    controller.playbook("down", muster_name="legacy").ok()
    key_pair, group = cloud.leftovers()
    assert key_pair.startswith("key pair ray-autoscaler")
    assert group.startswith("SecurityGroup") and "ray-autoscaler-legacy" in group
