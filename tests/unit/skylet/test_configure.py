"""What `configure` reports and foresees, and how a head that only roles have set up knows its workers. No Ray runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._skylet.client import NodeError
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.node import (
    CONFIGURE,
    CONFIGURE_CHECK,
    HALT,
    WORKERS,
)
from skylet.host import templates
from skylet.protocol.templates import Template

from tests.cloud.waiting import wait_until
from tests.job_nodes import files_in
from tests.skylet_nodes import DaemonNode

pytestmark = pytest.mark.isolated

DAEMON = "skylet's daemon"
BY_ROLES = {"provider": None, "peers": []}
POWER_OFF = {"stop": ["true"], "terminate": ["true"], "as_root": False}


@pytest.fixture
def new_node(tmp_path):
    with ExitStack() as nodes:
        yield lambda name, head=None: nodes.enter_context(closing(DaemonNode(tmp_path / name, name, head)))


def stored(node):
    """All but what a running daemon writes by itself."""
    files = files_in(node.layout.root)
    return {name: data for name, data in files.items() if not name.startswith(("code/", "logs/", "jobs/", "clocks"))}


def foresee(node, request, *earlier):
    return node.client.call(CONFIGURE_CHECK, {"request": request, "earlier": earlier})["changes"]


def test_a_dry_run_writes_nothing_and_names_exactly_what_the_real_one_then_changes(new_node):
    node = new_node("head")

    def apply(**request):
        request, before = {"node": {}, **request}, stored(node)
        foreseen = foresee(node, request)
        assert stored(node) == before
        reply = node.client.call(CONFIGURE, request)
        assert (reply["changes"], reply["changed"]) == (foreseen, True)
        assert "hunter" not in json.dumps(reply)
        assert foresee(node, request) == node.client.call(CONFIGURE, request)["changes"] == []
        return {change["what"]: (change.get("before"), change.get("after")) for change in foreseen}

    place = {"address": node.address, "first_port": node.first_port, "socket_dir": str(node.socket_dir)}
    assert list(apply(node={**place, "env": {"A": "1", "B": "2"}})) == ["settings", "env", "token", "commands", DAEMON]
    assert apply(node={"env": {"A": "1", "B": "3"}}) == {"env": ({"B": "2"}, {"B": "3"}), DAEMON: (None, None)}
    assert apply(secrets={"KEY": "hunter1"}) == {"secrets": (None, {"KEY": "********"})}
    assert apply(more_secrets={"KEY": "hunter2"}) == {"secrets": ({"KEY": "********"}, {"KEY": "******** (changed)"})}
    assert apply(node={"env": {"A": "1", "B": "is hunter2"}})["env"] == ({"B": "3"}, {"B": "is ********"})
    assert list(apply(token="hunter3")) == ["token", DAEMON]
    assert apply(autostop={"idle": 600, "power_off": POWER_OFF})["autostop"][1]["idle"] == 600
    assert list(apply(autostop={"idle": 600, "power_off": {**POWER_OFF, "files": {"key": "hunter4"}}})) == ["power-off"]
    default, own = templates.default(Template.LOG_ROTATION), "job_log = 1G\n"
    assert apply(node={"templates": {Template.LOG_ROTATION: own}})["log rotation"] == (default, own)
    assert apply(node={"templates": {Template.LOG_ROTATION: default}})["log rotation"] == (own, default)
    assert "templates" not in json.loads(node.layout.config.read_text())
    (node.layout.root / "shell").unlink()
    assert list(apply()) == ["commands"]
    node.client.call(HALT, {})
    assert list(apply()) == ["node", DAEMON]


def test_a_dry_run_counts_on_its_earlier_requests_and_refuses_as_the_real_one_does(new_node):
    node = new_node("head")
    node.configure()
    first = {"node": {"env": {"A": "1"}}, "secrets": {"KEY": "one"}, "autostop": {"idle": 60, "power_off": None}}
    assert foresee(node, first) and foresee(node, first, first) == foresee(node, {"node": {}}, first) == []
    assert [change["what"] for change in foresee(node, {"node": {"env": {}}}, first)] == ["env", DAEMON]
    with pytest.raises(NodeError, match="part of the cluster `test`"):
        foresee(node, {"node": {"cluster": "other"}})


def peers(head):
    return [(peer["name"], peer["ip"]) for peer in head.status()["peers"][1:]]


def test_a_head_lists_workers_that_join_at_once_move_or_are_replaced_and_its_daemon_goes_on(new_node):
    head = new_node("head")
    head.configure(node=BY_ROLES)
    daemon, workers = head.daemon_pid(), [(f"w{number}", f"127.0.9.{number}") for number in range(1, 7)]

    def join(name, ip, **more):
        return head.client.call(WORKERS, {"join": {"name": name, "ip": ip}, **more})

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda worker: join(*worker)["added"], reversed(workers)))
    assert peers(head) == workers
    assert join(*workers[0]) == {"added": [], "removed": []}
    foreseen = join("w1", "127.0.9.20", check=True)
    assert peers(head) == workers
    assert join("w1", "127.0.9.20") == foreseen and foreseen["removed"] == [{"name": "w1", "ip": "127.0.9.1"}]
    join("w7", "127.0.9.2")
    assert peers(head) == [("w1", "127.0.9.20"), *workers[2:], ("w7", "127.0.9.2")]
    with pytest.raises(NodeError, match="the name or the address of this head"):
        join("w8", head.address)
    reply = head.client.call(CONFIGURE, {"node": {"role": "head"}})
    assert (reply["changed"], len(reply["workers"]), head.daemon_pid()) == (False, 6, daemon)


def test_the_list_of_a_launch_is_left_as_it_is(new_node):
    head = new_node("head")
    head.configure()
    assert not head.client.call(WORKERS, {"join": {"name": "w1", "ip": "127.0.9.1"}})["added"]


@pytest.mark.slow
def test_a_head_forgets_only_workers_that_are_silent(new_node):
    head = new_node("head")
    living, gone = new_node("living", head), new_node("gone", head)
    for node in (head, living, gone):
        node.configure(node=BY_ROLES)
    wait_until(lambda: len(head.status()["nodes"]) == 3, "both to be heard")
    for node in (living, gone):
        head.client.call(WORKERS, {"join": {"name": node.name, "ip": node.address}})
    gone.client.call(HALT, {})
    head.client.call(WORKERS, {"forget": ["living", "gone"]})
    assert peers(head) == [("living", living.address)]


def test_a_worker_with_no_autostop_of_its_own_keeps_its_head_up_and_then_ends_as_it_does(new_node):
    head = new_node("head")
    worker = new_node("worker", head)
    head.configure(node=BY_ROLES, autostop={"idle": 3600, "down": True})
    worker.configure(node=BY_ROLES)
    script = "(while test ! -e done; do date >> log; sleep 0.1; done) >/dev/null 2>&1 &"
    assert worker.shell("sh", "-c", script).returncode == 0
    wait_until(lambda: any(why.endswith("on worker") for why in head.status()["autostop"]["busy"]), "its work to count")
    (worker.workdir / "done").touch()
    head.configure(node=BY_ROLES, autostop={"idle": 1, "down": True})
    wait_until(lambda: head.layout.halted.exists() and worker.layout.halted.exists(), "both to end")
    assert wait_until(lambda: worker.status()["halted"], "its reason") == "autodown"
