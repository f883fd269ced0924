#!/usr/bin/python
# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: job
short_description: Submit or cancel a job on a cluster
version_added: 0.1.0
description:
  - Runs on the head of a cluster, as its login user. It sends no files, so the job uses what is on the nodes.
  - The job goes on when the connection or the play ends.
author: The muster.cluster contributors (!UNKNOWN)
attributes:
  check_mode:
    description: Says whether a job would be submitted or cancelled, and refuses one that can never fit.
    support: full
  diff_mode:
    description: There is no difference to show.
    support: none
options:
  state:
    description: V(submitted) queues O(run). V(cancelled) ends the job named by O(id) or O(idempotency_key).
    type: str
    choices: [submitted, cancelled]
    default: submitted
  run:
    description: The job, in bash. It starts in C(~/workdir), with an ID of its own in C(MUSTER_RUN_ID).
    type: str
  name:
    description: A name to show. Several jobs may have the same.
    type: str
  idempotency_key:
    description:
      - Any text that names this job for good. If a job has this key already, it is returned and nothing is submitted.
      - Without it, every run of the task submits a job.
    type: str
  id:
    description: The job to cancel.
    type: int
  env:
    description:
      - Variables, on top of the cluster's, for the job and for its Ray tasks and actors.
      - They are stored with the job, so put no secrets here.
    type: dict
    default: {}
  nodes:
    description: How many nodes run the job together, or V(all).
    type: raw
    default: 1
  cpus:
    description: CPUs to reserve on each node.
    type: float
    default: 0
  gpus:
    description: GPUs to reserve on each node.
    type: float
    default: 0
  timeout_seconds:
    description: Seconds after its start at which the job is ended, and has failed.
    type: float
  wait:
    description: Wait until the job has ended. With O(state=submitted), fail unless it succeeded.
    type: bool
    default: true
  wait_timeout:
    description: Seconds to wait before the task fails. The job is left as it is.
    type: int
    default: 86400
  tail:
    description: How many of the last lines of output to return after waiting.
    type: int
    default: 100
seealso:
  - module: muster.cluster.job_info
"""

EXAMPLES = r"""
- name: Train on every node, once, however often the play runs
  muster.cluster.job:
    run: python train.py
    nodes: all
    gpus: 1
    idempotency_key: train-v3
    wait: false
  register: training

- name: Cancel it
  muster.cluster.job:
    id: "{{ training.job.id }}"
    state: cancelled
"""

RETURN = r"""
job:
  description: The job, as M(muster.cluster.job_info) describes it. Null if there is none, as in check mode.
  returned: success, or when the job did not succeed
  type: dict
  sample: {id: 1, name: train, status: succeeded, exit_code: 0}
output:
  description: The last lines of the job's output.
  returned: after waiting
  type: str
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import MusterError
from ..module_utils._modules.runner import ModuleRunner
from ..module_utils._skylet.jobs import HeadQueue, job_result
from ..module_utils._skylet.protocol.jobs import UNFINISHED

ARGUMENTS = {
    "state": {"choices": ["submitted", "cancelled"], "default": "submitted"},
    "run": {"type": "str"},
    "name": {"type": "str"},
    "idempotency_key": {"type": "str", "no_log": False},
    "id": {"type": "int"},
    "env": {"type": "dict", "default": {}},
    "nodes": {"type": "raw", "default": 1},
    "cpus": {"type": "float", "default": 0},
    "gpus": {"type": "float", "default": 0},
    "timeout_seconds": {"type": "float"},
    "wait": {"type": "bool", "default": True},
    "wait_timeout": {"type": "int", "default": 86400},
    "tail": {"type": "int", "default": 100},
}


def converge(queue: HeadQueue, params: dict[str, Any], check: bool) -> dict[str, Any]:
    if params["state"] == "cancelled":
        job, changed = queue.cancel(params["id"], params["idempotency_key"], check, params["name"])
    else:
        job, changed = queue.submit(params, check)
    if check or not job or not params["wait"]:
        return {"changed": changed, "job": job and job_result(job)}
    job = queue.wait(job, params["wait_timeout"])
    result = {"changed": changed, "job": job_result(job), "output": queue.tail(job["id"], params["tail"])}
    if job["status"] in UNFINISHED:
        result["msg"] = f"Job {job['id']} is still {job['status']} after {params['wait_timeout']} s, and goes on."
    elif params["state"] == "submitted" and job["status"] != "succeeded":
        why = job["reason"] or f"exit code {job['exit_code']}"
        result["msg"] = f"Job {job['id']} ended as {job['status']}: {why}."
    return result


def main() -> None:
    module = AnsibleModule(
        ARGUMENTS,
        supports_check_mode=True,
        required_if=[("state", "submitted", ["run"]), ("state", "cancelled", ["id", "idempotency_key"], True)],
        mutually_exclusive=[("id", "run"), ("id", "idempotency_key")],
    )
    try:
        result = converge(HeadQueue(ModuleRunner(module)), module.params, module.check_mode)
    except MusterError as error:
        result = {"msg": str(error)}
    (module.fail_json if "msg" in result else module.exit_json)(**result)


if __name__ == "__main__":
    main()
