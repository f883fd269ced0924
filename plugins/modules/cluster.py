#!/usr/bin/python
# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster
short_description: Create, resume, resize, stop or delete the machines of a cluster
version_added: 0.1.0
author: The muster.cluster contributors (!UNKNOWN)
description:
  - Brings the machines of a cluster to the wanted state. When it returns, every running machine accepts a login.
  - It installs nothing on the machines and runs no job. The collection's roles and its playbook C(launch) do that.
  - Before it stops or deletes a machine, it saves the C(outputs) that launches and jobs have declared there. If the
    only copy of a file would be lost, it fails and deletes nothing.
  - Give at least one of O(name), O(file) and O(spec). With a name alone, O(state=running) starts the cluster as it is,
    and fails if there is none.
  - If this machine does not know the name and no provider is given, only local clusters are searched. Finding none
    there is an error even for O(state=absent), since the cluster may still be billed in a cloud.
  - On the control machine, progress is shown while the task runs.
extends_documentation_fragment: muster.cluster.spec
options:
  state:
    description:
      - V(running) creates the cluster, starts it if it is stopped, and adds or removes nodes to match the spec.
      - V(stopped) stops the nodes and keeps their disks, which a cloud still bills. Spot workers that cannot stop are
        deleted.
      - V(absent) deletes the nodes, their disks and everything else that was made for the cluster.
      - Static hosts can only be V(running). The playbooks C(stop) and C(down) end what runs on them.
    type: str
    choices: [running, stopped, absent]
    default: running
  force:
    description:
      - The safety checks to pass. Each of them otherwise fails the task.
      - V(owner) allows changing a cluster that someone else launched.
      - V(shrink) allows removing nodes when the spec has fewer than the cluster.
      - V(unsaved) skips saving the outputs, and deletes nodes whatever is on them.
    type: list
    elements: str
    choices: [owner, shrink, unsaved]
    default: []
  retry_until_up:
    description:
      - How long to keep looking for capacity, such as V(30m) or V(2h). A bare number is minutes. By default each zone
        is tried once.
    type: str
attributes:
  check_mode:
    description: Predicts the change, and returns the plan with its price.
    support: full
  diff_mode:
    description: Returns no difference.
    support: none
seealso:
  - module: muster.cluster.cluster_info
  - module: muster.cluster.offers_info
  - module: muster.cluster.autostop
"""

EXAMPLES = r"""
- name: Have two nodes on this machine, which needs no account
  muster.cluster.cluster:
    name: demo
    spec:
      nodes: 2

- name: Show what three machines on AWS would cost
  muster.cluster.cluster:
    name: train
    provider: aws
    spec:
      nodes: 3
      cpus: 8+
  check_mode: true

- name: Have those machines, and wait up to half an hour for capacity
  muster.cluster.cluster:
    name: train
    provider: aws
    spec:
      nodes: 3
      cpus: 8+
    retry_until_up: 30m
  register: train

- name: Add them to the inventory, so that a later play can have the hosts muster_train
  ansible.builtin.add_host:
    name: "{{ item.name }}"
  module_defaults:
    ansible.builtin.add_host: "{{ item }}"
  loop: "{{ train.hosts }}"

- name: Stop them, and keep their disks
  muster.cluster.cluster:
    name: train
    provider: aws
    state: stopped

- name: Delete them
  muster.cluster.cluster:
    name: train
    provider: aws
    state: absent
"""

RETURN = r"""
cluster:
  description: The cluster as it is afterwards.
  returned: success
  type: dict
  contains:
    name:
      description: The cluster's name.
      type: str
    provider:
      description: The provider of its nodes.
      type: str
    status:
      description:
        - V(up) if every node runs, V(starting) while one boots, V(stopped) if all are stopped, and V(absent) if there
          is no such cluster.
        - V(degraded) means that a node is missing, stopped or in error. A plan that would change nodes has V(planned).
      type: str
    region:
      description: Its region, or null if the provider has none.
      type: str
    zone:
      description: Its zone, or null if the provider has none.
      type: str
    owner:
      description: Who may change it, or null if the provider has no owners.
      type: str
    price:
      description: US dollars an hour for the nodes that are not stopped, or null if a price is not known.
      type: float
    nodes:
      description: Its nodes, with the head first.
      type: list
      elements: dict
      contains:
        id:
          description: The provider's ID for the machine. For a static host it is its address.
          type: str
          sample: i-0a1b2c3d
        name:
          description: Its host name, which stays the same when the node is restarted or replaced.
          type: str
          sample: train-worker-1
        role:
          description: V(head) or V(worker).
          type: str
        group:
          description: V(head), or the name of its group of workers.
          type: str
        state:
          description: V(pending), V(running), V(stopping), V(stopped) or V(error). In a plan it may be V(planned).
          type: str
        instance_type:
          description: Its instance type. It is null for local and static nodes.
          type: str
        spot:
          description: Whether it is a spot instance.
          type: bool
        internal_ip:
          description: The address at which the other nodes reach it.
          type: str
        external_ip:
          description: Its public address, or null if it has none.
          type: str
        price:
          description: Its price in US dollars an hour when it was created, or null if that is not known.
          type: float
    notes:
      description: Why it is degraded, or where an absent cluster was looked for.
      type: list
      elements: str
