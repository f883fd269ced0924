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
  - Without a name it lists every cluster of the provider, and without a provider those of each one in the cache.
  - Static hosts are always reported as running. The playbook C(status) asks the hosts themselves.
extends_documentation_fragment: muster.cluster.spec
attributes:
  check_mode:
    description: It only reads, so check mode makes no difference.
    support: full
  diff_mode:
    description: Returns no difference.
    support: none
"""

EXAMPLES = r"""
- name: Look up one cluster
  muster.cluster.cluster_info:
    name: train
    provider: aws
  register: found

- name: List the clusters of one profile and region
  muster.cluster.cluster_info:
    provider: aws
    spec:
      regions: [us-east-1]
      aws: {profile: ml}
"""

RETURN = r"""
clusters:
  description: The clusters, as in the playbooks' C(muster_result). A name that is not found has the status V(absent).
  returned: success
  type: list
  elements: dict
  sample:
    - name: train
      provider: aws
      status: up
      nodes:
        - {id: i-0a1, name: train-head, role: head, group: head, state: running}
hosts:
  description: For each node its C(name), C(groups), C(muster_host) and connection variables, for C(add_host).
  returned: success
  type: list
  elements: dict
leftovers:
  description: What was made for clusters that have no nodes any more. O(name) with C(state=absent) deletes it.
  returned: when listing
  type: list
  elements: dict
  sample: [{cluster: old, kind: security group, id: sg-0a1, region: us-east-1}]
unanswered:
  description: The regions or providers that could not be listed, and so may hold more clusters.
  returned: when listing
  type: list
  elements: str
notes:
  description: Where it looked, and what it had to skip.
  returned: success
  type: list
  elements: str
"""

from typing import TypedDict

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._base.context import Context
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._modules.adapter import SPEC_OPTIONS, HostResult, SpecParams, host_results, read_options, run_module
from ..module_utils._provision.types import ClusterResult, Resource


class Leftover(TypedDict):
    cluster: str
    kind: str
    id: str
    region: str | None
    holds_nodes: bool
    orphaned: bool


class Result(TypedDict, total=False):
    clusters: list[ClusterResult]
    hosts: list[HostResult]
    leftovers: list[Leftover]
    unanswered: list[str | None]
    notes: list[str]


def leftover(resource: Resource) -> Leftover:
    return {
        "cluster": resource.cluster,
        "kind": resource.kind,
        "id": resource.id,
        "region": resource.region,
        "holds_nodes": resource.holds_nodes,
        "orphaned": resource.orphaned,
    }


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
        "leftovers": [leftover(resource) for resource in listing.leftovers],
        "unanswered": list(listing.unanswered),
        "notes": list(listing.notes),
    }


def main() -> None:
    run_module(AnsibleModule(argument_spec=SPEC_OPTIONS, supports_check_mode=True), look_up, missing_required_lib)


if __name__ == "__main__":
    main()
