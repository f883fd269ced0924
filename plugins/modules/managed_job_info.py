# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: managed_job_info
short_description: List managed jobs
version_added: 0.1.0
description:
  - Asks the controller of managed jobs, as the playbook C(managed_status) does. Run it on localhost.
  - While the controller is stopped, it returns what this machine last saw, with RV(age).
author: The muster.cluster contributors (!UNKNOWN)
attributes:
  action:
    description: It is an action plugin.
    support: full
  check_mode:
    description: It only reads.
    support: full
  diff_mode:
    description: There is no difference to show.
    support: N/A
    details: It changes nothing.
options:
  provider:
    description: The jobs' provider, by which their controller is found. By default, the one last used on this machine.
    type: str
  controller:
    description: The controller's spec, as C(muster_controller) takes it.
    type: raw
  id:
    description: Only this job.
    type: int
  name:
    description: Only the jobs with this name.
    type: str
  all:
    description: Every job, instead of the unfinished ones and the newest ten.
    type: bool
    default: false
seealso:
  - module: muster.cluster.managed_job
"""

EXAMPLES = r"""
- name: Wait until every job of the sweep has ended
  muster.cluster.managed_job_info:
    name: sweep
  register: sweep
  until: sweep.jobs | rejectattr('cluster_deleted') | length == 0
  retries: 600
  delay: 60
"""

RETURN = r"""
age:
  description: Seconds since this machine saw these jobs, or null if it never did.
  returned: when the controller is stopped
  type: int
jobs:
  description: The jobs, newest first.
  returned: success
  type: list
  elements: dict
  contains:
    id: {description: Counts from 1 on each controller., type: int}
    name: {description: Its name., type: str}
    status:
      description:
        - V(pending), V(starting), V(running), V(recovering) or V(cancelling) until it ends.
        - Then V(succeeded), V(cancelled), V(failed), V(failed_setup), V(failed_prechecks), V(failed_no_resource) or
          V(failed_controller).
      type: str
    reason: {description: Why it is recovering or why it failed., type: str}
    setback: {description: What the controller is failing to do and keeps trying., type: str}
    exit_code: {description: That of its last attempt., type: int}
    recoveries: {description: How often it was started again., type: int}
    attempts: {description: One more than that., type: int}
    resources: {description: The nodes that it asked for., type: str}
    hardware: {description: The nodes that it last had., type: str}
    provider: {description: Its provider., type: str}
    cluster: {description: Its cluster's name., type: str}
    run_id: {description: Its C(MUSTER_RUN_ID)., type: str}
    cluster_stopped: {description: Whether its cluster is kept for outputs that are not saved., type: bool}
    cluster_deleted: {description: Whether it has ended and its cluster is gone., type: bool}
    region: {description: Where it last ran., type: str}
    zone: {description: Where it last ran., type: str}
    submitted: {description: When it was submitted in ISO 8601., type: str}
    ended: {description: When it ended., type: str}
    total_time: {description: Seconds from submission to its end or to now., type: float}
    duration: {description: Seconds that it really ran over all attempts., type: float}
    cost: {description: Estimated US dollars for its instances. Null if a price is unknown., type: float}
"""
