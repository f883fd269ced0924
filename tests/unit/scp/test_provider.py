import json
import math
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._base.parallel import in_parallel
from ansible_collections.muster.cluster.plugins.module_utils._provision import errors
from ansible_collections.muster.cluster.plugins.module_utils._provision.lifecycle import pin_host_keys
from ansible_collections.muster.cluster.plugins.module_utils._provision.options import LaunchOptions
from ansible_collections.muster.cluster.plugins.module_utils._provision.plan import plan
from ansible_collections.muster.cluster.plugins.module_utils._provision.search import list_clusters

from tests.cloud.scp.api import BUSY
from tests.cloud.scp.bench import PUBLIC_KEY, Bench
from tests.cloud.scp.project import EAST, WEST


def test_stop_and_resume_keep_the_servers_and_read_their_addresses_anew(bench: Bench) -> None:
    before = bench.launch(nodes=3).cluster
    assert [node.name for node in before.nodes] == ["train-head", "train-worker-1", "train-worker-2"]
    assert before.connection.user == "root"
    bench.stop()
    assert bench.states() == ["STOPPED"] * 3
    after = bench.resume().cluster
    assert [node.id for node in after.nodes] == [node.id for node in before.nodes]
    assert after.head.external_ip not in (None, before.head.external_ip)


def test_a_second_launch_and_a_plan_only_read(bench: Bench) -> None:
    keys = {"nodes": 2, "ports": [8080], "tags": {"team": "ml"}, "cpus": "4+", "disk_gb": 120}
    assert plan(bench.provider(**keys), bench.spec(**keys), bench.context, LaunchOptions()).changed
    assert all(call.is_read for call in bench.scp.calls)
    bench.launch(**keys)
    bench.scp.calls.clear()
    assert not bench.launch(**keys).changed
    assert plan(bench.provider(**keys), bench.spec(**keys | {"ports": [9]}), bench.context, LaunchOptions()).changed
    assert all(call.is_read for call in bench.scp.calls)


def test_servers_are_created_side_by_side(bench: Bench) -> None:
    all_four = threading.Barrier(4, timeout=60)

    def transport(method: str, url: str, headers: Any, body: bytes | None) -> tuple[int, bytes]:
        if url.endswith("/v4/virtual-servers"):
            all_four.wait()
        return bench.scp(method, url, headers, body)

    bench.transport = transport
    assert len(bench.launch(nodes=4).created) == 4


def test_resizing_adds_and_removes_each_servers_rules(bench: Bench) -> None:
    for count in (2, 4, 1):
        cluster = bench.launch(nodes=count, force=("shrink",)).cluster
        assert bench.inbound(bench.scp.west.firewall) == {("0.0.0.0/0", n.internal_ip, "22") for n in cluster.nodes}
        assert len(bench.scp.leftovers("rule", bench.scp.west.firewall)) == 2 * len(bench.states()) == 2 * count


def test_ports_follow_the_spec_in_both_layers(bench: Bench) -> None:
    address = bench.launch(ports=[8080]).cluster.head.internal_ip
    changed = {"ports": [{"port": "9000-9010", "from": "198.51.100.0/24"}], "ssh": {"allow_from": ["192.0.2.7/32"]}}
    assert bench.launch(**changed).updated
    opened = {("198.51.100.0/24", "9000-9010"), ("192.0.2.7/32", "22")}
    assert bench.inbound(bench.scp.west.firewall) == {(source, address, port) for source, port in opened}
    in_group = {(source, port) for source, _members, port in bench.inbound(bench.scp.leftovers("group")[0])}
    assert in_group == {*opened, ("192.168.0.0/24", "all")}


def test_a_change_of_ports_that_fails_is_taken_back(bench: Bench) -> None:
    bench.launch()
    before = bench.scp.leftovers()
    bench.scp.fail("create_firewall_rule")
    with pytest.raises(MusterError, match="Injected failure"):
        bench.launch(ports=[8080])
    assert bench.scp.leftovers() == before


