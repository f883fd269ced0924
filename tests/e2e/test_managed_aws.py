"""The checkpointing example on two spot hosts, with a job controller that is a host too, and has only its role."""

import json
import re
import runpy
import shutil
import sys
from types import SimpleNamespace

import pytest

from tests.cloud.controller import REPOSITORY
from tests.cloud.waiting import wait_until
from tests.cores import in_turn

pytestmark = pytest.mark.hosts

EXAMPLE = REPOSITORY / "examples" / "checkpointing"
STEPS = 200
# The job is slowed, and one setup is held, until the test has done what it wants to.
SETUP = """
touch ~/in-setup
until test -e ~/checkpoints/setup-may-end || test -e ~/setup-may-end; do sleep 0.5; done
"""
RUN = """
test "$MUSTER_MANAGED_ATTEMPT" -le "$PREEMPTIONS" || export STEP_SECONDS=0
python train.py --checkpoints ~/checkpoints/$MUSTER_RUN_ID --out out
"""


def undisturbed_result(folder, monkeypatch) -> dict:
    """The example's own arithmetic, with its tasks called in this process."""
    ray = SimpleNamespace(init=lambda: None, get=list, remote=lambda **_: lambda task: SimpleNamespace(remote=task))
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["train.py", f"--checkpoints={folder}/checkpoints", f"--out={folder}/out"])
    monkeypatch.setenv("STEPS", str(STEPS))
    monkeypatch.setenv("STEP_SECONDS", "0")
    runpy.run_path(str(EXAMPLE / "train.py"), run_name="__main__")
    return json.loads((folder / "out" / "model.json").read_text())


@pytest.fixture(autouse=True)
def controllers_logs(cloud):
    """Printed, so that pytest shows them after a failure."""
    yield
    for instance in cloud.aws.instances("running"):
        for log in (cloud.host(instance.id).home / ".muster/node/managed").rglob("*.log"):
            print(f"{log.name}:\n{log.read_text(errors='replace')[-4000:]}")


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("every_kind", in_turn(False, True))
def test_training_survives_preemption(cloud, empty_account, tmp_path, monkeypatch, every_kind) -> None:
    aws, controller, preemptions = cloud.aws, cloud.controller(), 3 if every_kind else 1
    aws.client("s3").create_bucket(Bucket="my-bucket")
    shutil.copytree(EXAMPLE, controller.cwd, dirs_exist_ok=True)
    run = controller.start(
        "managed_launch",
        muster_file="cluster.yml",
        muster_ray={"dashboard": False, "object_store_gb": 0.1},
        muster_env={"STEPS": STEPS, "STEP_SECONDS": 0.5, "PREEMPTIONS": preemptions},
        muster_setup=SETUP,
        muster_run=RUN,
    )

    def until(check, what: str):
        found = wait_until(lambda: run.rc is not None or check(), what, 900, lambda: run.output)
        assert run.rc is None, run.output
        return found

    def spot(group: str):
        running = aws.instances("running", tags={"muster-group": group})
        return next((instance for instance in running if instance.spot and instance.preempt_at is None), None)

    def await_checkpoint(attempt: int) -> None:
        until(lambda: "saved step" in run.output.partition(f"attempt {attempt} starts")[2], f"attempt {attempt}")

    def let_setup_end() -> None:
        aws.client("s3").put_object(Bucket="my-bucket", Key="checkpointing/setup-may-end", Body=b"")

    if every_kind:  # A worker goes during setup.
        worker = until(lambda: spot("worker"), "a worker")
        until(lambda: (cloud.host(worker.id).home / "in-setup").exists(), "its setup")
        let_setup_end()
        first_head = spot("head")
        aws.preempt(worker.id)
        cloud.host(first_head.id).run("touch ~/setup-may-end")
        await_checkpoint(2)
        assert spot("head") is first_head
    else:
        let_setup_end()
        await_checkpoint(1)

    # The head gets a notice. The job saves, and the worker stays.
    worker = spot("worker")
    aws.preempt(spot("head").id, notice=120)

    if every_kind:  # Then a worker goes without a notice, and its zone has no other.
        await_checkpoint(3)
        assert spot("worker") is worker
        aws.capacity[worker.zone] = 0
        aws.preempt(worker.id)

    (job,) = run.wait(1200).ok().result["jobs"]
    assert (job["status"], job["recoveries"]) == ("succeeded", preemptions)
    assert (job["zone"] != worker.zone) == every_kind
    saved = re.search(r"saved step (\d+)\s+interrupted", run.output)
    assert saved and f"starting from step {saved[1]}\n" in run.output
    assert run.output.count("starting from step 0\n") == 1
    result = json.loads((controller.cwd / "results" / "model.json").read_text())
    assert result == undisturbed_result(tmp_path, monkeypatch)
    (left,) = aws.instances()
    assert left.id == run.result["clusters"][0]["nodes"][0]["id"]
    packages = {path.name for path in cloud.host(left.id).home.glob(".muster/node/python/venv/lib/*/site-packages/*")}
    assert "boto3" in packages and not {"ansible", "ansible_runner"} & packages
    assert not [line for line in cloud.leftovers() if "checkpointing" in line]
