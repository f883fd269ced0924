"""The ssh commands that a summary prints."""

import shlex

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, Connection, Node
from ansible_collections.muster.cluster.plugins.module_utils._transport.registry import transport_for
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

HEAD = Node("i-1", "train", "head", 0, "running", internal_ip="10.0.0.4", external_ip="198.18.0.4")


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        (Connection("ubuntu", 22), {"user": "ubuntu", "hostname": "198.18.0.4", "port": "22"}),
        (
            Connection("ml", 2222, jump="me@gate:23,[fd00::1]"),
            {"user": "ml", "hostname": "10.0.0.4", "port": "2222", "proxyjump": "me@gate:23,[fd00::1]"},
        ),
        (Connection("ml", proxy_command="relay %h"), {"hostname": "10.0.0.4", "proxycommand": "relay %h"}),
    ],
)
def test_under_awx_they_name_no_file_of_the_job(tmp_path, connection, expected):
    context = Context(run_process, state_dir=tmp_path, environ={"AWX_PRIVATE_DATA_DIR": "/runner"})
    cluster = ClusterInfo("train", "aws", "up", "us-east-1", nodes=(HEAD,), connection=connection)
    command = transport_for("aws", context).login_command(cluster, HEAD)
    assert str(tmp_path) not in command
    shown = run_process(["ssh", "-G", "-F", "none", *shlex.split(command)[1:]]).stdout.decode()
    assert expected.items() <= dict(line.split(" ", 1) for line in shown.splitlines()).items()
