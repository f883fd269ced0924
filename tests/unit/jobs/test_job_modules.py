import json
import os
import subprocess
import sys
from pathlib import Path

from tests.job_nodes import FolderNode

PLAY = """
- hosts: localhost
  gather_facts: false
  environment: {HOME: "{{ head_home }}"}
  tasks:
    - {muster.cluster.job: &once {run: "echo $A", env: {A: 1}, idempotency_key: k}, check_mode: true, register: plan}
    - {muster.cluster.job: *once, register: first}
    - {muster.cluster.job: *once, register: again}
    - {muster.cluster.job: {run: "echo why; exit 4"}, ignore_errors: true, register: failure}
    - {muster.cluster.job: {run: "true", nodes: 0}, ignore_errors: true, register: bad}
    - {muster.cluster.job: {run: sleep 600, wait: false}}
    - {muster.cluster.job: &end {id: 3, state: cancelled}, check_mode: true, register: plan_end}
    - {muster.cluster.job: *end, register: ended}
    - {muster.cluster.job: *end, register: ended_again}
    - {muster.cluster.job_info: {tail: 1}, register: info}
    - {muster.cluster.job: {run: sleep 600, timeout_seconds: 0.5}, ignore_errors: true, register: late}
    - ansible.builtin.copy:
        content: "{{ [plan, first, again, failure, bad, plan_end, ended, ended_again, info, late] | to_json }}"
        dest: "{{ head_home }}/results.json"
"""


def test_the_modules_tell_the_truth_about_what_they_change(head: FolderNode, tmp_path: Path) -> None:
    (tmp_path / "play.yml").write_text(PLAY)
    playbook = Path(sys.executable).with_name("ansible-playbook")
    argv = [str(playbook), "play.yml", "-e", f"head_home={head.layout.home}"]
    subprocess.run(argv, cwd=tmp_path, env={**os.environ, "HOME": str(tmp_path)}, stdin=subprocess.DEVNULL, check=True)
    results = json.loads((head.layout.home / "results.json").read_text())
    plan, first, again, failure, bad, plan_end, ended, ended_again, info, late = results

    assert (plan["changed"], plan["job"]) == (True, None)
    assert (first["changed"], first["job"]["id"], first["output"]) == (True, 1, "1\n")
    assert (again["changed"], again["job"]) == (False, first["job"])
    assert (failure["failed"], failure["msg"]) == (True, "Job 2 ended as failed: exit code 4.")
    assert "nodes must be `all` or a whole number" in bad["msg"]
    assert (plan_end["changed"], ended["changed"], ended_again["changed"]) == (True, True, False)
    assert [(job["status"], job["output"]) for job in info["jobs"][1:]] == [("failed", "why\n"), ("succeeded", "1\n")]
    assert info["jobs"][0]["status"] == "cancelled"
    assert (late["job"]["status"], "time" in late["job"]["reason"]) == ("failed", True)
