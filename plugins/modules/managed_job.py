# Copyright (c) 2026 The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: managed_job
short_description: Submit or cancel a job that survives preemption
version_added: 0.1.0
description:
  - A managed job runs on a cluster of its own. A job controller launches that cluster, launches it again when spot
    nodes are taken back, saves the job's outputs and deletes the cluster.
  - This module hands a job to the job controller, with its workdir and local mounts, or cancels jobs there. Run it in a
    play on C(localhost).
  - The job controller must be up. C(ansible-playbook muster.cluster.managed_launch -e muster_provider=aws --skip-tags
    run) makes or starts the one for AWS.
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
    description:
      - V(submitted) submits the job in O(file) and O(spec). V(cancelled) ends the unfinished jobs that O(id), O(name),
        O(idempotency_key) or O(all) chooses.
    type: str
    choices: [submitted, cancelled]
    default: submitted
  file:
    description:
      - The path of the job's cluster file, which is YAML with the keys that O(spec) takes. Its text is never templated.
    type: path
  spec:
    description:
      - Keys of a cluster file, as a mapping or as YAML text. They override those of O(file).
      - C(name) names the job, and C(run) is its bash script. C(provider), C(nodes), C(cpus), C(memory), C(gpus) and
        C(spot) choose its machines.
      - C(workdir) is a local folder to send. C(pip), C(setup) and C(env) prepare the nodes. C(outputs) maps local
        folders or buckets to paths on the nodes.
      - Under C(managed), C(restarts) is how often to run a script again that fails, and C(capacity_timeout) how long to
        look for machines.
    type: raw
  secrets:
    description:
      - The values of the variables that the spec names under C(secrets), by name. Any that are left out are taken from
        the environment.
    type: dict
  idempotency_key:
    description:
      - Any text that names this job for good. If a job has this key already, it is returned and nothing is submitted.
      - Without it, every run of the task submits a job.
    type: str
  provider:
    description:
      - The provider of the jobs, such as V(aws), by which their job controller is found. The default is the one last
        used on this machine.
    type: str
  controller:
    description:
      - The cluster file of the job controller, as a mapping or as YAML text. It is needed only for one that is not the
        provider's default.
      - This machine remembers it, so give it again only on a machine with an empty home, such as an AWX job.
    type: raw
  id:
    description: The number of the job to cancel.
    type: int
  name:
    description: The name of the new job, or of the jobs to cancel.
    type: str
  all:
    description: Whether to cancel every unfinished job.
    type: bool
    default: false
  wait:
    description:
      - Whether to wait until the job has ended and its cluster is deleted.
      - With O(state=submitted), the task then also shows the job's output, fetches its outputs, and fails unless it
        succeeded.
    type: bool
    default: true
seealso:
  - module: muster.cluster.managed_job_info
"""

EXAMPLES = r"""
- name: Run a job on a spot GPU, wait for it, and fetch its results
  muster.cluster.managed_job:
    spec:
      name: train
      provider: aws
      gpus: A10G:1
      spot: true
      workdir: .
      run: python train.py
      outputs: {./results: out}

- name: Submit one job for each rate, only once however often the play runs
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
  description: The job that was submitted, or those that were chosen to be cancelled.
  returned: unless the options are refused
  type: list
  elements: dict
  contains:
    id:
      description: The job's number. It counts from 1 on each job controller.
      type: int
    name:
      description: Its name.
      type: str
    status:
      description:
        - V(pending), V(starting), V(running), V(recovering) or V(cancelling) until it ends.
        - Then V(succeeded), V(cancelled), or V(failed) if its script failed.
        - V(failed_setup) means that setup failed, V(failed_prechecks) that the provider refused the spec or the
          credentials, and V(failed_no_resource) that no capacity was found in time.
        - V(failed_controller) means that the job controller could not launch it or could not save its outputs.
      type: str
    reason:
      description: Why it is recovering or why it failed, or null.
      type: str
    setback:
      description: The error after which the job controller keeps trying, or null.
      type: str
    exit_code:
      description: The exit code of its last attempt, or null.
      type: int
    recoveries:
      description: How often it was started again.
      type: int
    attempts:
      description: How many attempts it has had.
      type: int
    resources:
      description: The nodes that it asked for.
      type: str
      sample: 2 x 2+ CPU spot
    hardware:
      description: The nodes that it last had, or null.
      type: str
    provider:
      description: The provider of its nodes.
      type: str
    cluster:
      description: The name of its cluster.
      type: str
      sample: train-7-3fa2
    run_id:
      description: The value of C(MUSTER_RUN_ID), which is the same in all of its attempts.
      type: str
    cluster_stopped:
      description: Whether its cluster was stopped and not deleted, because it has outputs that are not saved.
      type: bool
    cluster_deleted:
      description: Whether it has ended and its cluster is gone.
      type: bool
    region:
      description: The region where it last ran, or null.
      type: str
    zone:
      description: The zone where it last ran, or null.
      type: str
    submitted:
      description: When it was submitted, in ISO 8601.
      type: str
    ended:
      description: When it ended, in ISO 8601, or null.
      type: str
    total_time:
      description: Seconds from its submission to its end, or to the present.
      type: float
    duration:
      description: How many seconds its script has run, over all attempts.
      type: float
    cost:
      description:
        - The estimated US dollars for its instances, without disks or traffic. It is null if a price is not known.
      type: float
"""
