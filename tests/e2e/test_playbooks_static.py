"""The playbooks on hosts that no cloud knows, for a user without sudo."""

from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.cloud.controller import REPOSITORY
from tests.shared_clusters import Shared

pytestmark = [pytest.mark.hosts, pytest.mark.cores("newest")]

# `ray status` shows what Ray's monitor saw at its last look, which may be seconds old.
COUNT_NODES = """
for attempt in $(seq 60); do ray status > status 2>&1; test "$(grep -c node_ status)" = 3 && break; sleep 1; done
echo "$(grep -c node_ status) nodes"; grep CPU status
"""


@contextmanager
def new_hosts(cloud, count):
    hosts = cloud.add_hosts(count, user="dev", sudo=False)
    try:
        yield hosts
    finally:
        for host in hosts:
            host.destroy()


class Lab:
    """A cluster of three hosts that is up, and the control machine that launched it."""

    def __init__(self, machine, hosts):
        self.machine, self.hosts = machine, hosts
        self.spec = {
            "name": "lab",
            "provider": "static",
            "hosts": [host.address for host in hosts],
            "ssh": {"user": "dev", "private_key_file": str(hosts[0].key_file)},
            "ray": {"dashboard": False},
        }
        machine.write("project/version", "one")
        first = {**self.spec, "workdir": "project", "run": COUNT_NODES}
        self.launched = machine.playbook("launch", muster_spec=first).ok()


@pytest.fixture(scope="module")
def shared(cloud):
    @contextmanager
    def launch():
        with new_hosts(cloud, 3) as hosts, closing(cloud.controller()) as machine:
            yield Lab(machine, hosts)

    with closing(Shared(launch)) as cluster:
        yield cluster


@pytest.fixture
def lab(shared, request):
    yield from shared.lend(request)


@pytest.fixture
def add_hosts(cloud):
    """Makes hosts on which nothing of ours has run, for one test."""
    with ExitStack() as cleanup:
        yield lambda count: cleanup.enter_context(new_hosts(cloud, count))


def ray_pids(hosts):
    return [sorted(host.processes("raylet")) for host in hosts]


def is_clean(host):
    return not host.processes("ray") and not host.processes("skylet") and not (host.home / ".muster/node").exists()


def test_ray_has_all_three_with_their_resources(lab):
    launched, hosts = lab.launched, lab.hosts
    assert "\n3 nodes\n" in launched.output
    assert f"/{3 * int(hosts[0].run('nproc'))}.0 CPU" in launched.output


def test_a_changed_workdir_restarts_no_ray(lab):
    controller, spec, hosts = lab.machine, lab.spec, lab.hosts
    before = ray_pids(hosts)
    controller.write("project/version", "the second")
    assert controller.playbook("launch", muster_spec={**spec, "workdir": "project"}).ok().changed
    assert [host.run("cat workdir/version") for host in hosts] == ["the second"] * 3
    assert all(before) and ray_pids(hosts) == before


def test_a_host_of_another_cluster_is_refused_by_name(lab):
    controller, spec, hosts = lab.machine, lab.spec, lab.hosts
    other = {**spec, "name": "other", "hosts": [hosts[1].address]}
    controller.playbook("launch", muster_spec=other).failed(f"{hosts[1].address} is in the cluster lab")
    controller.playbook("down", muster_spec=other).ok()
    assert hosts[1].processes("raylet")


@pytest.mark.slow
@pytest.mark.ends_cluster
def test_removing_and_adding_a_host_leaves_the_others_running(cloud, lab):
    spec, hosts = lab.spec, lab.hosts
    second, kept = cloud.controller(), [hosts[0], hosts[2]]
    before, fewer = ray_pids(kept), {**spec, "hosts": [host.address for host in kept]}
    second.playbook("launch", muster_spec=fewer).failed("muster_force=shrink")
    second.playbook("launch", muster_spec=fewer, muster_force="shrink").ok()
    assert is_clean(hosts[1])
    assert "\n3 nodes\n" in second.playbook("launch", muster_spec=spec, muster_run=COUNT_NODES).ok().output
    assert ray_pids(kept) == before


