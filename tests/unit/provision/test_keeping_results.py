"""A cluster that is to delete itself, and may hold results, can stop instead."""

import ast
import json
import time
from dataclasses import asdict
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._providers.aws import terminate_self
from ansible_collections.muster.cluster.plugins.module_utils._provision import launch, lifecycle, tags
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from skylet.base.errors import SkyletError
from skylet.base.layout import Layout
from skylet.features.autostop import power

from tests.cloud.metadata import metadata_server

RELEASED_POLICY = json.loads((Path(__file__).parents[2] / "fixtures/formats/iam-policy-1.json").read_text())
DOWN = {"autostop": {"idle": "10m", "down": True}}
LOCAL = {"outputs": {"./out": "out"}}
BUCKET = {"outputs": {"s3://results": "out"}}
MOUNT = {"file_mounts": {"/ckpt": {"source": "s3://state", "mode": "mount"}}}


@pytest.fixture
def delete_itself(aws, tmp_path, monkeypatch):
    """Runs a node's `terminate` as its skylet does, with a metadata service on this network's loopback."""
    metadata = metadata_server(aws, "127.0.0.1")

    def run(node_id, power_off):
        instance, layout = aws.instance(node_id), Layout(tmp_path)
        layout.root.mkdir(parents=True, exist_ok=True)
        power.store_files(power.folder(layout), power_off.files)
        assert power_off.terminate != power_off.stop == ("poweroff",)
        with monkeypatch.context() as patch:
            patch.setattr(instance, "private_ip", "127.0.0.1")
            patch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
            patch.delenv("AWS_EC2_METADATA_DISABLED")
            power.power_off(layout, asdict(power_off), down=True)

    yield run
    metadata.close()


def test_without_results_a_power_off_deletes_and_there_is_no_role(bench, aws):
    head = bench.launch(**DOWN).cluster.head
    power_off = bench.arm(terminate=True)[head.id]
    assert power_off.stop == power_off.terminate == ("poweroff",)
    assert (aws.instance(head.id).shutdown_behavior, aws.instance(head.id).profile) == ("terminate", None)
    assert {call.service for call in aws.calls} & {"iam"} == set()


@pytest.mark.parametrize("keys", [LOCAL, BUCKET, MOUNT, {**LOCAL, "spot": True}], ids=["local", "s3", "mount", "spot"])
def test_with_results_a_power_off_stops_and_the_node_can_still_delete_itself(bench, aws, delete_itself, keys):
    aws.use_policy(RELEASED_POLICY)
    head, worker = bench.launch(nodes=2, **DOWN, **keys).cluster.nodes
    assert {instance.shutdown_behavior for instance in aws.instances()} == {"stop"}
    assert not bench.launch(nodes=2, **DOWN, **keys).changed
    commands = bench.arm(terminate=True, keep_disks=True)

    delete_itself(worker.id, commands[worker.id])
    aws.power_off(head.id)
    aws.clock.advance(60)
    assert bench.ids() == bench.ids("stopped") == {head.id}
    assert bench.find().stopped_instead
    bench.down()
    assert (aws.leftovers(), bench.warnings) == ([], [])


def test_the_role_ends_its_own_cluster_and_nothing_else(bench, aws):
    keys = {"spot": True, **DOWN, **LOCAL}
    head, other = (bench.launch(name=name, **keys).cluster.head for name in ("dev", "dev2"))
    with aws.acting_as(aws.identity_of(head.id)):
        ec2 = bench.open()[0]._api.client("ec2", None)
        for refused in (
            lambda: ec2.terminate_instances(InstanceIds=[other.id]),
            lambda: ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[other.details["spot_request"]]),
            lambda: ec2.create_tags(Resources=[other.id], Tags=[{"Key": tags.CLUSTER, "Value": "dev"}]),
            ec2.describe_instances,
        ):
            with pytest.raises(ClientError, match="UnauthorizedOperation"):
                refused()
        ec2.terminate_instances(InstanceIds=[head.id])
    assert bench.ids("running") == {other.id}


