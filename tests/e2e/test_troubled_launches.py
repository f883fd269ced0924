"""Launches during which the control machine's disk fills, its files change, or the launch is cancelled."""

import shutil
from pathlib import Path

import pytest

from tests.cloud.waiting import wait_until
from tests.small_disk import fill, small_disk

pytestmark = [pytest.mark.slow, pytest.mark.hosts, pytest.mark.usefixtures("empty_account")]

SPEC = {"provider": "aws", "ray": {"dashboard": False, "object_store_gb": 0.1}}
WAIT = "echo waiting; until test -e ~/go; do sleep 0.1; done"


def let_go(cloud):
    (instance,) = cloud.aws.instances("running")
    cloud.host(instance.id).run("touch go")


@pytest.mark.parametrize("filled", [False, True], ids=["by the log", "by something else"])
def test_a_batch_run_ends_well_although_the_state_folders_disk_fills(cloud, filled):
    user = cloud.controller()
    run_script = f"{WAIT}; seq 2000000; mkdir out; echo 42 > out/answer"
    spec = {**SPEC, "name": "chatty", "outputs": {"./results": "out"}, "run": run_script}
    # Ansible's own temporary folder, with the journal, is on that disk too.
    with small_disk(user.home, 8):
        run = user.start("launch", muster_spec=spec, muster_down="success").wait_for("\nwaiting")
        if filled:
            fill(user.home)
        let_go(cloud)
        run.ok()
        assert run.output.count("[WARNING]") == 1 and "No space left" in " ".join(run.output.split())
    assert "\n2000000\n" in run.output
    assert (user.cwd / "results/answer").read_text() == "42\n"
    assert cloud.leftovers() == []


def test_a_later_play_that_cannot_even_begin_says_what_is_billed(cloud):
    user = cloud.controller()
    spec = {**SPEC, "name": "lost", "host_setup": WAIT, "run": "true"}
    run = user.start("launch", muster_spec=spec).wait_for(") waiting")
    (saved,) = user.home.glob(".ansible/tmp/*/muster-*/launch")
    shutil.rmtree(saved)
    let_go(cloud)
    (instance,) = cloud.aws.instances("running")
    assert instance.id in run.failed("Still running and billed").result["error"]
    user.playbook("down", muster_name="lost").ok()


def test_a_launch_that_is_cancelled_leaves_a_cluster_that_stops_by_the_default_autostop(cloud):
    user = cloud.controller()
    spec = {**SPEC, "name": "left", "run": WAIT}
    run = user.start("launch", muster_spec=spec, muster_default_autostop="1h").wait_for("\nwaiting")
    run.kill()
    assert user.playbook("status", muster_name="left").ok().result["clusters"][0]["autostop"]["idle"] == 3600
    user.playbook("autostop", muster_name="left", muster_autostop="5s").ok()
    again = user.playbook("launch", "--skip-tags", "run", muster_spec=spec, muster_default_autostop="1h").ok()
    assert "stop after 5s idle" in again.output
    let_go(cloud)
    wait_until(lambda: cloud.aws.instances("stopped"), "the stop")
    user.playbook("down", muster_name="left").ok()


def test_a_managed_job_is_the_one_that_was_read_before_its_job_controller_was_made(cloud):
    user = cloud.controller()
    file = user.write("job.yml", {**SPEC, "name": "first", "run": "true"})
    controller = {"host_setup": WAIT, "ray": SPEC["ray"]}
    run = user.start("managed_launch", muster_file=file, muster_controller=controller, muster_detach=True)
    run.wait_for(") waiting")
    Path(file).write_text("name: second\nnonsense: 1\n")
    let_go(cloud)
    assert [job["name"] for job in run.ok().result["jobs"]] == ["first"]
