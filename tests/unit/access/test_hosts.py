import shlex
import shutil
from dataclasses import replace

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._clusters.clusters import Clusters
from ansible_collections.muster.cluster.plugins.module_utils._clusters.hosts import hosts_of
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, Connection, Node
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.module_utils._transport.registry import transport_for
from ansible_collections.muster.cluster.plugins.module_utils._transport.ssh.config import config_path
from ansible_collections.muster.cluster.plugins.module_utils._transport.ssh.route import target_of

PIN = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGb"


def cluster(name="my-run", **connection):
    head = Node(f"i-{name}0", name, "head", 0, "running", internal_ip="10.0.0.4", external_ip="198.18.0.4")
    worker = replace(head, id=f"i-{name}1", group="gpu", index=1, state="stopped", external_ip=None)
    nodes = (replace(head, host_key=PIN), worker)
    return ClusterInfo(name, "aws", "degraded", "us-east-1", nodes=nodes, connection=Connection("ubuntu", **connection))


def reached(found, context, **keys):
    return transport_for("aws", context).reach(parse_spec({"name": found.name, "provider": "aws", **keys}), found)


def settings(context, *arguments):
    """What the real ssh makes of them."""
    done = context.run(["ssh", "-G", *arguments])
    assert done.returncode == 0, done.error_text
    return dict(line.split(" ", 1) for line in done.stdout.decode().splitlines())


def settings_of_head(found, context):
    return settings(context, *target_of(found, found.head, context).command(context, "true")[1:])


def test_names_and_groups(context):
    head, worker = hosts_of([cluster()], context)
    across = {"muster_my_run", "muster_provider_aws", "muster_region_us_east_1"}
    assert (head.name, worker.name) == ("my-run-head", "my-run-gpu-1")
    assert set(head.groups) == across | {"muster_my_run_head", "head", "muster_state_running"}
    own = {"muster_my_run_workers", "muster_my_run_group_gpu", "workers", "muster_state_stopped"}
    assert set(worker.groups) == across | own


def test_a_host_of_the_users_inventory_keeps_its_name_and_connection(context):
    found = cluster()
    found = replace(found, provider="static", nodes=(replace(found.head, inventory_host="gpu01"),))
    (host,) = hosts_of([found], context)
    assert (host.name, host.ours, list(host.variables)) == ("gpu01", False, ["muster_host"])


def test_two_nodes_with_one_name_are_an_error(context):
    with pytest.raises(MusterError, match=r"2 nodes would be the host my-run-head: .* on aws .* on scp"):
        hosts_of([cluster(), replace(cluster(), provider="scp")], context)


def test_a_group_that_two_clusters_share_is_warned_of(context, warnings):
    hosts_of([cluster("a"), cluster("a-workers")], context)
    assert len(warnings) == 1
    assert "muster_a_workers holds cluster a-workers and other hosts" in warnings[0]


def test_checking_stays_on_where_awx_turns_it_off(context):
    found = reached(cluster(), context)
    variables = hosts_of([found], context)[0].variables
    as_ansible = [*shlex.split(variables["ansible_ssh_args"]), "-o", "StrictHostKeyChecking=no", "198.18.0.4"]
    used = settings(context, *as_ansible)
    assert (used["stricthostkeychecking"], used["hostkeyalias"]) == ("true", "i-my-run0")
    assert used["controlpath"] == settings_of_head(found, context)["controlpath"]
    with open(used["userknownhostsfile"]) as known_hosts:
        assert known_hosts.read() == f"i-my-run0 {PIN}\n"


@pytest.mark.parametrize(
    ("keys", "address"),
    [
        ({}, "198.18.0.4"),
        ({"ssh": {"internal_ips": True}}, "10.0.0.4"),
        ({"ssh": {"jump": "me@bastion"}}, "10.0.0.4"),
        ({"ssh": {"proxy_command": "nc %h %p"}}, "10.0.0.4"),
        ({"aws": {"ssm": True}}, "i-my-run0"),
    ],
)
def test_the_generated_config_and_our_commands_agree(context, keys, address):
    found = reached(cluster(), context, **keys)
    ours = settings_of_head(found, context)
    configured = settings(context, "-F", str(config_path(found, context)), "my-run-head")
    assert ours["hostname"] == address
    for key in ("hostname", "user", "proxycommand", "hostkeyalias", "userknownhostsfile", "stricthostkeychecking"):
        assert configured.get(key) == ours.get(key)


def test_session_manager_gets_the_region_and_profile(context):
    found = reached(cluster(tunnel=True), context, aws={"profile": "ml"})
    assert settings_of_head(found, context)["proxycommand"] == (
        "aws ssm start-session --region us-east-1 --profile ml --target %h "
        "--document-name AWS-StartSSHSession --parameters portNumber=%p"
    )


def test_no_command_or_key_path_is_taken_from_a_tag(context, warnings):
    found = reached(cluster(needs_proxy_command=True, proxy_command="nc %h %p", private_key_file="/elsewhere"), context)
    assert (found.connection.proxy_command, found.connection.private_key_file) == (None, None)
    assert "give ssh.proxy_command" in warnings[0]


@pytest.mark.parametrize("kept", [{"jump": "two words"}, {"jump": "-v"}, {"user": "two\nlines"}, {"port": "ssh"}])
def test_a_malformed_connection_tag_is_ignored_so_that_down_still_works(context, warnings, kept):
    found = cluster()
    found = reached(replace(found, connection=replace(found.connection, **kept)), context)
    assert found.connection == Connection(port=22)
    assert "settings stored for my-run are ignored" in warnings[0]


@pytest.mark.parametrize(
    ("keys", "programs", "message"),
    [
        ({"ssh": {"jump": "me@bastion:ssh"}}, ["ssh"], r"ssh\.jump"),
        ({}, [], "Install the OpenSSH client"),
        ({"aws": {"ssm": True}}, ["ssh"], "install the AWS CLI"),
    ],
)
def test_a_route_that_cannot_work_is_refused_before_any_call(aws, context, tmp_path, keys, programs, message):
    for program in programs:
        (tmp_path / program).symlink_to(shutil.which(program))
    clusters = Clusters(replace(context, environ={"PATH": str(tmp_path)}))
    with pytest.raises(MusterError, match=message):
        clusters.launch(parse_spec({"name": "train", "provider": "aws", **keys}))
    assert not aws.calls
