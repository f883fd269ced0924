"""Launch, resize, stop, resume and down when nothing goes wrong, and the guards on them."""

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._provision import errors, lifecycle
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import ClusterInfo

MIXED = {"workers": {"cpu": {"nodes": 2}, "gpu": {"nodes": 1, "gpus": "A10G:1", "spot": True}}}


def names(record):
    return [node.name for node in record.cluster.nodes]


def test_a_cluster_comes_up_stops_resumes_and_leaves_nothing(bench, aws):
    first = bench.launch(nodes=3)
    assert (first.is_new, first.cluster.status, first.cluster.region) == (True, "up", "us-east-1")
    assert names(first) == ["dev-head", "dev-worker-1", "dev-worker-2"]
    assert set(first.created) == bench.ids("running")
    assert first.cluster == bench.find() == ClusterInfo.from_mapping(first.cluster.to_mapping())
    assert (first.cluster.connection.user, first.cluster.price) == ("ubuntu", 0.288)

    assert bench.stop().cluster.status == "stopped"
    assert bench.ids("stopped") == set(first.created)
    again = bench.resume()
    assert set(again.resumed) == bench.ids("running") == set(first.created)
    assert [node.id for node in again.cluster.nodes] == [node.id for node in first.cluster.nodes]

    assert set(bench.down().removed) == set(first.created)
    assert aws.leftovers() == []
    assert bench.warnings == []


def test_a_second_run_of_each_verb_changes_nothing(bench, aws):
    keys = {"nodes": 2, "ports": [8080], "tags": {"team": "ml"}, "file_mounts": {"/in": "s3://data/set"}}
    for verb in (bench.launch, bench.stop, bench.resume, bench.down):
        assert verb(**keys).changed
        aws.calls.clear()
        assert not verb(**keys).changed
        assert aws.actions(writes_only=True) == []


def test_a_dry_run_of_each_verb_writes_nothing(bench, aws):
    planned = bench.plan(**MIXED)
    assert (planned.cluster.status, len(planned.cluster.nodes)) == ("planned", 4)
    assert aws.actions(writes_only=True) == []
    launched = bench.launch(**MIXED).cluster
    assert (launched.zone, launched.price) == (planned.cluster.zone, planned.cluster.price)
    aws.calls.clear()
    assert not bench.plan(**MIXED).changed
    assert bench.plan(**MIXED, ports=[80]).actions == ("Update ports, tags or rights",)
    assert len(bench.stop(check=True).stopped) == 3
    assert len(bench.down(check=True).removed) == 4
    assert aws.actions(writes_only=True) == []


def test_growing_keeps_the_head_and_what_was_chosen_at_creation(bench, aws):
    first = bench.launch(nodes=2, cpus="4+").cluster
    aws.image_release += 1
    aws.prices["r6i.xlarge"] = 0.001
    grown = bench.launch(nodes=4, cpus="4+")
    assert (len(grown.created), grown.is_new, grown.cluster.head.id) == (2, False, first.head.id)
    assert len({(node.instance_type, node.image, node.zone) for node in grown.cluster.nodes}) == 1


def test_a_worker_terminated_from_the_console_is_noticed_and_replaced(bench, aws):
    lost = bench.launch(nodes=4).cluster.workers[1]
    aws.client("ec2").terminate_instances(InstanceIds=[lost.id])
    cluster = bench.find()
    assert cluster.status == "degraded"
    assert f"dev-worker-2 ({lost.id}) was terminated" in " ".join(cluster.notes)
    repaired = bench.launch(nodes=4)
    assert [node.name for node in repaired.cluster.nodes if node.id in repaired.created] == ["dev-worker-2"]
    assert bench.find().status == "up"


def test_a_lost_head_is_replaced_with_a_warning(bench, aws):
    first = bench.launch(nodes=2).cluster
    aws.client("ec2").terminate_instances(InstanceIds=[first.head.id])
    aws.clock.advance(5)
    again = bench.launch(nodes=2)
    assert (again.created, again.is_new) == ((again.cluster.head.id,), False)
    assert "head of dev is gone" in bench.warnings[0]


def test_shrinking_needs_force_and_an_idle_node(bench):
    last = bench.launch(nodes=3).cluster.workers[-1]
    with pytest.raises(errors.GuardError, match=f"{last.id}.*muster_force=shrink"):
        bench.launch(nodes=2)
    with pytest.raises(errors.GuardError, match="A job runs on dev-worker-2"):
        bench.launch(nodes=2, force=["shrink"], busy_nodes=lambda _cluster: [last.id])
    assert len(bench.ids("running")) == 3
    record = bench.launch(nodes=2, force=["shrink", "busy"], busy_nodes=lambda _cluster: [last.id])
    assert (record.removed, names(record), bench.find().status) == ((last.id,), ["dev-head", "dev-worker-1"], "up")


