"""Dry runs of files, of steps and of the guard for outputs, with real skylets in folders and no Ray."""

import random
import shutil

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._provision.errors import GuardError
from ansible_collections.muster.cluster.plugins.module_utils._provision.options import LaunchOptions
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import Node
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.changes import MASK, hide, masked
from ansible_collections.muster.cluster.plugins.module_utils._skylet.protocol.outputs import OUTPUTS_DECLARE
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.change import Change, task_result

from tests.dry_runs import stamps
from tests.role_runs import RoleNode
from tests.unit.jobs.test_ending import BY_NAME, bench  # noqa: F401


def edit_at_random(root, chance):
    path = root / chance.choice(["a", "b", "folder", "folder/a", "folder/deep/b"])
    action = chance.choice(["write", "write", "remove", "mode", "link"])
    if any(parent.is_file() or parent.is_symlink() for parent in path.parents if parent.is_relative_to(root)):
        return
    if action == "mode":
        if path.is_file():
            path.chmod(chance.choice([0o644, 0o755]))
        return
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    if action == "write":
        path.write_text(chance.choice(["one", "three"]))
    elif action == "link":
        path.symlink_to("nowhere")


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_files_change_as_foreseen_whatever_either_side_has_done(tmp_path, seed):
    node, project, chance = RoleNode.in_folder(tmp_path), tmp_path / "project", random.Random(seed)
    project.mkdir()
    (project / "kept").write_text("always")
    for _ in range(8):
        before = stamps(node.home)
        foreseen = node.preview("file_mounts", workdir="project")
        assert stamps(node.home) == before
        assert foreseen == node.apply("file_mounts", workdir="project").changes
        for root in chance.choices([project, project, node.home / "workdir"], k=2):
            edit_at_random(root, chance)


def test_a_step_says_the_same_before_and_after_it_runs(tmp_path):
    node = RoleNode.in_folder(tmp_path)
    node.configure(secrets={"TOKEN": "planted-5ecret"})
    node.apply("docker_init", host_setup="true planted-5ecret")
    assert node.preview("docker_init", host_setup="true planted-5ecret") == []
    expected = Change(
        "step `host_setup`", "`host_setup` changed", {"host_setup": f"true {MASK}"}, {"host_setup": "true"}
    )
    assert node.preview("docker_init", host_setup="true") == [expected]
    assert node.apply("docker_init", host_setup="true").changes == [expected]

    with pytest.raises(MusterError, match="exited with status 1"):
        node.apply("docker_init", host_setup="false")
    assert [each.why for each in node.preview("docker_init", host_setup="true")] == ["its last run did not finish"]


def test_a_secret_that_has_been_replaced_is_not_shown_in_the_old_script(tmp_path):
    node = RoleNode.in_folder(tmp_path)
    for secret in ("planted-old", "planted-new"):
        node.configure(secrets={"TOKEN": secret})
        [change] = node.apply("docker_init", host_setup=f"true {secret}").changes
    assert (change.before, change.after) == ({"host_setup": MASK}, {"host_setup": f"true {MASK}"})


def test_a_task_shows_values_only_with_diff_and_fails_for_a_refusal():
    change = Change("secrets", "they changed", *masked({"A": "1", "B": "2"}, {"A": "1", "B": "3"}))
    assert task_result("one", [change], with_diff=False) == {"changed": True, "changes": ["secrets: they changed"]}
    [diff] = task_result("one", [change], with_diff=True)["diff"]
    assert (diff["before"], diff["after"]) == (f"A: '{MASK}'\nB: '{MASK}'\n", f"A: '{MASK}'\nB: '{MASK} (changed)'\n")
    with pytest.raises(MusterError, match="one: step `ray` would be refused: a job runs"):
        task_result("one", [Change("step `ray`", "it changed", refusal="a job runs")], with_diff=False)


def test_the_login_of_a_url_is_masked_unless_it_cannot_be_a_secret():
    kept = ["git+ssh://git@host/repo", "https://${USER}:${TOKEN}@host/simple", "https://host/a@b"]
    assert hide([*kept, "https://me:word@host/"]) == [*kept, f"https://{MASK}@host/"]


def refusals(act):
    """What the dry run and then the run are refused with."""
    texts = []
    for check in (True, False):
        with pytest.raises(GuardError) as refusal:
            act(check)
        texts.append((refusal.value.guard, str(refusal.value).split("\n")[:3]))
    return texts


def test_down_foresees_a_target_that_cannot_be_written(bench):  # noqa: F811
    bench.launch()
    bench.head.shell_script("mkdir out; echo weights > out/model")
    bench.results.write_text("a file")
    foreseen, real = refusals(lambda check: bench.clusters.terminate(BY_NAME, check=check))
    assert foreseen == real and "out on test-head: 1 file (model)" in real[1][1]


def test_a_smaller_launch_foresees_what_a_worker_would_lose(bench):  # noqa: F811
    bench.launch(nodes=2)
    bench.nodes[1].client.call(OUTPUTS_DECLARE, {"outputs": [("out", None)]})
    bench.nodes[1].shell_script("mkdir out; echo weights > out/model")
    smaller, options = parse_spec({"name": "test", "nodes": 1}), LaunchOptions(force=["shrink"])
    assert bench.clusters.plan(smaller, options).changed and not bench.results.exists()
    bench.forget_the_folders()
    foreseen, real = refusals(lambda check: (bench.clusters.plan if check else bench.clusters.launch)(smaller, options))
    assert foreseen == real and real[0] == "unsaved"


def test_stop_foresees_what_a_node_that_cannot_stop_would_lose(bench, monkeypatch):  # noqa: F811
    bench.launch(nodes=2)
    bench.nodes[1].shell_script("mkdir out; echo weights > out/model")
    bench.forget_the_folders()
    assert bench.clusters.stop(BY_NAME, check=True).changed
    monkeypatch.setattr(Node, "can_stop", property(lambda node: node.role == "head"))
    foreseen, real = refusals(lambda check: bench.clusters.stop(BY_NAME, check=check))
    assert foreseen == real and bench.states == ["running", "running"]


def test_fetch_foresees_whether_it_would_copy(bench):  # noqa: F811
    def guard():
        return bench.clusters.output_guard(BY_NAME, bench.clusters.find(BY_NAME))

    bench.launch()
    bench.head.shell_script("mkdir out; echo weights > out/model")
    assert guard().plan_fetch().changed and not bench.results.exists()
    assert guard().fetch().changed
    assert not guard().plan_fetch().changed
    (bench.results / "model").unlink()
    assert guard().plan_fetch().changed and guard().fetch().changed
