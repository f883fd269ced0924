"""The files that the head gets, run as skylet runs them."""

import ast
import math
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._provision.lifecycle import arm_power_off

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
        assert list(armed) == [self.cluster.head.id]
        self.power_off = armed[self.cluster.head.id]
        for name, text in self.power_off.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)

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
