"""A job controller of the released commit, which has Ansible installed, is brought to this code under a running job."""

import subprocess
import sys

import pytest
from skylet.base import processes

from tests.cloud.controller import REPOSITORY

pytestmark = [pytest.mark.ray, pytest.mark.slow]

RELEASE = "50bec04"
RUN = """
echo "attempt $MUSTER_MANAGED_ATTEMPT waits"
until test -e "$GO"; do sleep 0.1; done
test "$MUSTER_MANAGED_ATTEMPT" = 2
"""
JOB = {"python": sys.executable, "ray": {"dashboard": False, "object_store_gb": 0.1}, "managed": {"restarts": 1}}
# With muster_controller given, a submission applies the job controller's spec again if its packages differ.
GIVEN = {"muster_file": "job.yml", "muster_controller": {"provider": "local"}}


def ray_processes(user) -> set[tuple[int, int]]:
    found = [entry for entry in processes.read_table().values() if entry.name in ("raylet", "gcs_server")]
    home = str(user.home).encode()
    return {(each.pid, each.started) for each in found if home in processes.read_file(f"/proc/{each.pid}/environ")}


@pytest.mark.timeout(1800)
def test_new_packages_restart_no_ray_and_the_new_code_launches_the_old_jobs_next_attempt(new_controller, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    user = new_controller()
    user.write("job.yml", {**JOB, "name": "old", "run": RUN, "env": {"GO": user.cwd / "go"}})
    released = {"ANSIBLE_CONFIG": str(tmp_path / "ansible.cfg")}
    run = user.start(str(tmp_path / "playbooks/managed_launch.yml"), env=released, **GIVEN)
    run.wait_for("attempt 1 waits", 900).kill()
    before = ray_processes(user)
    assert len(before) == 4

    assert user.playbook("managed_status").ok().result["jobs"][0]["status"] == "running"
    user.playbook("managed_launch", muster_name="new", muster_detach=True, **GIVEN).ok()
    user.playbook("managed_cancel", muster_job_id=2).ok()
    assert ray_processes(user) == before

    (user.cwd / "go").touch()
    [job] = user.playbook("managed_logs", muster_job_id=1).ok().result["jobs"]
    assert (job["status"], job["recoveries"], job["cluster_deleted"]) == ("succeeded", 1, True)
