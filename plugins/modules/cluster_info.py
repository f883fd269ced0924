#!/usr/bin/python
# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_info
short_description: Look up one cluster, or list them all
version_added: 0.1.0
author: The muster.cluster contributors (!UNKNOWN)
description:
  - Asks the provider about the machines of a cluster. It changes nothing there, and logs in to no node.
  - Without a name it lists every cluster of the provider. Without a provider too, it lists the local clusters and those
    of every account that this machine has used for a cluster that it still remembers.
  - Static hosts are always reported as running. The playbook C(status) asks the hosts themselves.
extends_documentation_fragment: muster.cluster.spec
attributes:
  check_mode:
    description: It only reads, so check mode makes no difference.
    support: full
  diff_mode:
    description: Returns no difference.
    support: none
seealso:
  - module: muster.cluster.cluster
"""

EXAMPLES = r"""
- name: Look up one cluster
  muster.cluster.cluster_info:
    name: train
    provider: aws
  register: found

- name: Show the address of its head, if it is up
  ansible.builtin.debug:
    msg: "{{ found.clusters[0].nodes[0].external_ip }}"
  when: found.clusters[0].status == 'up'

- name: List the clusters of one profile and region
  muster.cluster.cluster_info:
    provider: aws
    spec:
      regions: [us-east-1]
      aws: {profile: ml}

- name: List the clusters of every account that this machine knows
  muster.cluster.cluster_info:
"""

RETURN = r"""
clusters:
  description: The clusters. With a name there is exactly one, whose status is V(absent) if it was not found.
  returned: success
  type: list
  elements: dict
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
  returned: success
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
leftovers:
  description:
    - Resources that were made for a cluster and that no node uses, such as those of a launch that was killed.
    - M(muster.cluster.cluster) deletes them, given that cluster's name and C(state=absent).
  returned: success, when no name is given
  type: list
  elements: dict
  contains:
    cluster:
      description: The name of the cluster that it was made for.
      type: str
    kind:
      description: What it is.
      type: str
      sample: security group
    id:
      description: The provider's ID for it.
      type: str
    region:
      description: Its region, or null if it belongs to none.
      type: str
    holds_nodes:
      description: Whether the provider refuses to delete it while the cluster has any node.
      type: bool
    orphaned:
      description: Whether it served one node that is gone, so that the cluster may still have others.
      type: bool
unanswered:
  description: The regions or providers that could not be listed, and so may hold more clusters.
  returned: success, when no name is given
  type: list
  elements: str
notes:
  description: Sentences that say where it looked, and what it had to skip.
  returned: success
  type: list
  elements: str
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
"""

from typing import TypedDict

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._base.context import Context
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._modules.adapter import SPEC_OPTIONS, HostResult, SpecParams, host_results, read_options, run_module
from ..module_utils._provision.results import ClusterResult, ResourceResult


class Result(TypedDict, total=False):
    clusters: list[ClusterResult]
    hosts: list[HostResult]
    leftovers: list[ResourceResult]
    unanswered: list[str | None]
    notes: list[str]


def look_up(params: SpecParams, context: Context, _check: bool) -> Result:
    inputs = read_options(params, context)
    clusters = Clusters(context)
    if inputs.name:
        spec = clusters.locate(inputs)
        cluster = clusters.find(spec)
        notes = cluster.notes if cluster.exists else [str(clusters.not_found(spec, cluster, bool(inputs.provider)))]
        return {"clusters": [cluster.to_result()], "hosts": host_results([cluster], context), "notes": list(notes)}
    listing = clusters.list(clusters.account(inputs))
    for place in listing.unanswered:
        context.warn(f"{place} could not be listed, so clusters may be missing. The notes say why.")
    return {
        "clusters": [cluster.to_result() for cluster in listing.clusters],
        "hosts": host_results(listing.clusters, context),
        "leftovers": [resource.to_result() for resource in listing.leftovers],
        "unanswered": list(listing.unanswered),
        "notes": list(listing.notes),
    }


def main() -> None:
    run_module(AnsibleModule(argument_spec=SPEC_OPTIONS, supports_check_mode=True), look_up, missing_required_lib)


if __name__ == "__main__":
    main()
