"""Spot nodes that hold results can stop, and their requests never outlive them."""

import json
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._provision import errors
from ansible_collections.muster.cluster.plugins.module_utils._spec.errors import SpecError

from tests.cloud.aws.resources import SpotRequest

ROOT = Path(__file__).parents[3]
POLICIES = {"published": "docs/iam-policy.json", "released": "tests/fixtures/formats/iam-policy-1.json"}
SPOT = {"nodes": 2, "spot": True, "autostop": "10m", "outputs": {"s3://results": "out"}}


@pytest.fixture(autouse=True)
def one_region(bench, aws):
    aws.regions = ["us-east-1"]


def use(aws, policy):
    aws.use_policy(json.loads((ROOT / POLICIES[policy]).read_text()))


def live_requests(aws):
    aws.clock.advance(60)
    aws.settle()
    return {each.instance.id for each in aws.all(SpotRequest) if each.state != "cancelled"}


def terminate_in_the_console(aws, node):
    aws.client("ec2", node.region).terminate_instances(InstanceIds=[node.id])
    aws.clock.advance(10)
    (replacement,) = [each for each in aws.instances() if not each.tags]
    return replacement


@pytest.mark.parametrize("policy", POLICIES)
def test_they_stop_and_start_with_their_disks(bench, aws, policy):
    use(aws, policy)
    cluster = bench.launch(**SPOT).cluster
    assert [node.can_stop for node in cluster.nodes] == [True, True]
    assert bench.arm(terminate=False, keep_disks=True).keys() == bench.ids()
    assert set(bench.stop().stopped) == bench.ids("stopped") == {node.id for node in cluster.nodes}
    assert set(bench.resume().resumed) == bench.ids("running") == live_requests(aws)
    bench.down()
    assert (live_requests(aws), aws.leftovers(), bench.warnings) == (set(), [], [])


@pytest.mark.parametrize("without", ["autostop", "outputs"])
def test_other_spot_nodes_stay_one_time(bench, aws, without):
    keys = {key: value for key, value in SPOT.items() if key != without}
    assert not bench.launch(**keys, head={"spot": False}).cluster.workers[0].can_stop
    assert aws.all(SpotRequest) == []


def test_a_spot_head_needs_down_unless_it_can_stop(bench):
    with pytest.raises(SpecError, match="a spot head cannot stop"):
        bench.launch(spot=True, autostop="10m")
    bench.launch(**{**SPOT, "autostop": "off"})
    with pytest.raises(errors.ClusterConflictError, match="spot instance that cannot stop"):
        bench.launch(**SPOT)


def test_no_request_is_made_that_could_not_be_cancelled(bench, aws):
    aws.deny("ec2:CancelSpotInstanceRequests")
    with pytest.raises(errors.RequestError, match="ec2:CancelSpotInstanceRequests"):
        bench.launch(**SPOT)
    with pytest.raises(errors.RequestError, match="muster_force=unsaved"):
        bench.launch(**SPOT, head={"spot": False})
    assert aws.leftovers() == []
    assert not bench.launch(**SPOT, head={"spot": False}, force=["unsaved"]).cluster.workers[0].can_stop
    assert ["ec2:CancelSpotInstanceRequests" in warning for warning in bench.warnings] == [True]


def test_they_stay_outside_a_placement_group(bench, aws):
    assert bench.launch(**SPOT, aws={"placement_group": True}).cluster.head.can_stop
    assert "outside the placement group" in bench.warnings[0]


def test_a_shrink_and_a_rollback_cancel_the_request(bench, aws):
    aws.doom()
    assert bench.launch(**SPOT).cluster.zone == "us-east-1b"
    assert live_requests(aws) == bench.ids()
    head = bench.launch(**{**SPOT, "nodes": 1}, force=["shrink"]).cluster.head
    assert live_requests(aws) == bench.ids() == {head.id}


