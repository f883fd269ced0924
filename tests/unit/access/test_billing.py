"""A failed command says once what is still billed, and not at all when it has deleted the cluster."""

from types import SimpleNamespace

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._clusters.billing import billed_on_error
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, Node
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ClusterSpec
from ansible_collections.muster.cluster.plugins.plugin_utils._commands import dispatch, launch, lifecycle
from ansible_collections.muster.cluster.plugins.plugin_utils._commands.session import Report

CLUSTER = ClusterInfo("train", "aws", "up", nodes=(Node("i-1", "train", "head", 0, "running", price=0.096),))


def fail_with_the_bill(_session):
    with billed_on_error(CLUSTER):
        raise MusterError("No SSH.")


def fail_with_the_word(_session):
    raise MusterError("Setup printed: unbilled hours.")


@pytest.mark.parametrize(
    ("fail", "down", "times"),
    [(fail_with_the_bill, None, 1), (fail_with_the_word, None, 1), (fail_with_the_bill, "always", 0)],
)
def test_the_bill_is_named_once_unless_the_cluster_is_gone(monkeypatch, fail, down, times):
    monkeypatch.setattr(launch, "launch", fail)
    monkeypatch.setattr(lifecycle, "take_down", lambda *_arguments: None)
    session = SimpleNamespace(
        report=Report(),
        begun=ClusterSpec("train", "aws"),
        controls=SimpleNamespace(down=down),
        clusters=SimpleNamespace(find=lambda _spec: CLUSTER),
        lasting_log="launch.log",
        output=SimpleNamespace(record=lambda _line: None),
        command_line=lambda *_arguments: "down",
    )
    dispatch.run_command("launch", session)
    assert session.report.error.count("Still running and billed at $0.096 an hour: i-1.") == times
