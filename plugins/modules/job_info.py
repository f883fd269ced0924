#!/usr/bin/python
# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: job_info
short_description: List the jobs of a cluster
version_added: 0.1.0
description:
  - Runs on the head of a cluster, as its login user, and changes nothing.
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
    description: Only this job. It is an error if there is none.
    type: int
  idempotency_key:
    description: Only the job that was submitted with this key, if there is one.
    type: str
  limit:
    description: Only the newest so many, and every unfinished one. By default, all.
    type: int
  tail:
    description: Also return so many of the last lines of each job's output.
    type: int
seealso:
  - module: muster.cluster.job
"""

EXAMPLES = r"""
- name: Wait until nothing is pending or running
  muster.cluster.job_info:
    limit: 0
  register: queue
  until: queue.jobs | length == 0
  retries: 60
  delay: 10
"""

RETURN = r"""
jobs:
  description: The jobs, newest first.
  returned: success
  type: list
  elements: dict
  contains:
    id: {description: Counts from 1 on each cluster., type: int}
    name: {description: Its name., type: str}
    status: {description: "V(pending), V(running), V(succeeded), V(failed), V(cancelled) or V(lost).", type: str}
    exit_code: {description: That of the command or of the first rank that failed., type: int}
    reason: {description: Why it waits or why it ended., type: str}
    nodes: {description: The hosts that run it in the order of their ranks., type: list, elements: str}
    resources: {description: The nodes that it asked for with the CPUs and GPUs of each., type: dict}
    submitted: {description: When it was queued in ISO 8601., type: str}
    started: {description: When it started., type: str}
    ended: {description: When it ended., type: str}
    duration: {description: Seconds that it has run., type: float}
    outputs_error: {description: Why outputs did not reach their bucket., type: str}
    output: {description: The last lines of its output., type: str, returned: with O(tail)}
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
