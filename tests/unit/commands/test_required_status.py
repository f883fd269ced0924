"""`muster_require` makes `status` a health check."""

import pytest
from ansible_collections.muster.cluster.plugins.plugin_utils._commands import api
from ansible_collections.muster.cluster.plugins.plugin_utils._commands.request import Request

from tests.seeded_clusters import seed_cluster


def status(**variables):
    return api.status(Request.from_variables({f"muster_{name}": value for name, value in variables.items()}))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_STATE_DIR", str(tmp_path))


def test_an_absent_cluster_fails_only_if_it_is_required():
    cluster = {"name": "gone", "provider": "local"}
    assert status(**cluster).error is None and status(**cluster, require="").error is None
    result = status(**cluster, require="up")
    assert result.error == "Cluster gone is absent, and not up. Looked on local. `launch` creates it."
    assert result.clusters[0]["status"] == "absent"


def test_it_needs_one_cluster_and_a_status_that_it_knows():
    assert status(require="up").error == "muster_require needs one cluster. Add muster_name or muster_file."
    with pytest.raises(Exception, match="muster_require"):
        status(name="a", require="healthy")


@pytest.mark.parametrize(
    ("stopped", "said"),
    [(2, "is stopped, and not up. `start` resumes it."), (1, "train-head is stopped.")],
    ids=["stopped", "degraded"],
)
def test_stopped_nodes_fail_with_the_reason_in_the_first_line(fast_aws, stopped, said):
    ids = seed_cluster(fast_aws, "train", workers=1)
    fast_aws.clock.advance(60)
    fast_aws.client("ec2").stop_instances(InstanceIds=ids[:stopped])
    fast_aws.clock.advance(600)
    result = status(name="train", provider="aws", regions="us-east-1", require="up")
    assert said in result.error.partition("\n")[0]