def test_internal_addresses_keep_ssh_off_the_internet(bench: Bench) -> None:
    bench.launch(ssh={"internal_ips": True})
    assert bench.inbound(bench.scp.west.firewall) == set()


def test_down_removes_what_servers_deleted_elsewhere_left(bench: Bench) -> None:
    for node in bench.launch(nodes=3).cluster.nodes:
        bench.delete_in_console(node.id)
    listing = list_clusters(bench.provider(), bench.context, leftovers=True)
    assert {(each.cluster, each.kind) for each in listing.leftovers} == {
        ("train", "firewall rules"),
        ("train", "security group"),
    }
    assert bench.down().changed
    assert bench.scp.leftovers() == []


def test_a_launch_replaces_a_deleted_worker_and_drops_its_rules(bench: Bench) -> None:
    bench.delete_in_console(bench.launch(nodes=2).cluster.workers[0].id)
    bench.scp.project.add_strangers(bench.scp.west, 1)
    cluster = bench.launch(nodes=2).cluster
    assert bench.inbound(bench.scp.west.firewall) == {("0.0.0.0/0", n.internal_ip, "22") for n in cluster.nodes}


def test_down_finds_servers_that_lost_their_tags(bench: Bench) -> None:
    bench.launch(nodes=2)
    for resource in bench.scp.leftovers():
        resource.tags.clear()
    bench.down()
    assert bench.scp.leftovers() == []


def test_a_full_zone_fails_over_and_keeps_nothing(bench: Bench) -> None:
    bench.scp.project.capacity[WEST] = 1
    cluster = bench.launch(nodes=3, regions=[WEST, EAST]).cluster
    assert (cluster.region, cluster.status) == (EAST, "up")
    assert {each["vpcId"] for each in bench.scp.leftovers() if each.kind != "rule"} == {bench.scp.east.vpc.id}


@pytest.mark.parametrize("call", ["create_group", "create_group_rule", "create_server"])
def test_the_next_vpc_is_tried_when_one_fails(bench: Bench, call: str) -> None:
    bench.scp.project.add_network(WEST, "10.1.0.0/24", subnet_type="PRIVATE")
    bench.scp.project.add_network(WEST, "10.2.0.0/24").gateway.state = "DETACHED"
    usable = bench.scp.project.add_network(WEST, "10.3.0.0/24")
    bench.scp.fail(call)
    assert bench.launch(nodes=2).cluster.zone == usable.vpc.id
    bench.settle()
    assert {each["vpcId"] for each in bench.scp.leftovers() if each.kind != "rule"} == {usable.vpc.id}


def test_zones_choose_the_vpc(bench: Bench) -> None:
    chosen = bench.scp.project.add_network(WEST, "10.3.0.0/24")
    assert bench.launch(zones=[chosen.vpc.id]).cluster.head.internal_ip == "10.3.0.2"


def test_a_stopped_cluster_without_capacity_keeps_its_disks(bench: Bench) -> None:
    bench.launch(nodes=2)
    bench.stop()
    bench.scp.project.capacity[WEST] = 1
    with pytest.raises(errors.NoPlaceError, match="capacity"):
        bench.launch(nodes=2, regions=[WEST, EAST])
    assert bench.states() == ["STOPPED"] * 2


@pytest.mark.parametrize(("message", "kind"), [("Quota exceeded", "quota"), ("Odd", "unavailable")])
def test_other_refusals_are_not_called_a_lack_of_capacity(bench: Bench, message: str, kind: str) -> None:
    bench.scp.fail("create_server", message=message)
    with pytest.raises(errors.NoPlaceError, match=f"{kind}.*{message}") as raised:
        bench.launch()
    assert not raised.value.may_pass