def test_what_a_request_launches_after_a_deletion_from_outside_is_listed_and_deleted(bench, aws):
    use(aws, "published")
    worker = bench.launch(**SPOT).cluster.workers[0]
    assert bench.list(leftovers=True).leftovers == ()
    terminate_in_the_console(aws, worker)
    assert [(each.kind, each.id) for each in bench.list(leftovers=True).leftovers] == [
        ("spot request", worker.details["spot_request"])
    ]
    worker = bench.launch(**SPOT).cluster.workers[0]
    assert live_requests(aws) == bench.ids() == {node.id for node in bench.find().nodes}

    terminate_in_the_console(aws, worker)
    aws.clock.advance(7200)  # EC2 has forgotten the node.
    assert bench.killed(bench.down, "CancelSpotInstanceRequests", at=2)
    bench.down()
    assert (live_requests(aws), aws.leftovers()) == (set(), [])


def test_a_request_that_is_still_open_is_cancelled_without_the_right_to_list_it(bench, aws):
    use(aws, "released")
    head = bench.launch(**{**SPOT, "nodes": 1}).cluster.head
    aws.capacity["us-east-1"] = 0
    aws.client("ec2", head.region).terminate_instances(InstanceIds=[head.id])
    assert live_requests(aws) == {head.id}
    bench.down()
    assert aws.leftovers() == []


def test_an_untagged_instance_that_we_may_not_terminate_is_named(bench, aws):
    use(aws, "released")
    replacement = terminate_in_the_console(aws, bench.launch(**SPOT).cluster.workers[0])
    with pytest.raises(errors.CleanupError, match=replacement.id):
        bench.down()
    assert (live_requests(aws), bench.ids()) == (set(), {replacement.id})


@pytest.mark.parametrize("lag", [0, 4])
def test_a_node_whose_request_a_killed_command_cancelled_is_not_kept(bench, aws, lag):
    bench.launch(**SPOT)
    aws.read_lag = lag
    aws.clock.advance(10)
    assert bench.killed(bench.launch, "CancelSpotInstanceRequests", **{**SPOT, "nodes": 1}, force=["shrink"])
    doomed = bench.find().workers[0]
    assert not doomed.can_stop
    assert bench.launch(**SPOT).removed == (doomed.id,)
    assert live_requests(aws) == bench.ids()


@pytest.mark.parametrize("position", [0, 1], ids=["head", "worker"])
def test_an_interrupted_node_is_replaced_once_it_may_be_deleted(bench, aws, position):
    lost = bench.launch(**SPOT).cluster.nodes[position]
    aws.preempt(lost.id)
    aws.clock.advance(5)
    assert f"{lost.label} was interrupted" in " ".join(bench.find().notes)
    bench.stop()
    assert len(bench.resume().resumed) == position

    def refuse(_cluster, nodes):
        raise errors.GuardError(" ".join(node.id for node in nodes), guard="unsaved")

    with pytest.raises(errors.GuardError, match=f"^{lost.id}$"):
        bench.launch(**SPOT, save_nodes=refuse)
    assert aws.instance(lost.id).state == "stopped"
    assert f"Terminate {lost.label}" in bench.plan(**SPOT).actions
    record = bench.launch(**SPOT)
    assert (record.removed, record.cluster.status) == ((lost.id,), "up")
    assert [node.name for node in record.cluster.nodes if node.id in record.created] == [lost.name]
    assert live_requests(aws) == bench.ids()


def test_an_interrupted_node_that_ec2_starts_again_is_kept(bench, aws):
    worker = bench.launch(**SPOT).cluster.workers[0]
    aws.preempt(worker.id)
    aws.clock.advance(5)
    aws.give_back(worker.id)
    assert not bench.launch(**SPOT).changed


def test_stop_just_after_a_node_has_deleted_itself(bench, aws):
    head, worker = bench.launch(**SPOT).cluster.nodes
    aws.clock.advance(10)
    aws.read_lag, ec2 = 4, aws.client("ec2")
    ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[worker.details["spot_request"]])
    ec2.terminate_instances(InstanceIds=[worker.id])
    assert bench.stop().stopped == (head.id,)
