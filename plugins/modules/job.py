#!/usr/bin/python
# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: job
short_description: Submit or cancel a job on a cluster
version_added: 0.1.0
description:
  - Puts a bash script in the cluster's job queue and waits for it, or cancels a job.
  - Run it on the head of a cluster that has been set up. With C(become), it acts as the user that skylet belongs to.
    For the cluster C(train), the inventory plugin P(muster.cluster.clusters#inventory) puts that host in the group
    C(muster_train_head).
  - It sends no files, so the job uses what is on the nodes. The job goes on when the connection or the play ends.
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
    description: V(submitted) queues O(run). V(cancelled) ends the job that O(id) or O(idempotency_key) names.
    type: str
    choices: [submitted, cancelled]
    default: submitted
  run:
    description:
      - The job, as a bash script. It is required with O(state=submitted).
      - It starts in C(~/workdir), with the cluster's C(python) first on its C(PATH).
      - It sees its place in C(MUSTER_NODE_RANK), C(MUSTER_NUM_NODES) and C(MUSTER_NODE_IPS), and a unique ID in
        C(MUSTER_RUN_ID).
    type: str
  name:
    description:
      - A name to show in listings. Several jobs may have the same one.
      - With O(state=cancelled), the task fails unless the job has this name.
    type: str
  idempotency_key:
    description:
      - Any text that names this job for good. If a job has this key already, it is returned and nothing is submitted.
      - Without it, every run of the task submits a job.
    type: str
  id:
    description: The number of the job to cancel.
    type: int
  env:
    description:
      - Environment variables for the job and for its Ray tasks and actors. They are added to the cluster's.
      - So are the variables of the keyword C(environment), except for C(HOME) and C(PATH).
      - They are stored with the job, so put no secrets here.
    type: dict
    default: {}
  nodes:
    description:
      - On how many nodes the script runs at the same time, or V(all). If it fails on one, it is ended on the others.
    type: raw
    default: 1
  cpus:
    description: How many CPUs to reserve in Ray on each of its nodes. The job waits until they are free.
    type: float
    default: 0
  gpus:
    description:
      - How many GPUs to reserve in Ray on each of its nodes. It is a whole number, or a share of one GPU such as
        V(0.5).
    type: float
    default: 0
  timeout_seconds:
    description: End the job as failed once it has run for this many seconds. By default there is no limit.
    type: float
  wait:
    description:
      - Whether to wait until the job has ended. With O(state=submitted), the task then fails unless the job succeeded.
    type: bool
    default: true
  wait_timeout:
    description: How many seconds to wait before the task fails. The job itself goes on.
    type: int
    default: 86400
  tail:
    description: How many of the last lines of the job's output to return after waiting.
    type: int
    default: 100
seealso:
  - module: muster.cluster.job_info
"""

EXAMPLES = r"""
- name: Run jobs on the cluster train
  hosts: muster_train_head
  gather_facts: false
  tasks:
    - name: Run a script on the head, and wait for it
      muster.cluster.job:
        run: python prepare.py
        env: {SHARDS: 8}
      register: prepared

    - name: Show the end of its output
      ansible.builtin.debug:
        var: prepared.output

    - name: Train on every node, only once however often the play runs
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
  description: The job. It is null for a new job in check mode, and when there is no job with the key to cancel.
  returned: success, and when the job failed or the wait timed out
  type: dict
  contains:
    id:
      description: The job's number. It counts from 1 on each cluster.
      type: int
    name:
      description: Its name, or null if it has none.
      type: str
    status:
      description:
        - V(pending) or V(running) until it ends, and then V(succeeded), V(failed) or V(cancelled).
        - V(lost) means that the head restarted while it ran, or that one of its nodes went away.
      type: str
    exit_code:
      description: The exit code of its script, or that of the first node that failed. It is null until there is one.
      type: int
    reason:
      description: Why it is waiting or why it was ended, or null.
      type: str
    nodes:
      description: The names of the nodes that run it, in the order of their ranks.
      type: list
      elements: str
    resources:
      description: What it asked for.
      type: dict
      contains:
        nodes:
          description: The number of nodes.
          type: int
        cpus:
          description: The CPUs reserved on each node.
          type: float
        gpus:
          description: The GPUs reserved on each node.
          type: float
    submitted:
      description: When it was queued, in ISO 8601.
      type: str
      sample: "2026-03-02T09:14:07.120+00:00"
    started:
      description: When it started, in ISO 8601, or null.
      type: str
    ended:
      description: When it ended, in ISO 8601, or null.
      type: str
    duration:
      description: How many seconds it has run, or null if it has not started.
      type: float
    outputs_error:
      description: Why its outputs did not reach their bucket, or null.
      type: str
output:
  description: The last O(tail) lines of the job's output.
  returned: after waiting for the job
  type: str
"""

from typing import Literal, TypedDict, cast

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import MusterError
from ..module_utils._modules.from_action import take_task_environment
from ..module_utils._modules.runner import ModuleRunner
from ..module_utils._skylet.jobs import HeadQueue, JobResult, job_result
from ..module_utils._skylet.protocol.jobs import UNFINISHED, JobStatus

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


class Params(TypedDict):
    """The options that this file reads. The queue checks those that describe a new job."""

    state: Literal["submitted", "cancelled"]
    name: str | None
    idempotency_key: str | None
    id: int | None
    wait: bool
    wait_timeout: int
    tail: int


class Result(TypedDict, total=False):
    changed: bool
    job: JobResult | None
    output: str
    msg: str  # fails the task


def converge(queue: HeadQueue, params: Params, check: bool) -> Result:
    if params["state"] == "cancelled":
        job, changed = queue.cancel(params["id"], params["idempotency_key"], check, params["name"])
    else:
        job, changed = queue.submit(params, check)
    if check or not job or not params["wait"]:
        return {"changed": changed, "job": job_result(job) if job else None}
    job = queue.wait(job, params["wait_timeout"])
    result: Result = {"changed": changed, "job": job_result(job), "output": queue.tail(job["id"], params["tail"])}
    if job["status"] in UNFINISHED:
        result["msg"] = f"Job {job['id']} is still {job['status']} after {params['wait_timeout']} s, and goes on."
    elif params["state"] == "submitted" and job["status"] != JobStatus.SUCCEEDED:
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
    params = {**module.params, "env": {**take_task_environment(), **module.params["env"]}}
    try:
        result = converge(HeadQueue(ModuleRunner(module)), cast(Params, params), module.check_mode)
    except MusterError as error:
        result = {"msg": str(error)}
    (module.fail_json if "msg" in result else module.exit_json)(**result)


if __name__ == "__main__":
    main()