@pytest.mark.slow
def test_stop_ends_our_processes_and_start_brings_them_back(lab):
    controller, hosts = lab.machine, lab.hosts
    assert controller.playbook("stop", muster_name="lab").ok().result["clusters"][0]["status"] == "stopped"
    assert ray_pids(hosts) == [[], [], []]
    assert controller.playbook("start", muster_name="lab").ok().result["clusters"][0]["status"] == "up"
    assert all(ray_pids(hosts))


@pytest.mark.ends_cluster
@pytest.mark.slow
def test_down_from_an_empty_home_names_what_it_cannot_reach_and_keeps_the_users_files(cloud, lab):
    spec, hosts = lab.spec, lab.hosts
    second, only_the_head = cloud.controller(), {**spec, "hosts": [hosts[0].address]}
    hosts[2].stop()
    run = second.playbook("down", muster_spec=only_the_head).failed(hosts[2].address)
    assert run.result["clusters"][0]["status"] == "degraded"
    assert is_clean(hosts[1])
    hosts[2].start()
    second.playbook("down", muster_spec=only_the_head).ok()
    assert all(map(is_clean, hosts))
    assert hosts[0].run("cat workdir/version") == (lab.machine.cwd / "project/version").read_text()
    assert second.playbook("status", muster_spec=spec).ok().result["clusters"][0]["status"] == "absent"


@pytest.mark.slow
def test_a_users_inventory_supplies_the_hosts_and_is_left_as_it_was(controller, add_hosts):
    hosts = add_hosts(3)
    boxes = {f"gpu{number}": {"ansible_host": host.address} for number, host in enumerate(hosts)}
    groups = {"boxes": {"hosts": boxes}, "workers": {"hosts": {"web1": {}}}, "rack": {"hosts": {"web2": {}}}}
    inventory = controller.write("site/hosts.yml", {"all": {"children": groups}})
    settings = {
        "ansible_ssh_user": "dev",
        "ansible_become": True,
        "cluster_name": "theirs",
        "ansible_ssh_private_key_file": str(hosts[0].key_file),
        "ansible_ssh_common_args": "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
    }
    controller.write("site/group_vars/all.yml", settings)
    spec = {
        "name": "rack",
        "provider": "static",
        "hosts": {"head": "boxes[0]", "workers": "boxes"},
        "ray": {"dashboard": False},
    }
    untouched = [
        "groups.workers == ['web1']",
        "groups.rack == ['web2']",
        "groups.muster_rack_workers | sort == ['gpu1', 'gpu2']",
        "hostvars.gpu1.cluster_name == 'theirs'",
        "hostvars.gpu1.ansible_become",
    ]
    then = {"hosts": "localhost", "gather_facts": False, "tasks": [{"assert": {"that": untouched}}]}
    mine = controller.write("mine.yml", [{"import_playbook": "muster.cluster.launch"}, then])
    run = controller.playbook(mine, "-i", inventory, muster_spec=spec, muster_run=f"whoami; {COUNT_NODES}").ok()
    assert "\ndev\n3 nodes\n" in run.output
    assert "web" not in run.output.partition("PLAY RECAP")[2]
    assert (
        controller.playbook("status", "-i", inventory, muster_name="rack").ok().result["clusters"][0]["status"] == "up"
    )
    controller.playbook("down", "-i", inventory, muster_name="rack").ok()
    assert all(map(is_clean, hosts))


@pytest.mark.slow
def test_the_ray_roles_work_alone_on_an_inventory(controller, add_hosts):
    hosts = add_hosts(2)
    connection = {
        "ansible_user": "dev",
        "ansible_ssh_private_key_file": str(hosts[0].key_file),
        "ansible_ssh_common_args": "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
    }
    groups = {
        "ray_head": {"hosts": {"a": {"ansible_host": hosts[0].address}}},
        "ray_workers": {"hosts": {"b": {"ansible_host": hosts[1].address}}},
    }
    inventory = controller.write("plain/hosts.yml", {"all": {"vars": connection, "children": groups}})
    run = controller.playbook(str(REPOSITORY / "examples/composition/roles_alone.yml"), "-v", "-i", inventory).ok()
    assert "2 nodes" in run.output
