"""Each test is a bug that SkyPilot's SCP provider has, or once had."""

import math
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._provision.errors import CleanupError

from tests.cloud.scp.bench import Bench
from tests.cloud.scp.project import ApiError
from tests.cloud.scp.server import Call, Killed


def refuse_rule_after(bench: Bench, count: int) -> None:
    def refuse(_call: Call) -> None:
        if len(bench.scp.leftovers("rule", bench.scp.west.firewall)) == count:
            raise ApiError(400, "The first cause")

    bench.scp.hook(refuse, "create_firewall_rule", times=math.inf)


def test_each_rule_is_undone_exactly_once_and_in_reverse_order(bench: Bench) -> None:
    bench.scp.project.step = 0  # No call is answered "busy", so each one in the record took effect.
    refuse_rule_after(bench, 3)
    with pytest.raises(MusterError, match="The first cause"):
        bench.launch(nodes=2)
    undone = [call for call in bench.scp.calls if call.name.startswith("delete_")]
    assert list(dict.fromkeys(call.name for call in undone)) == [
        "delete_firewall_rules",
        "delete_server",
        "delete_group",
    ]
    rules = [rule for call in undone for rule in call.body.get("ruleIds", [])]
    assert len(rules) == len(set(rules)) == 3
    assert bench.scp.leftovers() == []


@pytest.mark.parametrize(("create", "poll"), [("server", "get_server"), ("firewall_rule", "list_firewall_rules")])
def test_not_found_while_polling_does_not_create_again(bench: Bench, create: str, poll: str) -> None:
    bench.scp.project.step = 0
    bench.scp.hook(lambda _call: bench.scp.fail(poll, 404, times=3), f"create_{create}", after=True)
    assert bench.launch().cluster.status == "up"
    assert (bench.scp.count("create_server"), bench.scp.count("create_firewall_rule")) == (1, 2)


