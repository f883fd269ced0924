# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: managed_job
short_description: Submit or cancel a job that survives preemption
version_added: 0.1.0
description:
  - Hands a job, with its workdir and local mounts, to the controller of managed jobs, or cancels jobs there.
  - Run it on localhost. It does the work of the playbooks C(managed_launch) and C(managed_cancel).
  - The controller must be up. C(ansible-playbook muster.cluster.managed_launch --skip-tags run) makes or starts it.
author: The muster.cluster contributors (!UNKNOWN)
attributes:
  action:
    description: It is an action plugin, since it sends files from the machine that runs Ansible.
    support: full
  check_mode:
    description: Says whether a job would be submitted or cancelled.
    support: full
  diff_mode:
    description: There is no difference to show.
    support: none
options:
  state:
    description: V(cancelled) ends the unfinished jobs that O(id), O(name) or O(all) chooses.
    type: str
    choices: [submitted, cancelled]
    default: submitted
  file:
    description: The job's cluster file.
    type: path
  spec:
    description: The same as a mapping or YAML text. It overrides O(file).
    type: raw
  secrets:
    description: Values for the job's secrets, by name. Others are taken from the environment.
    type: dict
  idempotency_key:
    description:
      - Any text that names this job for good. If a job has this key already, it is returned and nothing is submitted.
      - Without it, every run of the task submits a job.
    type: str
  provider:
    description: The jobs' provider, by which their controller is found. By default, the one last used on this machine.
    type: str
  controller:
    description: The controller's spec, as C(muster_controller) takes it.
    type: raw
  id:
    description: The job to cancel.
    type: int
  name:
    description: The name of the new job, or of the jobs to cancel.
    type: str
  all:
    description: Cancel every unfinished job.
    type: bool
    default: false
  wait:
    description:
      - Wait until the job has ended and its cluster is deleted.
      - With O(state=submitted), also show its output, save its outputs, and fail unless it succeeded.
    type: bool
    default: true
seealso:
  - module: muster.cluster.managed_job_info
"""

EXAMPLES = r"""
- name: Submit one job for each rate, once, however often the play runs
  muster.cluster.managed_job:
    file: train.yml
    spec: {env: {RATE: "{{ item }}"}}
    name: sweep
    idempotency_key: "sweep-{{ item }}"
    wait: false
  loop: [0.1, 0.01, 0.001]

- name: Cancel them
  muster.cluster.managed_job:
    name: sweep
    state: cancelled
"""

RETURN = r"""
jobs:
  description: The jobs that the task named, as M(muster.cluster.managed_job_info) describes them.
  returned: unless the input is refused
  type: list
  elements: dict
  sample: [{id: 1, name: train, status: succeeded, exit_code: 0, recoveries: 2}]
"""
