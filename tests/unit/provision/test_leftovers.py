"""What a listing calls left over while managed jobs run."""

from dataclasses import replace

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._clusters import listing
from ansible_collections.muster.cluster.plugins.module_utils._provision import tags
from ansible_collections.muster.cluster.plugins.plugin_utils._managed import model
from ansible_collections.muster.cluster.plugins.plugin_utils._managed.client import specs

JOB = {"name": model.cluster_name("train", 7, "0a3f", 63), "outputs": {"s3://results": "out"}}


def left_over(bench):
    found = listing.list_provider(bench.open()[1], bench.context, leftovers=True)
    return sorted(each.cluster for each in found.leftovers)


@pytest.mark.parametrize(
    "controller",
    [
        {"name": "watcher", "controls_clusters": True},
        {"name": specs.default_name("alice")},
        {"name": "watcher", "controls_clusters": True, "provider": "local"},
    ],
    ids=["named", "default", "local"],
)
def test_what_a_job_has_between_its_nodes_is_left_over_only_with_no_controller(bench, aws, tmp_path, controller):
    aws.regions, bench.context = ["us-east-1"], replace(bench.context, state_dir=tmp_path)
    bench.launch(**controller)
    assert bench.killed(bench.launch, "RunInstances", after=False, **JOB)
    assert bench.killed(bench.launch, "RunInstances", after=False)
    assert left_over(bench) == ["dev"]
    bench.down(name=controller["name"], provider=controller.get("provider", "aws"))
    assert left_over(bench) == ["dev", JOB["name"], JOB["name"]]


def test_nodes_that_a_controller_has_replaced_still_use_their_group_and_role(bench, aws, tmp_path):
    bench.context = replace(bench.context, state_dir=tmp_path)
    head = bench.launch(**JOB).cluster.head
    retired = {"Key": tags.CLUSTER, "Value": JOB["name"] + model.RETIRED}
    aws.client("ec2").create_tags(Resources=[head.id], Tags=[retired])
    assert bench.list(leftovers=True).leftovers == ()
