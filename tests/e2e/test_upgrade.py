"""What the released commit made and began goes on under this code: the same nodes, the same Ray, the same jobs."""

import subprocess

import pytest

from tests.cloud.controller import REPOSITORY
from tests.cloud.requirements import require_programs
from tests.job_nodes import files_in

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

RELEASE = "50bec04"
SPEC = {"provider": "aws", "ray": {"dashboard": False, "object_store_gb": 0.1}, "workdir": "project"}
# It holds a Ray actor, which would not survive a restart of Ray, until the test lets it end.
TRAIN = """
import os, pathlib, time, ray

@ray.remote(num_cpus=0)
class Counter:
    count = 0
    def add(self):
        self.count += 1
        return self.count

ray.init()
counter = Counter.remote()
print("holding", ray.get(counter.add.remote()), flush=True)
while not os.path.exists(os.path.expanduser("~/go")):
    time.sleep(0.2)
pathlib.Path("out").mkdir(exist_ok=True)
pathlib.Path("out/result").write_text(f"{ray.get(counter.add.remote())} {os.environ['EPOCHS']}")
"""
JOB = {"run": "python train.py", "env": {"EPOCHS": 3}, "pip": ["cowsay"], "setup": "date +%N >> ~/setups"}


@pytest.fixture
def released(controller, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    env = {"ANSIBLE_CONFIG": str(tmp_path / "ansible.cfg")}
    return lambda name, **variables: controller.start(str(tmp_path / f"playbooks/{name}.yml"), env=env, **variables)


def what_must_stay(hosts):
    """Each host's Ray processes, and how often its setup ran."""
    ray = [host.run("pgrep -x raylet; pgrep -x gcs_server || true") for host in hosts]
    return ray, [(host.home / "setups").read_text() for host in hosts]


def skylet_versions(hosts):
    return {(host.home / ".muster/node/code/current").readlink().name for host in hosts}


@pytest.mark.timeout(2400)
def test_a_running_job_and_a_managed_job_of_the_release_end_well(cloud, controller, released):
    require_programs("rclone")
    s3 = cloud.aws.client("s3")
    s3.create_bucket(Bucket="results")
    controller.write("project/train.py", TRAIN)
    outputs = {"./results": "out", "s3://results/train": "out"}
    train = {**SPEC, **JOB, "name": "train", "nodes": 2, "outputs": outputs, "autostop": {"idle": "1h", "down": True}}
    controller.write("train.yml", train)
    controller.write("managed.yml", {**SPEC, **JOB, "name": "tuned", "spot": True, "outputs": {"./tuned": "out"}})
    released("launch", muster_file="train.yml").wait_for("holding 1").kill()
    released("managed_launch", muster_file="managed.yml").wait_for("holding 1", 1200).kill()

    def hosts_of(prefix):
        running = cloud.aws.instances("running")
        return [cloud.host(each.id) for each in running if each.tags["muster-cluster"].startswith(prefix)]

    instances = {each.id for each in cloud.aws.instances()}
    hosts, [tuned] = hosts_of("train"), hosts_of("tuned")
    before, old_code = what_must_stay([*hosts, tuned]), skylet_versions(hosts)

    assert controller.playbook("status", muster_name="train").ok().result["jobs"][0]["status"] == "running"
    assert controller.playbook("managed_status").ok().result["jobs"][0]["status"] == "running"
    assert skylet_versions(hosts) == old_code
    controller.playbook("exec", muster_file="train.yml", muster_run="python -c 'import cowsay'").ok()
    controller.playbook("launch", "--skip-tags", "run", muster_file="train.yml").ok()
    assert not skylet_versions(hosts) & old_code
    # A submission brings the job controller to this code, which takes up the first job where it was.
    second = controller.playbook("managed_launch", muster_file="managed.yml", muster_detach=True).ok()
    controller.playbook("managed_cancel", muster_job_id=second.result["jobs"][0]["id"]).ok()
    assert {each.id for each in cloud.aws.instances("running")} == instances
    assert what_must_stay([*hosts, tuned]) == before

    for host in (*hosts, tuned):
        host.run("touch ~/go")
    assert controller.playbook("logs", muster_name="train", muster_job_id=1).ok().result["jobs"][0]["exit_code"] == 0
    [job] = controller.playbook("managed_logs", muster_job_id=1).ok().result["jobs"]
    assert (job["status"], job["recoveries"], job["cluster_deleted"]) == ("succeeded", 0, True)
    controller.playbook("managed_logs", muster_job_id=1, muster_log_dir="kept").ok()
    assert (controller.cwd / "kept/job-1/outputs/1-tuned/result").read_text() == "2 3"

    controller.playbook("down", muster_name="train").ok()
    assert files_in(controller.cwd / "results") == {"result": b"2 3"}
    assert s3.get_object(Bucket="results", Key="train/result")["Body"].read() == b"2 3"
    [left] = cloud.aws.instances("running")
    controller.playbook("down", muster_name=left.tags["muster-cluster"]).ok()
    assert cloud.leftovers() == []
