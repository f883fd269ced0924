import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._base.files import write_atomically
from ansible_collections.muster.cluster.plugins.module_utils._base.parallel import in_parallel
from ansible_collections.muster.cluster.plugins.module_utils._clusters.clusters import Clusters
from ansible_collections.muster.cluster.plugins.module_utils._providers.local.provider import LocalProvider
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.module_utils._transport.registry import transport_for

from tests.unit.access.channels import run_on

STORED = (Path(__file__).parents[2] / "fixtures" / "formats" / "local-node-1.json").read_text()
ONE = parse_spec({"name": "one"})
TWO = parse_spec({"name": "two", "nodes": 2})


@pytest.fixture
def clusters(context, tmp_path):
    yield Clusters(context)
    shutil.rmtree(tmp_path, ignore_errors=True)  # Which gives the ports back.


def add_hook(node, script):
    write_atomically(Path(node.sandbox.home, ".muster/node/shutdown"), f"#!/bin/sh\n{script}\n", 0o700)


def test_a_command_runs_in_the_nodes_own_home(clusters, context, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "the-users-own:6379")
    cluster = clusters.launch(TWO).cluster
    for node in cluster.nodes:
        done = run_on(cluster, node, context, 'echo ~ "$PWD" $RAY_ADDRESS; cat ray_bootstrap*')
        assert done.stdout.decode().split() == [node.sandbox.home, node.sandbox.home, "{}"]


def test_local_nodes_are_called_that(clusters, context):
    said = []
    assert clusters.plan(TWO).actions == ("Create 2 local nodes",)
    Clusters(replace(context, progress=said.append)).launch(ONE)
    assert said[0] == "Starting 1 local node"


def test_rival_launches_take_turns(clusters, context):
    records = in_parallel(lambda _: Clusters(context).launch(TWO), range(4))
    assert sorted(len(record.created) for record in records) == [0, 0, 0, 2]
    assert all(record.cluster.nodes == clusters.find(TWO).nodes and not record.removed for record in records)


def test_a_launch_whose_node_is_deleted_meanwhile_fails_at_once(clusters, monkeypatch):
    run_instances = LocalProvider.run_instances

    def lose(provider, config, batch):
        nodes = run_instances(provider, config, batch)
        provider.terminate_instances(None, nodes)
        return nodes

    monkeypatch.setattr(LocalProvider, "run_instances", lose)
    with pytest.raises(MusterError, match=r"one was deleted meanwhile$"):
        clusters.launch(ONE)


def test_a_node_keeps_this_machines_package_index(clusters, context, tmp_path, monkeypatch):
    write_atomically(tmp_path / "my home/.config/uv/uv.toml", "")
    monkeypatch.setenv("HOME", str(tmp_path / "my home"))
    monkeypatch.delenv("UV_CONFIG_FILE", raising=False)
    cluster = clusters.launch(ONE).cluster
    done = run_on(cluster, cluster.head, context, 'printf %s "$UV_CONFIG_FILE"')
    assert done.stdout.decode() == str(tmp_path / "my home/.config/uv/uv.toml")


def test_nodes_of_every_cluster_and_state_folder_have_their_own_ports(clusters, context, tmp_path):
    launches = [(replace(context, state_dir=tmp_path / folder), spec) for folder in "ab" for spec in (ONE, TWO)]
    records = in_parallel(lambda launch: Clusters(launch[0]).launch(launch[1]), launches)
    nodes = [node for record in records for node in record.cluster.nodes]
    ports = [node.sandbox.first_port + offset for node in nodes for offset in range(node.sandbox.port_count)]
    assert len(set(ports)) == len(ports) >= 6 * 300
    assert min(ports) > 19999 and max(ports) < 32768
    assert len({node.internal_ip for node in nodes}) == len({node.sandbox.socket_dir for node in nodes}) == 6
    assert max(len(node.sandbox.socket_dir) for node in nodes) <= 35


def test_a_resumed_node_moves_away_from_a_port_that_was_taken_meanwhile(clusters):
    first = clusters.launch(ONE).cluster.head.sandbox.first_port
    clusters.stop(ONE)
    with socket.create_server(("127.0.0.1", first + 7)):
        assert clusters.resume(ONE).cluster.head.sandbox.first_port != first