def test_teardown_needs_no_local_file(bench: Bench, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    bench.launch(nodes=2)
    assert not list(tmp_path.iterdir()) and not bench.context.state_dir.exists()
    assert len(bench.down(regions=None).removed) == 2
    assert bench.scp.leftovers() == []


def test_stopped_servers_do_not_count_as_running(bench: Bench) -> None:
    bench.launch(nodes=2)
    bench.stop()
    assert bench.find().status == "stopped"
    assert len(bench.launch(nodes=2).resumed) == 2


def test_long_names_that_start_alike_share_nothing(bench: Bench) -> None:
    first, second = (f"a-long-name-that-is-cut-short-{end}" for end in "12")
    bench.launch(name=first)
    kept = bench.scp.leftovers()
    bench.launch(name=second)
    assert len(bench.scp.leftovers("group")) == 2
    bench.down(name=second)
    assert bench.scp.leftovers() == kept


def test_a_failure_before_a_server_runs_does_not_leak_it(bench: Bench) -> None:
    bench.scp.project.fates = [("CREATING",) * 300 + ("RUNNING",)]
    bench.scp.hook(lambda _call: bench.scp.fail("get_server", times=math.inf), "create_server", after=True)
    with pytest.raises(MusterError, match="Injected failure"):
        bench.launch()
    assert bench.scp.leftovers() == []


def test_rules_that_cannot_be_undone_do_not_keep_servers_or_hide_the_cause(bench: Bench) -> None:
    refuse_rule_after(bench, 3)
    bench.scp.fail("delete_firewall_rules", message="The second cause", times=math.inf)
    with pytest.raises(CleanupError, match=r"(?s)The first cause.*The second cause"):
        bench.launch(nodes=2)
    assert {resource.parent for resource in bench.scp.leftovers()} == {bench.scp.west.firewall}
    bench.scp.faults.clear()
    bench.down()
    assert bench.scp.leftovers() == []


def test_one_server_that_cannot_be_undone_does_not_keep_the_others(bench: Bench) -> None:
    refuse_rule_after(bench, 3)
    bench.scp.fail("delete_server")
    with pytest.raises(CleanupError, match="The first cause") as raised:
        bench.launch(nodes=3)
    bench.settle()
    (server,) = bench.scp.leftovers("server")
    assert server.id in str(raised.value)
    assert bench.scp.leftovers("rule", bench.scp.west.firewall) == []


def test_a_server_that_never_runs_meets_a_deadline_and_is_named(bench: Bench) -> None:
    bench.scp.project.fates = [("CREATING",)]
    with pytest.raises(CleanupError, match=r"(?s)Not running after 1h.*Still billed: train-head"):
        bench.launch()
    assert any("is CREATING" in line for line in bench.progress)


def test_a_rule_that_never_becomes_active_meets_a_deadline(bench: Bench) -> None:
    def stall(_call: Call) -> None:
        bench.scp.leftovers("rule")[-1].upcoming.clear()

    bench.scp.hook(stall, "create_firewall_rule", after=True)
    with pytest.raises(MusterError, match="Gave up waiting for the rules of FIREWALL"):
        bench.launch()
    assert bench.scp.leftovers() == []


def test_the_state_error_ends_the_wait_at_once(bench: Bench) -> None:
    bench.scp.project.fates = [("CREATING", "ERROR")]
    with pytest.raises(MusterError, match="did not start: SCP reports the state ERROR"):
        bench.launch(nodes=2)
    assert bench.scp.leftovers() == []
    assert bench.clock.slept < 300


def test_rules_go_into_the_gateways_firewall_which_is_not_the_first(bench: Bench) -> None:
    bench.launch()
    first, gateways = bench.scp.project.all("firewall", bench.scp.west.vpc)
    assert (len(bench.scp.leftovers("rule", first)), len(bench.scp.leftovers("rule", gateways))) == (0, 2)


def test_servers_and_rules_beyond_the_first_page(bench: Bench) -> None:
    bench.scp.project.add_strangers(bench.scp.west, 50)
    strangers = dict(bench.scp.project.resources)
    bench.launch(nodes=3)
    assert not bench.launch(nodes=3).changed
    bench.down()
    bench.settle()
    assert bench.scp.project.resources == strangers


def test_a_deletion_between_two_pages_hides_no_server(bench: Bench) -> None:
    bench.scp.project.add_strangers(bench.scp.west, 20)
    bench.launch()
    stranger = bench.scp.project.all("server")[0]
    bench.scp.hook(lambda _call: bench.delete_in_console(stranger.id), "list_servers", after=True)
    assert bench.find().status == "up"


@pytest.mark.parametrize(("state", "status"), [("ERROR", "degraded"), ("A_NEW_STATE", "starting")])
def test_status_survives_any_state(bench: Bench, state: str, status: str) -> None:
    bench.launch(nodes=2)
    bench.scp.project.move(bench.scp.leftovers("server")[0], state)
    assert bench.find().status == status


@pytest.mark.parametrize("states", [("ERROR",), ("STOPPING", "STOPPED"), ("EDITING",) * 200 + ("RUNNING",)])
def test_teardown_skips_no_state(bench: Bench, states: tuple[str, ...]) -> None:
    bench.launch()
    bench.scp.project.move(bench.scp.leftovers("server")[0], *states)
    bench.down()
    assert bench.scp.leftovers() == []


@pytest.mark.parametrize("call", ["delete_firewall_rules", "delete_server", "delete_group"])
def test_teardown_reports_what_it_could_not_delete(bench: Bench, call: str) -> None:
    bench.launch()
    bench.scp.fail(call, 403, "Access denied", times=math.inf)
    with pytest.raises(CleanupError, match=r"not fully deleted.*Access denied"):
        bench.down()


def test_a_server_is_deleted_only_once_its_rules_are_really_gone(bench: Bench) -> None:
    bench.launch()
    bench.scp.project.step = 60
    seen = []
    bench.scp.hook(lambda _call: seen.append(bench.scp.leftovers("rule", bench.scp.west.firewall)), "delete_server")
    bench.down()
    assert seen == [[]]


def test_polls_sleep(bench: Bench) -> None:
    bench.scp.project.step = 120
    bench.launch()
    assert len(bench.scp.calls) < bench.clock.slept / 2


def test_ray_is_not_open_to_the_internet_and_nodes_reach_each_other_on_any_port(bench: Bench) -> None:
    head = bench.launch().cluster.head
    (group,) = bench.scp.leftovers("group")
    assert bench.inbound(group) == {("192.168.0.0/24", "members", "all"), ("0.0.0.0/0", "members", "22")}
    assert bench.inbound(bench.scp.west.firewall) == {("0.0.0.0/0", head.internal_ip, "22")}


def test_stop_waits_for_a_server_of_a_killed_launch_to_be_listed(bench: Bench) -> None:
    bench.launch()
    bench.scp.project.step, bench.scp.project.list_lag = 0.1, 4
    bench.scp.hook(lambda call: bench.scp.kill(at=call.number + 1), "create_server", after=True)
    with pytest.raises(Killed):
        bench.launch(nodes=2)
    bench.scp.faults.clear()
    bench.stop()
    assert bench.states() == ["STOPPED"] * 2
