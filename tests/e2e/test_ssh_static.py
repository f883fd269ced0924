"""Waiting for SSH, and the ways in, on real hosts that no cloud knows."""

import json
import shlex
import threading
from dataclasses import replace

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._clusters.clusters import Clusters
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.module_utils._transport.interface import LoginError
from ansible_collections.muster.cluster.plugins.module_utils._transport.ssh.route import target_of
from ansible_collections.muster.cluster.plugins.module_utils._transport.ssh.transport import SshTransport
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

from tests.cloud.controller import REPOSITORY
from tests.ssh_keys import make_key, public_key
from tests.unit.access.channels import run_on

pytestmark = pytest.mark.hosts


@pytest.fixture(scope="module")
def outer(cloud):
    return cloud.add_host(sudo=False)


@pytest.fixture(scope="module")
def hidden(cloud):
    return cloud.add_host(reachable=False)


@pytest.fixture
def context(tmp_path):
    """Deeper than a socket's path may be, and with the characters that ssh treats specially."""
    return Context(run_process, state_dir=tmp_path / ("deep " * 24) / "100%")


def spec_of(*hosts, name="lab", **ssh):
    login = {"user": hosts[0].user, "private_key_file": str(hosts[0].key_file), **ssh}
    return parse_spec({"name": name, "provider": "static", "hosts": [host.address for host in hosts], "ssh": login})


def host_names(cluster, context):
    return [run_on(cluster, node, context, "hostname").stdout.decode().strip() for node in cluster.nodes]


def failure(spec, context, timeout=None):
    clusters = Clusters(context)
    with pytest.raises(LoginError) as raised:
        clusters.wait(spec, clusters.find(spec), timeout=timeout)
    return raised.value


def test_long_names_and_a_deep_home_leave_a_shared_connection(outer, context):
    cluster = Clusters(context).launch(spec_of(outer, name="n" * 60)).cluster
    assert target_of(cluster, cluster.head, context).control_path.is_socket()
    assert host_names(cluster, context) == [outer.name]


def test_a_channel_tells_no_answer_from_a_command_that_failed(outer, context):
    cluster = Clusters(context).find(spec_of(outer))
    failed = run_on(cluster, cluster.head, context, "exit 3")
    assert (failed.returncode, failed.no_answer) == (3, False)
    closed = Clusters(context).find(spec_of(outer, port=2222))
    assert run_on(closed, closed.head, context, "true").no_answer


def test_refused_and_timed_out_are_told_apart(outer, hidden, context):
    error = failure(spec_of(outer, hidden, port=2222), context, timeout=1)
    assert error.verdicts == {"lab-head": "refused", "lab-worker-1": "timed out"}
    assert f"lab-worker-1 (ubuntu@{hidden.address} port 2222): timed out" in str(error)
    assert "ssh.internal_ips, ssh.jump" in str(error)


@pytest.mark.parametrize("wrong", ["user", "private_key_file"])
def test_a_rejected_login_fails_early_with_a_command_that_shows_the_same(outer, context, tmp_path, wrong):
    values = {"user": "nobody", "private_key_file": str(make_key(tmp_path / "other"))}
    error = failure(spec_of(outer, **{wrong: values[wrong]}), context, timeout=3000)
    assert error.verdicts == {"lab-head": "denied"}
    assert not list(context.state_dir.rglob("host_keys/*"))
    pasted = str(error).rpartition("Try it: ")[2].replace("ssh ", "ssh -o BatchMode=yes ", 1)
    assert "Permission denied" in context.run(["sh", "-c", pasted]).error_text


def test_it_waits_through_a_boot_and_a_key_that_comes_late(cloud, context, tmp_path):
    host, key = cloud.add_host(), make_key(tmp_path / "late")
    host.stop()
    rejected = threading.Event()

    def run_and_then_add_the_key(argv, **options):
        done = run_process(argv, **options)
        if "Permission denied" in done.error_text and not rejected.is_set():
            host.run("cat >>.ssh/authorized_keys", stdin=public_key(key) + "\n")
            rejected.set()
        return done

    spec = spec_of(host, private_key_file=str(key))
    clusters = Clusters(replace(context, run=run_and_then_add_the_key, sleep=lambda _seconds: host.start()))
    cluster = clusters.wait(spec, clusters.find(spec), started=[host.address])
    assert rejected.is_set()
    assert host_names(cluster, context) == [host.name]


def test_the_controller_reaches_only_the_head_and_jumps_through_it(outer, hidden, context):
    cluster = Clusters(context).launch(spec_of(outer, hidden, jump=f"ubuntu@{outer.address}")).cluster
    assert host_names(cluster, context) == [outer.name, hidden.name]
    pasted = SshTransport(context).login_command(cluster, cluster.workers[0], "hostname")
    assert context.run(["sh", "-c", pasted]).stdout.decode().strip() == hidden.name


def test_two_jump_hosts_in_a_row(outer, hidden, context):
    hops = f"ubuntu@{outer.address},ubuntu@{outer.address}:22"
    assert host_names(Clusters(context).launch(spec_of(hidden, jump=hops)).cluster, context) == [hidden.name]


def test_failures_behind_a_jump_host_name_their_cause(outer, hidden, context):
    refused = failure(spec_of(hidden, jump=f"ubuntu@{outer.address}", port=2222), context, timeout=1)
    assert refused.verdicts == {"lab-head": "refused"}
    assert f"through {outer.address}" in str(refused)
    denied = failure(spec_of(hidden, jump=f"nobody@{outer.address}"), context, timeout=3000)
    assert f"nobody@{outer.address}: Permission denied" in str(denied)


def test_a_proxy_command_works_and_a_missing_one_fails_at_once(outer, hidden, context):
    proxy = shlex.join(outer.ssh_command("", "-W", "%h:%p")[:-1])
    assert host_names(Clusters(context).launch(spec_of(hidden, proxy_command=proxy)).cluster, context) == [hidden.name]
    error = failure(spec_of(hidden, proxy_command="not-installed %h"), context, timeout=3000)
    assert error.verdicts == {"lab-head": "cannot run"}


def test_authorized_keys_are_added_and_taken_back_and_the_users_own_stay(outer, context, tmp_path):
    file, (ann, bob) = outer.home / ".ssh/authorized_keys", (make_key(tmp_path / name) for name in ("ann", "bob"))
    before = file.read_text().split()

    def launch(key):
        return Clusters(context).launch(spec_of(outer, authorized_keys=[public_key(key)])).changed

    assert [launch(ann), launch(ann)] == [True, False]
    Clusters(context).launch(spec_of(outer, private_key_file=str(ann)))
    assert launch(bob)
    assert file.read_text().split() == [*before, *public_key(bob).split(), "muster-authorized"]


def test_the_module_waits_and_the_inventory_reaches_the_hosts(cloud, outer, hidden):
    controller = cloud.controller()
    ssh = {"user": "ubuntu", "private_key_file": str(outer.key_file), "jump": f"ubuntu@{outer.address}"}
    hosts = [outer.address, hidden.address]
    tasks = [
        {"muster.cluster.wait_for_ssh": {"hosts": hosts, "ssh": ssh}, "register": "waited"},
        {"assert": {"that": f"waited.ready == {json.dumps(hosts)} and waited is not changed"}},
        {"muster.cluster.cluster": {"name": "lab", "provider": "static", "spec": {"hosts": hosts, "ssh": ssh}}},
    ]
    controller.playbook(
        controller.write("play.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}])
    ).ok()
    run = controller.run("ansible", "-i", REPOSITORY / "inventory/static.muster.yml", "workers", "-a", "hostname")
    assert hidden.name in run.ok().output