@pytest.mark.parametrize("denied", ["iam:*", "iam:PassRole", "iam:PutRolePolicy"])
def test_where_iam_denies_a_role_the_launch_goes_on_with_one_warning(bench, aws, delete_itself, denied):
    aws.deny(denied)
    provider, spec, context = bench.open(**DOWN, **LOCAL)
    cluster = launch.launch(provider, spec, context).cluster
    power_off = lifecycle.arm_power_off(provider, cluster, terminate=True, keep_disks=True)[cluster.head.id]
    assert ["will stop instead" in warning for warning in bench.warnings] == [True]
    with pytest.raises(SkyletError, match="cannot terminate itself: it has no role"):
        delete_itself(cluster.head.id, power_off)
    assert not bench.launch(**DOWN, **LOCAL).changed
    bench.down()
    assert aws.leftovers() == []


def test_a_dry_run_does_not_promise_a_role_that_iam_denies(bench, aws):
    aws.deny("iam:*")
    bench.launch(**DOWN, **LOCAL)
    assert not bench.plan(**DOWN, **LOCAL).changed


def test_the_users_own_profile_is_left_alone(bench, aws, delete_itself):
    iam = aws.client("iam")
    iam.create_role(RoleName="mine", AssumeRolePolicyDocument="{}")
    iam.create_instance_profile(InstanceProfileName="mine")
    iam.add_role_to_instance_profile(InstanceProfileName="mine", RoleName="mine")
    head = bench.launch(**DOWN, **BUCKET, aws={"instance_profile": "mine"}).cluster.head
    power_off = bench.arm(terminate=True, keep_disks=True)[head.id]
    assert [call.action for call in aws.calls if call.service == "iam"] == []
    with pytest.raises(SkyletError, match="its role does not allow ec2:TerminateInstances"):
        delete_itself(head.id, power_off)


def test_autodown_that_is_set_later_brings_the_right_with_it(bench, aws, delete_itself):
    head = bench.launch(**LOCAL).cluster.head
    assert aws.instance(head.id).profile is None
    delete_itself(head.id, bench.arm(terminate=True, keep_disks=True)[head.id])
    assert bench.ids("running") == set()


def test_the_mark_of_outputs_is_set_at_creation_or_later_and_stays(bench, aws):
    def marked(name):
        return [bool(node.tags.get(tags.OUTPUTS)) for node in bench.find(name=name).nodes]

    bench.killed(bench.launch, "RunInstances", name="first", **LOCAL)
    assert marked("first") == [True]
    bench.launch()
    assert marked("dev") == [False]
    assert bench.plan(**LOCAL).changed and bench.launch(**LOCAL).changed
    new = bench.launch(nodes=2, **DOWN).cluster.workers[0]
    assert (marked("dev"), aws.instance(new.id).shutdown_behavior) == ([True, True], "stop")


def test_marking_outputs_keeps_a_power_off_from_deleting_them(bench, aws):
    cluster = bench.launch(nodes=2, **DOWN).cluster
    cluster = lifecycle.mark_outputs(bench.open()[0], cluster, bench.context)
    assert [node.tags for node in cluster.nodes] == [node.tags for node in bench.find().nodes]
    assert {(each.tags[tags.OUTPUTS], each.shutdown_behavior) for each in aws.instances()} == {("yes", "stop")}
    aws.calls.clear()
    assert (lifecycle.mark_outputs(bench.open()[0], cluster, bench.context), aws.calls) == (cluster, [])


def test_only_a_cluster_that_meant_to_delete_itself_has_stopped_instead(bench, aws):
    def after_a_power_off():
        aws.power_off(bench.resume().cluster.head.id)
        aws.clock.advance(5)
        return bench.find()

    assert not bench.launch(**DOWN, **LOCAL).cluster.stopped_instead
    assert not bench.stop().cluster.stopped_instead
    assert after_a_power_off().stopped_instead
    bench.arm(terminate=False, keep_disks=True)
    assert not after_a_power_off().stopped_instead


def test_the_nodes_program_signs_as_botocore_does_and_suits_python_3_9():
    url, body, keys = "https://ec2.invalid/", b"Action=TerminateInstances", ("AKIA", "secret", "token")
    named = dict(zip(("AccessKeyId", "SecretAccessKey", "Token"), keys, strict=True))
    request = AWSRequest("POST", url, {"content-type": "application/x-www-form-urlencoded; charset=utf-8"}, body)
    SigV4Auth(Credentials(*keys), "ec2", "eu-west-1").add_auth(request)
    now = time.strptime(request.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
    ours = terminate_self.signed_headers(url, body, "eu-west-1", named, now)
    assert ours["authorization"] == request.headers["Authorization"]
    ast.parse(Path(terminate_self.__file__).read_text(), feature_version=(3, 9))
