"""The files that the nodes get, run as skylet runs them."""

import ast
import math
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.autostop import power_off_of_worker
from ansible_collections.muster.cluster.plugins.module_utils._provision.lifecycle import arm_power_off
from skylet.features.autostop.power import store_files

from tests.cloud.scp.bench import Bench
from tests.cloud.scp.server import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.isolated


class Head:
    def __init__(self, bench: Bench, folder: Path) -> None:
        bench.scp.project.step = 0
        bench.launch(name="other")
        self.others = bench.scp.leftovers()
        self.bench, self.folder, self.cluster = bench, folder, bench.launch(nodes=3).cluster
        armed = arm_power_off(bench.provider(scp={"head_credentials": True}), self.cluster, terminate=False)
        self.armed = armed
        self.become(self.cluster.head.id)

    def become(self, node_id: str) -> None:
        self.power_off = self.armed[node_id]
        store_files(self.folder, self.power_off.files)

    def run(self, argv: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(argv, cwd=self.folder, capture_output=True, text=True)

    def states(self) -> list[str]:
        self.bench.settle()
        return [node.state for node in self.bench.find().nodes]


@pytest.fixture
def head(bench: Bench, tmp_path: Path) -> Iterator[Head]:
    with bench.scp.serve():
        bench.context = replace(bench.context, environ={**bench.context.environ, **bench.scp.environ})
        yield Head(bench, tmp_path)


def test_no_key_is_handed_out_unless_the_user_allows_it(bench: Bench) -> None:
    assert arm_power_off(bench.provider(), bench.launch().cluster, terminate=True) == {}


def test_the_key_is_in_one_file_and_the_code_suits_python_3_9(head: Head) -> None:
    assert [name for name, text in head.power_off.files.items() if SECRET_KEY in text] == ["scp.json"]
    assert SECRET_KEY not in repr(head.power_off)
    for path in head.folder.glob("*/*.py"):
        ast.parse(path.read_text(), feature_version=(3, 9))


def test_stop_ends_with_the_head_and_spares_other_clusters(head: Head) -> None:
    assert head.run(head.power_off.stop).returncode == 0
    assert head.states() == ["stopped"] * 3
    assert [call.ids for call in head.bench.scp.calls if call.name == "stop_server"][-1] == (head.cluster.head.id,)
    assert head.bench.find("other").status == "up"


def test_the_head_stays_up_while_a_worker_does(head: Head) -> None:
    head.bench.scp.fail("stop_server")
    failed = head.run(head.power_off.stop)
    assert (failed.returncode, "Injected failure" in failed.stderr, "Traceback" in failed.stderr) == (1, True, False)
    assert head.states()[0] == "running" and head.states().count("stopped") == 1
    assert head.run(head.power_off.stop).returncode == 0
    assert head.states() == ["stopped"] * 3


def test_terminate_leaves_only_the_group_for_down(head: Head) -> None:
    assert head.run(head.power_off.terminate).returncode == 0
    scp = head.bench.scp
    left = [each for each in scp.leftovers() if each not in head.others and each.parent.kind != "group"]
    assert [each.kind for each in left] == ["group"]
    head.bench.down()
    assert scp.leftovers() == head.others


def test_rules_that_stay_do_not_keep_servers_billed(head: Head) -> None:
    head.bench.scp.fail("delete_firewall_rules", times=math.inf)
    head.run(head.power_off.terminate)
    assert head.states() == []


def test_the_check_changes_nothing_and_fails_with_a_revoked_key(head: Head) -> None:
    assert head.run(head.power_off.check).returncode == 0
    assert head.states() == ["running"] * 3
    del head.bench.scp.secrets[ACCESS_KEY]
    assert "Access key not found" in head.run(head.power_off.check).stderr


@pytest.mark.parametrize(
    ("action", "left"), [("stop", ["running", "stopped", "running"]), ("terminate", ["running"] * 2)]
)
def test_a_worker_ends_itself_without_the_key(head: Head, action: str, left: list[str]) -> None:
    head.become(head.cluster.workers[0].id)
    assert not any(SECRET_KEY in text for text in head.power_off.files.values())
    for path in head.folder.glob("*/*.py"):
        ast.parse(path.read_text(), feature_version=(3, 9))
    assert head.run(getattr(head.power_off, action)).returncode == 0
    assert head.states() == left


def test_a_workers_signatures_serve_for_no_other_server(head: Head) -> None:
    own, other = (node.id for node in head.cluster.workers)
    head.become(own)
    requests = head.folder / "requests.json"
    requests.write_text(requests.read_text().replace(own, other))
    assert "Signature does not match" in head.run(head.power_off.terminate).stderr
    assert head.states() == ["running"] * 3


@pytest.mark.parametrize(
    ("days", "said"), [(3.507, ""), (100, ""), (100.5, "The next is due in 720 min"), (800, "past")]
)
def test_a_worker_that_was_armed_long_ago(head: Head, days: float, said: str) -> None:
    with mock.patch("time.time", return_value=time.time() - days * 86400):
        armed = power_off_of_worker(head.bench.provider()._client.credentials, head.cluster.workers[0].id)
    head.become(head.cluster.workers[0].id)
    assert not store_files(head.folder, armed.files), "new signatures alone are no change"
    done = head.run(armed.stop)
    assert (bool(done.returncode), said in done.stderr) == (bool(said), True)
    assert head.states().count("stopped") == (not said)


def test_only_a_cluster_that_stopped_by_itself_has_stopped_instead(head: Head) -> None:
    bench = head.bench
    arm_power_off(bench.provider(scp={"head_credentials": True}), head.cluster, terminate=True, keep_disks=True)
    assert not bench.stop().cluster.stopped_instead
    bench.resume()
    head.run(head.power_off.stop)
    bench.settle()
    assert bench.find().stopped_instead
