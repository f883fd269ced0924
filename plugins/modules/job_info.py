#!/usr/bin/python
# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: job_info
short_description: List the jobs of a cluster
version_added: 0.1.0
description:
  - Returns the jobs in a cluster's queue, both finished and unfinished. It changes nothing.
  - Run it on the head of a cluster that has been set up. With C(become), it acts as the user that skylet belongs to.
    For the cluster C(train), the inventory plugin P(muster.cluster.clusters#inventory) puts that host in the group
    C(muster_train_head).
  - Give at most one of O(id), O(idempotency_key) and O(limit).
author: The muster.cluster contributors (!UNKNOWN)
attributes:
  check_mode:
    description: It only reads.
    support: full
  diff_mode:
    description: There is no difference to show.
    support: N/A
    details: It changes nothing.
options:
  id:
    description: Return only the job with this number. The task fails if there is none.
    type: int
  idempotency_key:
    description: Return only the job that was submitted with this key. The list is empty if there is none.
    type: str
  limit:
    description: Return only this many of the newest jobs, and every unfinished one. By default all jobs are returned.
    type: int
  tail:
    description: Also return this many of the last lines of each job's output.
    type: int
seealso:
  - module: muster.cluster.job
"""

EXAMPLES = r"""
- name: Look at the jobs of the cluster train
  hosts: muster_train_head
  gather_facts: false
  tasks:
    - name: Wait until nothing is pending or running
      muster.cluster.job_info:
        limit: 0
      register: queue
      until: queue.jobs | length == 0
      retries: 60
      delay: 10

    - name: Get the newest job, with the end of its output
      muster.cluster.job_info:
        limit: 1
        tail: 20
      register: newest
"""

RETURN = r"""
jobs:
  description: The jobs, with the newest first.
  returned: success
  type: list
  elements: dict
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
      description: The last lines of its output.
      returned: when O(tail) is given
      type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.errors import MusterError
from ..module_utils._modules.runner import ModuleRunner
from ..module_utils._skylet.jobs import HeadQueue, job_result

ARGUMENTS = {
    "id": {"type": "int"},
    "idempotency_key": {"type": "str", "no_log": False},
    "limit": {"type": "int"},
    "tail": {"type": "int"},
}


def main() -> None:
    module = AnsibleModule(ARGUMENTS, supports_check_mode=True, mutually_exclusive=[("id", "idempotency_key", "limit")])
    queue, params = HeadQueue(ModuleRunner(module)), module.params
    try:
        jobs = [
            {**job_result(job), **({"output": queue.tail(job["id"], params["tail"])} if params["tail"] else {})}
            for job in queue.list_jobs(params["id"], params["idempotency_key"], params["limit"])
        ]
    except MusterError as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=False, jobs=jobs)


if __name__ == "__main__":
    main()
