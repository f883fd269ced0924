"""Each call is a round trip, so their number must not follow the number of nodes or clusters."""

import threading
from collections import Counter

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._providers.aws.api import Api
from ansible_collections.muster.cluster.plugins.module_utils._provision import lifecycle


@pytest.mark.slow
def test_calls_are_the_same_for_4_100_and_1000_instances(bench, aws):
    counts = []
    for nodes in (4, 100, 1000):
        aws.reset()
        aws.timing.pending = aws.timing.stopping = aws.timing.shutting_down = 0
        record = bench.launch(nodes=nodes, tags={"team": "ml"})
        assert len({node.name for node in record.cluster.nodes}) == len(bench.ids("running")) == nodes
        bench.stop()
        bench.down()
        assert aws.leftovers() == []
        counts.append(Counter(aws.actions()))
    assert counts[0] == counts[1] == counts[2]
    assert counts[0]["RunInstances"] == 2


def test_more_than_a_batch_takes_more_calls_and_keeps_every_name(bench, aws):
    aws.timing.pending = 0
    record = bench.launch(nodes=1003)
    assert [node.index for node in record.cluster.workers] == list(range(1, 1003))
    assert (aws.actions().count("RunInstances"), aws.actions().count("CreateTags")) == (3, 2)


def test_scattered_gaps_are_refilled_under_their_own_names(bench, aws):
    aws.timing.pending = 0
    workers = bench.launch(nodes=171).cluster.workers
    aws.client("ec2").terminate_instances(InstanceIds=[node.id for node in workers[::2]])
    assert [node.name for node in bench.launch(nodes=171).cluster.workers] == [node.name for node in workers]
    assert aws.actions().count("RunInstances") == 4


def test_a_relaunch_makes_three_calls_and_a_look_up_one(bench, aws):
    bench.launch(nodes=5)
    aws.calls.clear()
    bench.launch(nodes=5)
    assert sorted(aws.actions()) == ["DescribeInstances", "DescribeSecurityGroups", "GetCallerIdentity"]
    aws.calls.clear()
    bench.find()
    assert aws.actions() == ["DescribeInstances"]


def test_the_calls_for_each_node_are_made_at_once(bench, aws, monkeypatch):
    cluster, provider = bench.launch(nodes=8).cluster, bench.open()[0]
    everyone, send = threading.Barrier(8, timeout=60), Api._send

    def send_together(*arguments):
        everyone.wait()
        return send(*arguments)

    monkeypatch.setattr(Api, "_send", send_together)
    aws.calls.clear()
    lifecycle.pin_host_keys(provider, cluster, dict.fromkeys(bench.ids(), "ssh-ed25519 key"), bench.context)
    lifecycle.arm_power_off(provider, cluster, terminate=False)
    assert aws.actions() == ["CreateTags"] * 8 + ["DescribeInstanceAttribute"] * 8


def test_the_calls_for_each_node_outlast_throttling_and_lag(bench, aws):
    cluster, provider = bench.launch(nodes=2).cluster, bench.open()[0]
    aws.fail("CreateTags", "RequestLimitExceeded", times=8)
    aws.fail("CreateTags", "InvalidInstanceID.NotFound", at=9)
    lifecycle.pin_host_keys(provider, cluster, dict.fromkeys(bench.ids(), "ssh-ed25519 key"), bench.context)
    assert [node.host_key for node in bench.find().nodes] == ["ssh-ed25519 key"] * 2

    alone = bench.launch(name="alone").cluster
    aws.read_lag = 3
    aws.fail("ModifyInstanceAttribute", "RequestLimitExceeded", times=13)
    aws.fail("DescribeInstanceAttribute", "InvalidInstanceID.NotFound", at=2)
    lifecycle.arm_power_off(provider, alone, terminate=True)
    assert aws.instance(alone.head.id).shutdown_behavior == "terminate"
    assert "AWS is throttling ModifyInstanceAttribute in us-east-1; trying again" in bench.progress


def test_watching_many_clusters_takes_one_call_a_region(bench, aws):
    for number in range(4):
        bench.launch(name=f"job-{number}")
    aws.calls.clear()
    assert len(bench.list(regions=["us-east-1", "us-east-2"]).clusters) == 4
    assert aws.actions() == ["DescribeInstances"] * 2