def test_rival_launches_end_with_one_cluster(bench: Bench) -> None:
    both = threading.Barrier(2, timeout=60)

    def transport(method: str, url: str, headers: Any, body: bytes | None) -> tuple[int, bytes]:
        if url.endswith("/v4/virtual-servers"):
            both.wait()
        return bench.scp(method, url, headers, body)

    bench.transport = transport
    outcomes = in_parallel(lambda _rival: bench.launch().cluster.head.id, range(2))
    bench.settle()
    (server,) = bench.scp.leftovers("server")
    assert outcomes == [server.id] * 2
    assert len(bench.scp.leftovers("rule", bench.scp.west.firewall)) >= 2


def test_servers_that_can_never_be_tagged_are_named_as_billed(bench: Bench) -> None:
    bench.scp.fail("replace_tags", times=math.inf)
    with pytest.raises(MusterError, match=r"(?s)Injected failure.*Still billed: train-head"):
        bench.launch()
    bench.down()
    assert bench.scp.leftovers() == []


@pytest.mark.parametrize("status", [400, 500])
def test_busy_is_waited_out_but_not_for_ever(bench: Bench, status: int) -> None:
    bench.scp.fail("create_server", status, BUSY, times=30)
    assert bench.launch().cluster.status == "up"
    bench.scp.fail("stop_server", status, BUSY, times=math.inf)
    with pytest.raises(MusterError, match="still busy"):
        bench.stop()


def test_a_create_with_no_answer_is_found_although_lists_lag(bench: Bench) -> None:
    bench.scp.project.list_lag = 30
    for call in ("create_group", "create_server"):
        bench.scp.lose_reply(call)
    bench.launch()
    assert (bench.scp.count("create_group"), bench.scp.count("create_server")) == (1, 1)


def test_a_server_that_answers_403_as_it_goes_is_gone(bench: Bench) -> None:
    bench.launch()
    bench.scp.hook(lambda _call: bench.scp.fail("get_server", 403, times=math.inf), "delete_server", after=True)
    bench.down()
    assert bench.scp.leftovers() == []


@pytest.mark.parametrize("variable", ["SCP_ACCESS_KEY", "SCP_SECRET_KEY", "SCP_PROJECT_ID"])
def test_wrong_credentials_are_not_taken_for_an_absent_cluster(bench: Bench, variable: str) -> None:
    bench.context = replace(bench.context, environ={**bench.context.environ, variable: "wrong"})
    with pytest.raises(errors.CredentialsError, match="Check the access key"):
        bench.down()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"spot": True}, "no spot"),
        ({"workers": {"cheap": {"nodes": 1, "spot": True}}}, "no spot"),
        ({"autostop": "30m"}, "head_credentials"),
        ({"disk_gb": 90}, "100 to 300 GB, in tens. Use 100"),
        ({"disk_gb": 256}, "Use 260"),
        ({"head": {"disk_gb": 310}}, "Use 300"),
        ({"instance_type": "m6i.large"}, "not an SCP server type"),
        ({"gpus": "H100:8"}, "No SCP server type"),
        ({"cpus": "128+"}, "No SCP server type"),
        ({"tags": {"team": "a b"}}, "does not take the tag"),
        ({"ssh": {"allow_from": ["2001:db8::/32"]}}, "IPv4"),
    ],
)
def test_what_scp_cannot_do_is_refused_before_any_call(bench: Bench, keys: dict[str, Any], message: str) -> None:
    with pytest.raises(MusterError, match=message):
        bench.launch(**keys)
    assert bench.scp.calls == []


@pytest.mark.parametrize(
    ("lacking", "message"),
    [
        ("zone", f"no service zone {WEST}. Use one of: {EAST}"),
        ("subnet", "it has no public subnet"),
        ("gateway", "it has no attached internet gateway"),
        ("keyPair", "key pairs, and this project has none"),
        ("image", "no standard image of Ubuntu"),
    ],
)
def test_what_the_project_lacks_is_named_before_any_change(bench: Bench, lacking: str, message: str) -> None:
    resources = bench.scp.project.all(lacking)
    for resource in resources[:1] if lacking == "zone" else resources:
        bench.delete_in_console(resource.id)
    with pytest.raises(MusterError, match=message):
        bench.launch()
    assert all(call.is_read for call in bench.scp.calls)