def test_a_launch_repairs_what_a_reboot_removed(clusters):
    sandbox = clusters.launch(ONE).cluster.head.sandbox
    shutil.rmtree(sandbox.socket_dir)
    assert clusters.launch(ONE).cluster.head.sandbox == sandbox
    assert Path(sandbox.socket_dir).is_dir()


def test_too_many_nodes_are_refused_before_any_is_made(clusters, context):
    with pytest.raises(MusterError, match=r"ports for 39 local nodes, not 40"):
        clusters.launch(parse_spec({"name": "big", "nodes": 40}))
    assert not list(context.state_dir.glob("*/*/*"))


def test_stated_cpus_apply_to_a_cluster_that_exists(clusters):
    clusters.launch(ONE)
    record = clusters.launch(parse_spec({"name": "one", "cpus": 77}))
    assert (record.changed, record.cluster.head.sandbox.cpus) == (True, 77)


def test_stop_and_down_run_the_hook_and_down_leaves_nothing(clusters, context, tmp_path):
    head = clusters.launch(ONE).cluster.head
    add_hook(head, f'echo "$HOME" >>{tmp_path}/hook')
    Path(head.sandbox.home, "read-only/deep").mkdir(parents=True)
    Path(head.sandbox.home, "read-only").chmod(0o500)
    Path(head.sandbox.home, "link").symlink_to(tmp_path)
    clusters.stop(ONE)
    clusters.terminate(ONE)
    assert (tmp_path / "hook").read_text().split() == [head.sandbox.home] * 2
    assert not Path(head.sandbox.socket_dir).exists()
    assert not [path for path in context.state_dir.rglob("*") if "one" in path.relative_to(context.state_dir).parts]


def test_a_node_whose_processes_do_not_end_is_kept(clusters):
    add_hook(clusters.launch(ONE).cluster.head, "echo process 7 survives >&2; exit 1")
    with pytest.raises(MusterError, match=r"(?s)process 7 survives.*Perhaps still there: one-head"):
        clusters.terminate(ONE)
    assert clusters.find(ONE).status == "up"


@pytest.mark.parametrize(("verb", "status"), [("stop", "stopped"), ("terminate", "absent")])
def test_a_node_powers_itself_off(clusters, context, verb, status):
    cluster = clusters.launch(ONE).cluster
    power_off = clusters.arm_power_off(ONE, cluster, verb == "terminate")[cluster.head.id]
    assert context.run(getattr(power_off, verb)).returncode == 0
    deadline = time.monotonic() + 60
    while clusters.find(ONE).status != status or Path(cluster.head.sandbox.home).exists() != (verb == "stop"):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "cut_short", [lambda node: (node / "node.json").unlink(), lambda node: (node / "deleted").touch()]
)
def test_down_removes_a_node_that_a_kill_left_half_made_or_half_deleted(clusters, cut_short):
    folder = Path(clusters.launch(ONE).cluster.head.sandbox.home).parent
    cut_short(folder)
    assert clusters.terminate(ONE).changed
    assert not folder.parent.exists()


def test_format_1_opens_and_a_newer_one_is_refused(clusters, context):
    record = context.state_dir / "local/old/l-0a1b2c3d/node.json"
    write_atomically(record, STORED)
    (node,) = clusters.find(parse_spec({"name": "old"})).nodes
    assert (node.name, node.state, node.internal_ip, node.sandbox.cpus) == ("old-worker-2", "stopped", "127.0.0.3", 2)
    write_atomically(record, STORED.replace('"format": 1', '"format": 2'))
    with pytest.raises(MusterError, match=r"newer muster.cluster"):
        clusters.find(parse_spec({"name": "old"}))


def test_a_channel_tells_no_answer_from_a_command_that_failed(clusters, context):
    cluster = clusters.launch(ONE).cluster
    channel = transport_for("local", context).channel(cluster, cluster.head)
    failed = channel("cat; exit 255", b"input", 60)
    assert (failed.stdout, failed.returncode, failed.no_answer) == (b"input", 255, False)
    assert channel("exec sleep 30", b"", 0.2).no_answer
