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
  - Brings the machines of a cluster to the wanted state. Running machines accept SSH logins when it returns.
  - It installs nothing on them and runs no job. The roles and playbooks do that.
  - Before it stops or deletes a machine, it saves the outputs that were declared there, or fails.
  - With a name alone, O(state=running) resumes the cluster as it is, and fails if there is none.
  - With a name that the cache does not know and no provider, even O(state=absent) fails if there is no such local
    cluster, since one may still be billed elsewhere.
  - On the controller, progress is shown while it runs.
extends_documentation_fragment: muster.cluster.spec
options:
  state:
    description:
      - V(running) creates, resumes or resizes.
      - V(stopped) keeps the disks, and deletes the spot workers that cannot stop.
      - V(absent) deletes the nodes, their disks and everything else that was made for the cluster.
      - Static hosts are only ever V(running). The playbooks C(stop) and C(down) end what runs on them.
    type: str
    choices: [running, stopped, absent]
    default: running
  force:
    description:
      - The guards to pass. V(owner) changes someone else's cluster, and V(shrink) removes nodes.
      - Outputs are saved before a node ends. V(unsaved) skips that, and deletes the node whatever is on it.
    type: list
    elements: str
    choices: [owner, shrink, unsaved]
    default: []
  retry_until_up:
    description: How long to keep looking for capacity, such as V(30m). By default each place is tried once.
    type: str
attributes:
  check_mode:
    description: Predicts the change, and returns the plan with its price.
    support: full
  diff_mode:
    description: Returns no difference.
    support: none
"""

EXAMPLES = r"""
- name: Have three machines
  muster.cluster.cluster:
    name: train
    provider: aws
    spec:
      nodes: 3
      cpus: 8+
  register: train

- name: Add them to the inventory, with their groups and variables
  ansible.builtin.add_host:
    name: "{{ item.name }}"
  module_defaults:
    ansible.builtin.add_host: "{{ item }}"
  loop: "{{ train.hosts }}"

- name: Delete them
  muster.cluster.cluster:
    name: train
    provider: aws
    state: absent
"""

RETURN = r"""
cluster:
  description: The cluster afterwards, as in the playbooks' C(muster_result).
  returned: success
  type: dict
  sample:
    name: train
    provider: aws
    status: up
    region: us-east-1
    zone: us-east-1a
    nodes:
      - {id: i-0a1, name: train-head, role: head, group: head, state: running, instance_type: m6i.large}
hosts:
  description: For each node its C(name), C(groups), C(muster_host) and connection variables, for C(add_host).
  returned: success, but for a plan
  type: list
  elements: dict
created:
  description: The IDs of the nodes that were created.
  returned: success, but for a plan
  type: list
  elements: str
resumed:
  description: The IDs of the stopped nodes that were started.
  returned: success, but for a plan
  type: list
  elements: str
stopped:
  description: The IDs of the nodes that were stopped.
  returned: success, but for a plan
  type: list
  elements: str
removed:
  description: The IDs of the nodes that were deleted.
  returned: success, but for a plan
  type: list
  elements: str
plan:
  description: What would be done, one sentence each.
  returned: in check mode, with O(state=running) and a spec
  type: list
  elements: str
failure:
  description:
    - What went wrong, for a playbook to branch on.
    - It has the C(kind) of a provider's error, the C(guard) that refused, or the SSH C(verdicts) by host.
  returned: failure
  type: dict
  sample: {kind: credentials}
"""

from typing import Literal, TypedDict

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._base.context import Context
from ..module_utils._base.errors import MusterError
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._modules.adapter import SPEC_OPTIONS, HostResult, SpecParams, host_results, read_options, run_module
from ..module_utils._providers.registry import describe
from ..module_utils._provision.options import LaunchOptions
from ..module_utils._provision.types import ClusterResult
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
