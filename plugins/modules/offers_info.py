#!/usr/bin/python
# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: offers_info
short_description: Rank the instance types and zones that fit a spec, with their prices
version_added: 0.1.0
author: The muster.cluster contributors (!UNKNOWN)
description:
  - Lists the instance types and zones that fit a spec, in the order in which a launch would try them. It creates
    nothing.
  - Give O(file) or O(spec), with the hardware that you want. The spec needs no name.
  - Prices are the provider's current ones. They are null if your credentials may not read them.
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
- name: Find the cheapest spot machine with one A10G
  muster.cluster.offers_info:
    provider: aws
    spec:
      gpus: A10G:1
      spot: true
      regions: [us-east-1, us-west-2]
  register: found

- name: Show the table
  ansible.builtin.debug:
    msg: "{{ found.table }}"

- name: Fail if the first choice costs more than a dollar an hour
  ansible.builtin.assert:
    that: found.offers[0].price <= 1
"""

RETURN = r"""
offers:
  description: The candidates for each group of nodes, with each group's first choice first.
  returned: success
  type: list
  elements: dict
  contains:
    group:
      description: V(head), or the name of the group of workers that the offer is for.
      type: str
    nodes:
      description: How many nodes that group needs.
      type: int
    region:
      description: The region.
      type: str
    zone:
      description: The zone.
      type: str
    instance_type:
      description: The instance type.
      type: str
      sample: g5.xlarge
    spot:
      description: Whether it is a spot instance.
      type: bool
    price:
      description: US dollars an hour for one node, or null if that is not known.
      type: float
    image:
      description: The ID of the image that the nodes would boot.
      type: str
    cpus:
      description: The number of CPUs of one node.
      type: float
    memory_gb:
      description: The memory of one node, in GiB.
      type: float
    gpus:
      description: The number of GPUs of one node.
      type: float
    gpu_name:
      description: The model of its GPUs, or null if it has none.
      type: str
      sample: A10G
    gpu_memory_gb:
      description: The memory of each GPU, in GiB.
      type: float
table:
  description:
    - The lines of a table for people, with each group's first ten candidates and the reasons for skipped places.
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
from ..module_utils._modules.adapter import SPEC_OPTIONS, SpecParams, read_options, run_module
from ..module_utils._provision.results import OfferResult


class Result(TypedDict):
    offers: list[OfferResult]
    table: list[str]


def rank(params: SpecParams, context: Context, _check: bool) -> Result:
    ranking = Clusters(context).offers(read_options(params, context).resolve(stored={"name": "offers"}))
    return {"offers": ranking.to_result(), "table": ranking.table().splitlines()}


def main() -> None:
    module = AnsibleModule(argument_spec=SPEC_OPTIONS, required_one_of=[("file", "spec")], supports_check_mode=True)
    run_module(module, rank, missing_required_lib)


if __name__ == "__main__":
    main()
