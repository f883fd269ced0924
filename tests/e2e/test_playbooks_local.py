"""The playbooks on the local provider, as a user runs them. The tests share one cluster and go in order."""

import json
import re
import time
from pathlib import Path

import pytest

from tests.cloud.controller import REPOSITORY

pytestmark = pytest.mark.ray

DEMO = REPOSITORY / "examples/word_count/cluster.yml"


@pytest.fixture(scope="module")
def launched(local_controller):
    return local_controller.playbook("launch", muster_file=DEMO).ok()


@pytest.fixture
def demo(local_controller, launched):
    return lambda playbook, *arguments, **variables: local_controller.playbook(
        playbook, *arguments, muster_name="demo", **variables
    )


def ray_pids(controller):
    return sorted(pid for pid, line in controller.processes().items() if "/raylet/raylet " in line)


def test_the_demo_works_on_every_node_and_says_what_to_do_next(launched):
    (cluster,) = launched.result["clusters"]
    assert (cluster["name"], cluster["provider"], cluster["status"]) == ("demo", "local", "up")
    assert [node["role"] for node in cluster["nodes"]] == ["head", "worker", "worker"]
    for node in cluster["nodes"]:
        assert f"node {node['internal_ip']} counted" in launched.output
    assert [(job["id"], job["status"], job["exit_code"]) for job in launched.result["jobs"]] == [(1, "succeeded", 0)]
    assert "muster.cluster.down -e muster_name=demo" in launched.output
    assert "[WARNING]" not in launched.output


def test_a_launch_keeps_a_log_and_a_timeline(launched, demo):
    assert "words on 3 nodes" in Path(launched.result["log"]).read_text()
    assert {"provision", "skylet", "ray", "job"} <= {entry["phase"] for entry in launched.result["timeline"]}
    events = json.loads(Path(launched.result["trace"]).read_text())["traceEvents"]
    tracks = {event["args"]["name"] for event in events if event["ph"] == "M"}
    assert tracks == {"controller", "demo-head", "demo-worker-1", "demo-worker-2"}
    assert "Job 1 succeeded" in demo("logs", muster_log="provision").ok().output


def test_a_launch_by_name_applies_no_defaults_and_changes_nothing(local_controller, demo):
    before = ray_pids(local_controller)
    again = demo("launch").ok()
    assert again.changed == 0
    assert len(again.result["clusters"][0]["nodes"]) == len(before) == 3
    assert ray_pids(local_controller) == before


def test_output_is_live_and_never_templated_and_a_failed_job_fails_the_playbook(local_controller, launched):
    gate = local_controller.cwd / "gate"
    script = f"echo 'first {{{{ 6 * 7 }}}}'; until test -e {gate}; do sleep 0.1; done; exit 3"
    run = local_controller.start("exec", muster_file=local_controller.write("job.yml", {"name": "demo", "run": script}))
    run.wait_for("first {{ 6 * 7 }}")
    assert run.rc is None
    gate.touch()
    run.failed("failed with exit code 3")
    assert [(job["status"], job["exit_code"]) for job in run.result["jobs"]] == [("failed", 3)]
    assert run.result["clusters"][0]["status"] == "up"


def test_a_detached_job_is_shown_cancelled_and_read_back(demo):
    job = demo("exec", muster_run="echo begun; sleep 600", muster_detach="yes").ok().result["jobs"][0]
    status = demo("status").ok()
    assert status.changed == 0
    assert {each["id"]: each["status"] for each in status.result["jobs"]}[job["id"]] == "running"
    assert status.result["clusters"][0]["status"] == "up"
    assert status.result["clusters"][0]["autostop"]["idle"] == 1800
    assert demo("cancel").ok().result["jobs"][0]["status"] == "cancelled"
    assert "begun" in demo("logs", muster_job_id=str(job["id"]), muster_tail="5").ok().output


def test_a_job_is_cancelled_and_shown_by_its_name(demo):
    for name in ("tb", "train"):
        demo("exec", muster_run=f"echo I am {name}; sleep 600", muster_job_name=name, muster_detach=True).ok()
    (cancelled,) = demo("cancel", muster_job_name="tb").ok().result["jobs"]
    assert (cancelled["name"], cancelled["status"]) == ("tb", "cancelled")
    assert "I am tb" in demo("logs", muster_job_name="tb").ok().output
    (other,) = demo("status", muster_job_name="train").ok().result["jobs"]
    assert (other["name"], other["status"]) == ("train", "running")
    demo("cancel", muster_all=True).ok()


