"""The playbooks on the local provider keep every result."""

import sys

import pytest

from tests.cloud.waiting import wait_until
from tests.job_nodes import files_in

pytestmark = [pytest.mark.ray, pytest.mark.slow]

SPEC = {"name": "train", "python": sys.executable, "ray": {"dashboard": False, "object_store_gb": 0.1}}
ON_THE_WORKER = """python -c '
import ray, time
ray.init()
def work():
    print("working", flush=True)
    time.sleep(600)
ray.get(ray.remote(resources={"far": 1}, num_cpus=0)(work).remote())'"""


@pytest.fixture
def user(new_controller):
    user = new_controller()
    yield user
    user.close()


def test_two_jobs_that_end_together_give_whole_files(user):
    file = user.write("cluster.yml", {**SPEC, "outputs": {"./results": "out"}, "head": {"cpus": 2}})
    user.playbook("launch", muster_file=file).ok()
    script = "mkdir -p out; touch {0}.ready; until test -e a.ready -a -e b.ready; do sleep 0.05; done\n"
    script += "head -c 100M /dev/urandom > out/{0}"
    runs = [user.start("exec", muster_file=file, muster_run=script.format(name)) for name in "ab"]
    for run in runs:
        run.ok()
    [out] = user.home.glob(".local/state/muster/local/train/*/home/workdir/out")
    assert files_in(user.cwd / "results") == files_in(out)
    assert sorted(path.stat().st_size for path in out.iterdir()) == [100 << 20] * 2


def test_a_batch_run_saves_patterns_and_what_links_lead_to(user):
    run = "mkdir models run7 out; echo 1 > models/a.pt; echo 2 > run7/w; ln -s ../run7 out/best"
    spec = {**SPEC, "outputs": {"./models": "models/*.pt", "./out": "out"}, "run": run}
    assert user.playbook("launch", muster_spec=spec, muster_down="always").ok().result["clusters"][0]["nodes"] == []
    assert files_in(user.cwd) == {"models/a.pt": b"1\n", "out/best/w": b"2\n"}


def test_a_batch_run_whose_control_machine_has_gone_stops_and_keeps_the_outputs(user):
    gate = user.cwd / "gate"
    run = f"echo begun; until test -e {gate}; do sleep 0.1; done; mkdir out; echo 42 > out/answer"
    spec = {**SPEC, "outputs": {"./results": "out"}, "run": run, "autostop": "3s"}
    user.start("launch", muster_spec=spec, muster_down="always").wait_for("begun").kill()
    [leases] = user.home.glob(".local/state/muster/local/train/*/home/.muster/node/leases.json")
    leases.write_text("{}")  # The dead launch's would run out in five minutes.
    gate.touch()
    wait_until(lambda: not user.processes(), "the cluster to stop")

    [cluster] = user.playbook("status", muster_name="train").ok().result["clusters"]
    assert cluster["status"] == "stopped"
    assert "out has the only copy of answer" in cluster["notes"][0]
    user.playbook("fetch", muster_name="train").ok()
    assert files_in(user.cwd / "results") == {"answer": b"42\n"}
    assert user.playbook("down", muster_name="train").ok().result["clusters"][0]["status"] == "absent"


def test_a_shrink_is_refused_while_ray_runs_a_task_on_the_worker(user):
    workers = {"far": {"nodes": 1, "ray": {"resources": {"far": 1}}}}
    spec = {**SPEC, "workers": workers, "run": ON_THE_WORKER, "job": {"cpus": 1}}
    user.start("launch", muster_spec=spec).wait_for("working").kill()
    smaller = {**SPEC, "workers": {"far": {**workers["far"], "nodes": 0}}}
    user.playbook("launch", muster_spec=smaller, muster_force="shrink").failed("muster_force=shrink,busy")
    user.playbook("cancel", muster_name="train").ok()
    shrunk = user.playbook("launch", muster_spec=smaller, muster_force="shrink").ok()
    assert len(shrunk.result["clusters"][0]["nodes"]) == 1


def test_the_module_saves_before_it_deletes(user):
    spec = {**SPEC, "outputs": {"./results": "out"}}
    user.playbook("launch", muster_spec=spec).ok()
    [home] = user.home.glob(".local/state/muster/local/train/*/home")
    (home / "workdir/out").write_text("42")
    tasks = [{"muster.cluster.cluster": {"name": "train", "state": "absent"}}]
    user.playbook(user.write("play.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}])).ok()
    assert (files_in(user.cwd / "results"), home.exists()) == ({"out": b"42"}, False)


def test_the_job_controller_is_not_deleted_with_outputs_that_nobody_has_fetched(user):
    spec = {**SPEC, "outputs": {"./results": "out"}, "run": "mkdir out; echo 42 > out/answer; ln -s gone out/latest"}
    user.playbook("managed_launch", muster_spec=spec, muster_detach=True).ok()
    assert user.playbook("managed_logs").ok().result["jobs"][0]["status"] == "succeeded"
    [leases] = user.home.glob(".local/state/muster/local/muster-jobs/*/home/.muster/node/leases.json")
    wait_until(lambda: "managed jobs" not in leases.read_text(), "the job controller to let go of its hold")
    user.playbook("down", muster_name="muster-jobs").failed("1/kept/outputs/1-results/answer")
    user.playbook("managed_logs", muster_all=True).ok()
    assert (user.cwd / "managed-logs/job-1/outputs/1-results/answer").read_text() == "42\n"
    user.playbook("down", muster_name="muster-jobs").ok()