hosts:
  description:
    - One entry for each node, to be passed whole to C(ansible.builtin.add_host).
    - Besides the fields below, an entry has the variables with which Ansible connects to the node, such as
      C(ansible_host) and C(ansible_user).
  returned: success, unless RV(plan) is returned
  type: list
  elements: dict
  contains:
    name:
      description: The host name.
      type: str
      sample: train-head
    groups:
      description: Its groups, such as C(muster_train), C(muster_train_head) and C(muster_train_workers).
      type: list
      elements: str
    muster_host:
      description: The node's facts, as P(muster.cluster.clusters#inventory) describes them.
      type: dict
created:
  description: The IDs of the nodes that were created.
  returned: success, unless RV(plan) is returned
  type: list
  elements: str
resumed:
  description: The IDs of the stopped nodes that were started.
  returned: success, unless RV(plan) is returned
  type: list
  elements: str
stopped:
  description: The IDs of the nodes that were stopped.
  returned: success, unless RV(plan) is returned
  type: list
  elements: str
removed:
  description: The IDs of the nodes that were deleted.
  returned: success, unless RV(plan) is returned
  type: list
  elements: str
plan:
  description: What would be done, one sentence for each step.
  returned: in check mode, with O(state=running) and more than a name
  type: list
  elements: str
  sample: [Create 2 local nodes]
failure:
  description: What went wrong, for a play to branch on. It has only the fields that apply, so it may be empty.
  returned: failure
  type: dict
  contains:
    kind:
      description:
        - The kind of error, if a provider or a node reported one.
        - A provider's kinds are V(input), V(credentials), V(permission), V(capacity), V(quota), V(unavailable), V(no
          answer), V(busy), V(clean-up) and V(error). A node that does not answer gives V(unreachable).
      type: str
    guard:
      description: The guard that refused, if one did. Add it to O(force) to go on regardless.
      type: str
    verdicts:
      description:
        - If nodes did not accept a login, the last outcome for each of them, by host name.
        - That is V(refused), V(timed out), V(denied), V(host key changed), V(unknown name), V(cannot run) or V(failed).
      type: dict
      sample: {train-head: denied}
"""

from typing import Literal, TypedDict

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._base.context import Context
from ..module_utils._base.errors import MusterError
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._modules.adapter import SPEC_OPTIONS, HostResult, SpecParams, host_results, read_options, run_module
from ..module_utils._providers.registry import describe
from ..module_utils._provision.options import LaunchOptions
from ..module_utils._provision.results import ClusterResult
from ..module_utils._spec.model import Guard


class Params(SpecParams):
    state: Literal["running", "stopped", "absent"]
    force: list[Guard]


class Result(TypedDict, total=False):
    changed: bool
    cluster: ClusterResult
    hosts: list[HostResult]
    created: list[str]
    resumed: list[str]
    stopped: list[str]
    removed: list[str]
    plan: list[str]


def converge(params: Params, context: Context, check: bool) -> Result:
    inputs = read_options(params, context, more=["retry_until_up"])
    clusters = Clusters(context)
    spec, state, force = clusters.locate(inputs), params["state"], frozenset(params["force"])
    if describe(spec.provider).traits.has_fixed_hosts and state != "running":
        raise MusterError(f"Static hosts cannot be {state}. The playbooks stop and down end what runs on them.")
    if state == "running" and not inputs.by_name_only:
        options = LaunchOptions(force=force, retry_until_up=inputs.controls.retry_until_up or 0)
        if check:
            plan = clusters.plan(spec, options)
            return {"changed": plan.changed, "cluster": plan.cluster.to_result(), "plan": list(plan.actions)}
        record = clusters.launch(spec, options)
    else:
        found = clusters.find(spec)
        if not found.exists and (state != "absent" or not clusters.knows_provider(inputs, spec)):
            raise clusters.not_found(spec, found, bool(inputs.provider))
        verb = {"running": clusters.resume, "stopped": clusters.stop, "absent": clusters.terminate}[state]
        record = verb(spec, force, check, found)
    return {
        "changed": record.changed,
        "cluster": record.cluster.to_result(),
        "hosts": host_results([record.cluster], context) if state != "absent" else [],
        "created": list(record.created),
        "resumed": list(record.resumed),
        "stopped": list(record.stopped),
        "removed": list(record.removed),
    }


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **SPEC_OPTIONS,
            "state": {"type": "str", "choices": ["running", "stopped", "absent"], "default": "running"},
            "force": {"type": "list", "elements": "str", "choices": ["owner", "shrink", "unsaved"], "default": []},
            "retry_until_up": {"type": "str"},
        },
        required_one_of=[("name", "file", "spec")],
        supports_check_mode=True,
    )
    run_module(module, converge, missing_required_lib)


if __name__ == "__main__":
    main()