def test_shrinking_to_the_nodes_that_are_left_deletes_no_disk(bench, aws):
    workers = bench.launch(nodes=4).cluster.workers
    aws.client("ec2").terminate_instances(InstanceIds=[workers[0].id])
    record = bench.launch(nodes=3)
    assert (record.created, record.removed, record.cluster.status) == ((), (), "up")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"instance_type": "m5.large"}, "it is m6i.large, not m5.large"),
        ({"cpus": "8+"}, "cpus: it has 2, not 8"),
        ({"gpus": "T4:1"}, "gpus: it has none"),
        ({"image": "ami-0123456789abcdef0"}, "image: it has ami-"),
        ({"spot": True}, "on-demand"),
        ({"disk_gb": 500}, "disk_gb: it has 128"),
        ({"regions": ["us-west-2"]}, "is in us-east-1"),
        ({"zones": ["us-east-1f"]}, "is in us-east-1a"),
        ({"aws": {"vpc": "research"}}, "aws.vpc is research"),
        ({"aws": {"subnets": ["subnet-0123abcd"]}}, "aws.subnets does not list"),
    ],
)
@pytest.mark.parametrize("stopped", [False, True])
def test_what_cannot_change_in_place_is_refused_with_the_way_forward(bench, aws, change, said, stopped):
    bench.launch(nodes=2)
    if stopped:
        bench.stop()
    aws.calls.clear()
    with pytest.raises(errors.ClusterConflictError, match=said) as refusal:
        bench.launch(nodes=3, **change)
    assert "take the cluster down" in str(refusal.value)
    assert aws.actions(writes_only=True) == []


def test_stop_ends_spot_workers_and_a_launch_brings_the_same_kind_back(bench, aws):
    spot = bench.launch(**MIXED).cluster.workers[-1]
    assert bench.stop().removed == (spot.id,)
    assert "Spot workers cannot stop" in bench.warnings[0]
    assert bench.find().status == "stopped"
    aws.image_release += 1
    record = bench.launch(**MIXED)
    new = record.cluster.workers[-1]
    assert (len(record.resumed), record.created) == (3, (new.id,))
    assert (new.name, new.instance_type, new.image, new.spot) == (spot.name, spot.instance_type, spot.image, True)


def test_a_cluster_with_a_spot_head_cannot_stop(bench):
    bench.launch(nodes=2, spot=True)
    with pytest.raises(errors.ClusterConflictError, match="head is a spot instance"):
        bench.stop()
    assert len(bench.ids("running")) == 2


def test_a_preempted_cluster_says_so_and_can_be_launched_again_at_once(bench, aws):
    head = bench.launch(spot=True).cluster.head
    aws.preempt(head.id)
    cluster = bench.find()
    assert (cluster.status, [node.preempted for node in cluster.ended]) == ("absent", [True])
    moved = bench.launch(spot=True, zones_last=(head.zone,))
    assert moved.is_new
    assert moved.cluster.zone != head.zone


def test_a_run_that_must_create_its_cluster_refuses_one_that_exists(bench):
    assert bench.launch(nodes=2, must_be_new=True).is_new
    with pytest.raises(errors.ClusterConflictError, match="exists already"):
        bench.launch(nodes=2, must_be_new=True)


@pytest.mark.parametrize("verb", ["stop", "resume"])
def test_a_missing_cluster_is_an_error_that_says_where_we_looked(bench, verb):
    with pytest.raises(errors.ClusterNotFoundError, match=r"in us-east-1, eu-west-1, .*Skipped sa-east-1"):
        getattr(bench, verb)()


def test_the_owner_is_the_same_in_every_session_of_a_role(bench, aws):
    with aws.acting_as(aws.identities.assumed_role("awx", "job-1")):
        assert bench.launch().cluster.owner == "arn:aws:iam::123456789012:role/awx"
    with aws.acting_as(aws.identities.assumed_role("awx", "job-2")):
        assert bench.down().changed


def test_an_owner_hands_a_cluster_over_by_naming_the_next(bench, aws):
    bench.launch()
    assert bench.launch(owner="ml-team").cluster.owner == "ml-team"
    with pytest.raises(errors.GuardError, match="belongs to ml-team"):
        bench.stop()
    with aws.acting_as(aws.identities.user("bob")):
        assert bench.stop(owner="ml-team").changed
        assert bench.launch(force=["owner"]).cluster.owner == "ml-team"


def test_a_host_key_is_pinned_once_for_every_controller(bench):
    cluster = bench.launch().cluster
    provider, long_key = bench.open()[0], "ssh-rsa " + "A" * 540
    lifecycle.pin_host_keys(provider, cluster, {cluster.head.id: long_key}, bench.context)
    lifecycle.pin_host_keys(provider, bench.find(), {cluster.head.id: "ssh-ed25519 other"}, bench.context)
    assert bench.find().head.host_key == long_key


def test_tags_tell_how_to_connect_but_never_hold_a_command(bench, aws):
    bench.launch(ssh={"user": "admin", "port": 2222, "proxy_command": "tunnel --token hunter2 %h"})
    connection = bench.find().connection
    assert (connection.user, connection.port, connection.needs_proxy_command) == ("admin", 2222, True)
    assert "hunter2" not in str([call.params for call in aws.calls])
    forged = {"Key": "muster-connection", "Value": '{"proxy_command":"touch /tmp/x"}'}
    aws.client("ec2").create_tags(Resources=list(bench.ids()), Tags=[forged])
    assert bench.find().connection.proxy_command is None