@pytest.mark.parametrize(
    ("keys", "server_type", "image"),
    [
        ({}, "s1v2m8", "Ubuntu 22.04"),
        ({"cpus": "17+", "memory": "64+"}, "h1v24m96", "Ubuntu 22.04"),
        ({"gpus": "A100-80GB:2"}, "g1v32a2", "Ubuntu 22.04 GPU"),
        ({"gpus": "V100"}, "g1v8v1", "Ubuntu 22.04 GPU"),
        ({"instance_type": "s2v4m16"}, "s2v4m16", "Ubuntu 22.04"),
    ],
)
def test_the_choice_of_type_and_image(bench: Bench, keys: dict[str, Any], server_type: str, image: str) -> None:
    head = bench.launch(**keys).cluster.head
    assert (head.instance_type, bench.scp.project.resources[str(head.image)]["imageName"]) == (server_type, image)
    assert not bench.launch(**keys).changed


def test_tags_hold_what_another_controller_needs(bench: Bench) -> None:
    cluster = bench.launch(owner="ml team/ü", ssh={"jump": "me@bastion:2222"}, tags={"team": "a"}).cluster
    key = "ssh-rsa " + "A+/b" * 150
    pin_host_keys(bench.provider(), cluster, {cluster.head.id: key}, bench.context)
    bench.launch(owner="ml team/ü", ssh={"jump": "me@bastion:2222"}, tags={"team": "b"})
    found = bench.find()
    assert (found.owner, found.connection.jump, found.head.host_key) == ("ml team/ü", "me@bastion:2222", key)
    (server,) = bench.scp.leftovers("server")
    assert server.tags["team"] == "b"
    assert PUBLIC_KEY in server.request["initialScript"]["initialScriptContent"]


def test_another_access_key_is_another_owner(bench: Bench) -> None:
    bench.launch()
    bench.scp.secrets["OTHER"] = "other-secret"
    other = {"SCP_ACCESS_KEY": "OTHER", "SCP_SECRET_KEY": "other-secret"}
    bench.context = replace(bench.context, environ={**bench.context.environ, **other})
    with pytest.raises(errors.GuardError):
        bench.down()


def stored_in_format_1(bench: Bench) -> dict[str, Any]:
    stored = json.loads((Path(__file__).parents[2] / "fixtures/formats/scp-1.json").read_text())
    project, west = bench.scp.project, bench.scp.west
    place = {"vpcId": west.vpc.id, "serviceZoneId": west.vpc["serviceZoneId"]}
    server = project.add("server", "RUNNING", west.subnet, securityGroupIds=[], **place, **stored["server"])
    group = project.add("group", "ACTIVE", west.vpc, **place, **stored["group"])
    rule = project.add("rule", "ACTIVE", west.firewall, **stored["rule"])
    server.tags = stored["tags"]
    server.from_api = group.from_api = rule.from_api = True
    return {"server": server, "rule": rule}


def test_format_1_is_read_and_taken_down(bench: Bench) -> None:
    stored_in_format_1(bench)
    cluster = bench.find()
    assert (cluster.status, cluster.head.hardware.memory_gb, cluster.head.disk_gb) == ("up", 8, 100)
    bench.down()
    assert bench.scp.leftovers() == []


def test_newer_formats_are_refused(bench: Bench) -> None:
    stored = stored_in_format_1(bench)
    stored["server"].tags["muster-format"] = "2"
    stored["rule"].fields["ruleDescription"] = stored["rule"]["ruleDescription"].replace("v1", "v2")
    for query in (bench.find, bench.down, lambda: bench.provider().query_resources(WEST, "train")):
        with pytest.raises(MusterError, match=r"newer muster.cluster"):
            query()
    assert "newer muster.cluster" in list_clusters(bench.provider(), bench.context, leftovers=True).notes[0]