def test_outputs_and_logs_come_back(local_controller, demo):
    demo("exec", muster_run="mkdir -p out; echo 42 > out/answer", muster_outputs={"./results": "out"}).ok()
    assert (local_controller.cwd / "results/answer").read_text() == "42\n"
    demo("fetch", muster_outputs={"./again": "out"}).ok()
    assert (local_controller.cwd / "again/answer").read_text() == "42\n"
    demo("logs", muster_log_dir="logs").ok()
    assert "words on 3 nodes" in (local_controller.cwd / "logs/job-1.log").read_text()
    assert (local_controller.cwd / "logs/setup-demo-worker-2.log").exists()


def test_exec_refuses_what_only_a_launch_applies(demo):
    assert demo("exec", muster_run="true", muster_pip="cowsay").failed("pip changed since").result["jobs"] == []


def test_tags_choose_the_phases(local_controller, launched):
    only_run = local_controller.playbook("launch", "--tags", "run", muster_file=DEMO, muster_run="echo just-this").ok()
    assert "just-this" in only_run.output
    assert "demo-worker-1              :" not in only_run.output
    no_run = local_controller.playbook("launch", "--skip-tags", "run", muster_file=DEMO).ok()
    assert (no_run.result["jobs"], no_run.changed) == ([], 0)


def test_autostop_set_by_hand_outlasts_a_launch(demo):
    assert demo("autostop", muster_autostop="2h").ok().changed == 1
    assert re.search("Autostop: +stop (in|after) (2h|1h 5)", demo("launch").ok().output)


@pytest.mark.parametrize("arguments", [(), ("--skip-tags", "provision")])
def test_a_batch_run_never_takes_down_a_cluster_that_it_found(local_controller, launched, arguments):
    run = local_controller.playbook("launch", *arguments, muster_file=DEMO, muster_down="always")
    assert run.failed("exists already").result["clusters"][0]["status"] == "up"
    assert len(ray_pids(local_controller)) == 3


def test_shrinking_needs_its_guard(demo):
    refused = demo("launch", muster_nodes="2").failed("muster_force=shrink")
    assert len(refused.result["clusters"][0]["nodes"]) == 3
    assert len(demo("launch", muster_nodes="2", muster_force="shrink").ok().result["clusters"][0]["nodes"]) == 2


def test_stop_and_start_keep_the_files_and_run_no_job(local_controller, demo):
    assert demo("stop").ok().result["clusters"][0]["status"] == "stopped"
    assert not local_controller.processes()
    demo("exec", muster_run="true").failed("muster.cluster.start -e muster_name=demo")
    started = local_controller.playbook("start", muster_file=DEMO).ok()
    assert (len(started.result["clusters"][0]["nodes"]), started.result["jobs"]) == (2, [])
    assert "\n42\n" in demo("exec", muster_run="cat out/answer").ok().output


def test_down_leaves_nothing_but_the_logs(local_controller, demo):
    assert demo("down", "--check").ok().result["clusters"][0]["status"] == "up"
    assert demo("down").ok().result["clusters"][0]["status"] == "absent"
    assert not local_controller.processes()
    assert not list(local_controller.home.glob(".local/state/muster/local/demo"))
    assert local_controller.playbook("down", muster_file=DEMO).ok().changed == 0
    demo("down").failed("There is no cluster demo on this machine")


def test_a_batch_run_saves_its_results_comes_down_and_keeps_the_failure(local_controller):
    spec = {
        "name": "batch",
        "ray": {"dashboard": False},
        "outputs": {"./saved": "out"},
        "run": f"mkdir out; echo partial > out/state; echo stamp-{(stamp := time.time_ns())}; exit 7",
    }
    # The last play must go by the file as it was first read.
    file = local_controller.write("batch.yml", {**spec, "setup": f"mv {local_controller.cwd}/batch.yml ~/renamed.yml"})
    run = local_controller.playbook("launch", muster_file=file, muster_down="always", muster_log_dir="kept")
    assert not Path(file).exists()
    run.failed("failed with exit code 7")
    assert run.result["clusters"][0]["status"] == "absent"
    assert (local_controller.cwd / "saved/state").read_text() == "partial\n"
    assert f"stamp-{stamp}" in (local_controller.cwd / "kept/job-1.log").read_text()
    assert not local_controller.processes()
