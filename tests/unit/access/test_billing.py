"""A failed command says once what is still billed, and not at all when it has deleted the cluster."""

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._clusters.billing import billed_on_error
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo, Node
from ansible_collections.muster.cluster.plugins.module_utils._spec.model import ClusterSpec
from ansible_collections.muster.cluster.plugins.plugin_utils._commands import lifecycle
from ansible_collections.muster.cluster.plugins.plugin_utils._commands.request import Frontend, Request
from ansible_collections.muster.cluster.plugins.plugin_utils._commands.runner import run_command

CLUSTER = ClusterInfo("train", "aws", "up", nodes=(Node("i-1", "train", "head", 0, "running", price=0.096),))


def fail_with_the_bill():
    with billed_on_error(CLUSTER):
        raise MusterError("No SSH.")


def fail_with_the_word():
    raise MusterError("Setup printed: unbilled hours.")


@pytest.mark.parametrize(
    ("fail", "down", "times"),
    [(fail_with_the_bill, None, 1), (fail_with_the_word, None, 1), (fail_with_the_bill, "always", 0)],
)
def test_the_bill_is_named_once_unless_the_cluster_is_gone(context, monkeypatch, fail, down, times):
    def launch(session):
        session.launching = ClusterSpec("train", "aws")
        monkeypatch.setattr(session.clusters, "find", lambda _spec: CLUSTER)
        fail()

    monkeypatch.setattr(lifecycle, "take_down", lambda *_arguments: None)
    request = Request.from_variables({"muster_name": "train", "muster_down": down}, context.state_dir)
    result = run_command(launch, request, Frontend(context=context))
    assert isinstance(result.cause, MusterError)
    assert result.error.count("Still running and billed at $0.096 an hour: i-1.") == times
